#include "server/broker/trace/trace.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "server/broker/admin/search.h"
#include "server/broker/response_limits.h"
#include "server/broker/trace/message_trace.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

// A page ends at whichever of these it reaches first.
constexpr std::size_t kTracesPerPage = 128;
constexpr std::size_t kCandidatesPerPage = 1024;
constexpr std::size_t kHeldBytesPerPage = 128 << 10;
/// Each message's history is looked up in each segment.
constexpr std::size_t kSegmentSearchesPerPage = 2048;
constexpr int kGroupStatesPerPage = 4096;

/// One page: finds candidates, chooses those that stand for a message, reads them, gathers their
/// histories and writes their traces. Any step may end the page earlier than the one before.
class Tracing : public std::enable_shared_from_this<Tracing> {
 public:
  /// `topic` is 0 for all of them.
  Tracing(const BrokerContext& context, const Consumers* consumers, PageRequest page,
          std::uint32_t topic, Reply<v1::TraceResponse> reply)
      : context_(context),
        consumers_(consumers),
        page_(std::move(page)),
        topic_(topic),
        reply_(std::move(reply)),
        logEnd_(context.journal.log().end()),
        // Whatever `until` says, since retention carries holds into later segments.
        segments_(segmentsFrom(context.state, page_.from(), page_.sinceMs())),
        max_(std::clamp<std::size_t>(kSegmentSearchesPerPage / context.state.segments().size(), 1,
                                     std::min(page_.max(), kTracesPerPage))) {}

  void byIndex() {
    absl::flat_hash_set<std::uint32_t> topics;
    for (const auto& [id, topic] : context_.state.topics()) {
      if (searches(topic) || wire::isGroupTopic(topic.def.name())) topics.insert(id);
    }
    KeyIndex::Scope scope{.segments = segments_,
                          .from = page_.from(),
                          .topicsBelow = context_.state.nextId(),
                          .wants = [topics = std::move(topics)](
                                       const auto& hit) { return topics.contains(hit.topic); },
                          .max = kCandidatesPerPage};
    step(context_.state.keyIndex().search(page_.hash(), std::move(scope)),
         [this](std::vector<KeyIndex::Hit> hits) {
           if (hits.size() == kCandidatesPerPage) endAt(hits.back().location.end());
           auto traceEntries = context_.state.traceIndex().find(hits);
           step(std::move(traceEntries), [this, hits = std::move(hits)](auto found) {
             for (std::size_t i = 0; i < hits.size(); ++i) {
               if (!consider(hits[i].topic, hits[i].location, std::move(found[i]))) break;
             }
             read();
           });
         });
  }

  void byTime() {
    auto held =
        context_.state.traceIndex().entriesOf(topic_, {segments_, page_.from(), kHeldBytesPerPage});
    findByTime(context_, topic_, page_, max_ + 1,
               [self = shared_from_this(), held = std::move(held)](auto stored) {
                 self->step(held, [self, stored = std::move(stored)](auto traceEntries) {
                   self->merge(stored, std::move(traceEntries));
                 });
               });
  }

 private:
  /// Runs `job` in the background, and then `then` with its value, unless it has failed.
  template <typename Job, typename Then>
  void step(Job job, Then then) {
    context_.background.compute(std::move(job),
                                [self = shared_from_this(), then = std::move(then)](auto result) {
                                  if (!result) return self->answer(result.error());
                                  then(std::move(*result));
                                });
  }

  void endAt(store::LogOffset offset) { end_ = std::min(offset, end_.value_or(logEnd_)); }

  [[nodiscard]] bool searches(const Topic& topic) const {
    if (topic_ != 0) return topic.def.id() == topic_;
    return !wire::isGroupTopic(topic.def.name()) && topic.def.name() != wire::kTraceTopic;
  }

  void merge(const std::vector<store::Location>& stored,
             TraceIndex::Rows<record::TraceIndexEntry> held) {
    if (held.rest) endAt(*held.rest);
    auto next = stored.begin();
    for (auto& [offset, traced] : held.rows) {
      if (traced.kind() != record::TraceIndexEntry::HELD) continue;
      for (; next != stored.end() && next->offset < offset; ++next) consider(topic_, *next, {});
      const store::Location location{offset, traced.size()};
      consider(topic_, location, std::move(traced));
    }
    for (; next != stored.end(); ++next) consider(topic_, *next, {});
    read();
  }

  /// Calls come in log order. Returns false once the page is full.
  bool consider(std::uint32_t topic, store::Location location,
                std::optional<record::TraceIndexEntry> traced) {
    if (subjects_.size() == max_) endAt(location.offset);
    if (location.offset >= end_.value_or(logEnd_)) return false;
    const Topic* holder = context_.state.topic(topic);
    if (holder == nullptr) return true;
    Subject subject{.topic = topic, .location = location};
    if (!searches(*holder)) {
      const Topic* source = traced ? context_.state.topic(traced->origin().topic()) : nullptr;
      if (source == nullptr || !searches(*source) || !isFirstRemnant(*source, *traced)) return true;
      subject.kind = Subject::Kind::kRemnant;
      subject.topic = source->def.id();
    } else if (traced && traced->kind() == record::TraceIndexEntry::HELD) {
      if (traced->hold().kind() == record::Hold::RETRY ||
          !page_.covers(traced->time_ms(), location)) {
        return true;
      }
      if (!stateOfHeld(context_.state, traced->hold())) {
        passedPublished_ = true;
        return true;
      }
      subject.kind = Subject::Kind::kHeld;
    }
    if (traced) subject.traced = std::move(*traced);
    subjects_.push_back(std::move(subject));
    return true;
  }

  bool isFirstRemnant(const Topic& source, const record::TraceIndexEntry& traced) {
    const v1::Origin& origin = traced.origin();
    return origin.queue() < source.queues.size() &&
           origin.offset() < source.queues[origin.queue()].first() &&
           remnants_.emplace(source.def.id(), origin.queue(), origin.offset()).second;
  }

  void read() {
    std::size_t bytes = 0;
    for (std::size_t i = 0; i < subjects_.size(); ++i) {
      bytes += subjects_[i].location.size;
      if (i == 0 || bytes <= kResponseBytes) continue;
      endAt(subjects_[i].location.offset);
      subjects_.resize(i);
    }
    step([self = shared_from_this()] { return self->readMatches(); },
         [this](std::vector<Subject> matches) { gather(std::move(matches)); });
  }

  /// Runs in the background.
  Result<std::vector<Subject>> readMatches() {
    std::vector<Subject> matches;
    for (Subject& subject : subjects_) {
      Result<std::optional<v1::StoredMessage>> stored = readStored(context_, subject.location);
      if (!stored) return stored.error();
      if (!*stored) continue;
      subject.stored = std::move(**stored);
      if (subject.kind != Subject::Kind::kStored) {
        subject.stored.set_store_time_ms(subject.traced.time_ms());
      }
      if (page_.matches(subject.stored, subject.location)) matches.push_back(std::move(subject));
    }
    return matches;
  }

  void gather(std::vector<Subject> matches) {
    subjects_ = std::move(matches);
    std::erase_if(subjects_, [&](const Subject& subject) {
      const Topic* topic = context_.state.topic(subject.topic);
      return topic == nullptr || (subject.kind == Subject::Kind::kStored &&
                                  !TopicMembership(topic).has(subject.stored, subject.location));
    });
    std::vector<Histories::Wanted> wanted;
    for (const Subject& subject : subjects_) {
      const bool direct = subject.kind == Subject::Kind::kStored && !subject.stored.has_origin();
      wanted.push_back({subject.stored.message().id(), subject.topic,
                        direct ? subject.location.offset : store::LogOffset{}});
    }
    gatherHistories(
        context_, std::move(wanted), [self = shared_from_this()](Result<Histories> all) {
          self->answer(all ? self->write(*all) : Result<v1::TraceResponse>(all.error()));
        });
  }

  v1::TraceResponse write(const Histories& histories) {
    v1::TraceResponse response;
    TraceWriter writer(context_, consumers_);
    std::size_t bytes = 0;
    int groupStates = 0;
    for (std::size_t i = 0; i < subjects_.size(); ++i) {
      Subject& subject = subjects_[i];
      if (i == histories.messages.size() || groupStates >= kGroupStatesPerPage || writer.spent()) {
        endAt(subject.location.offset);
        break;
      }
      std::optional<v1::MessageTrace> trace =
          writer.write(subject, histories.messages[i], histories.topics.at(subject.topic));
      passedPublished_ |= !trace && subject.kind == Subject::Kind::kHeld;
      if (!trace) continue;
      bytes += trace->ByteSizeLong();
      if (bytes > kResponseBytes && !response.messages().empty()) {
        endAt(subject.location.offset);
        break;
      }
      groupStates += trace->groups_size();
      *response.add_messages() = std::move(*trace);
    }
    // A held message may have joined its queue after the candidates were found.
    if (passedPublished_ && context_.journal.log().end() > logEnd_) endAt(logEnd_);
    if (end_) response.set_next_page_token(PageRequest::tokenAt(*end_));
    return response;
  }

  void answer(Result<v1::TraceResponse> response) {
    context_.answer(std::move(reply_), std::move(response));
  }

  const BrokerContext& context_;
  const Consumers* consumers_;
  const PageRequest page_;
  const std::uint32_t topic_;
  Reply<v1::TraceResponse> reply_;
  /// The views on disk may come to hold later entries, but the page must not pass any unseen.
  const store::LogOffset logEnd_;
  const std::vector<store::LogOffset> segments_;
  const std::size_t max_;
  std::vector<Subject> subjects_;
  absl::flat_hash_set<std::tuple<std::uint32_t, std::uint32_t, std::uint64_t>> remnants_;
  std::optional<store::LogOffset> end_;  ///< Where the next page starts.
  bool passedPublished_ = false;
};

Result<std::uint32_t> topicToTrace(const Catalog& catalog, const PageRequest& page) {
  if (page.topic().empty()) {
    if (page.indexed()) return 0U;
    return invalidArgument("a trace by time needs a topic. Name one, or give an id or a key");
  }
  const Result<const Topic*> topic = catalog.findTopic(page.topic());
  if (!topic) return topic.error();
  return (*topic)->def.id();
}

}  // namespace

void trace(const BrokerContext& context, const Catalog& catalog, const Consumers* consumers,
           const v1::QueryRequest& request, Reply<v1::TraceResponse> reply) {
  const Result<PageRequest> page = PageRequest::of(request, context.state);
  const Result<std::uint32_t> topic = page ? topicToTrace(catalog, *page) : page.error();
  if (!topic) return context.answer(std::move(reply), topic.error());
  // A slave that has yet to copy its first record has no segment.
  if (context.state.segments().empty()) {
    return context.answer(std::move(reply), v1::TraceResponse());
  }
  const auto tracing =
      std::make_shared<Tracing>(context, consumers, *page, *topic, std::move(reply));
  page->indexed() ? tracing->byIndex() : tracing->byTime();
}

}  // namespace gantry::broker
