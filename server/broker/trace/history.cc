#include "server/broker/trace/history.h"

#include <memory>

#include "server/broker/admin/search.h"
#include "server/broker/trace/client_events.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

// For one message. A page also ends once its messages together have reached one of the first two.
constexpr std::size_t kMaxCopies = 32'768;
constexpr std::size_t kMaxReports = 1024;
constexpr std::size_t kMaxClientEvents = 4096;
/// For one topic.
constexpr std::size_t kMaxMilestoneBytes = 4 << 20;

/// Each stage is prepared on the broker's thread, and may then run on any. A message can fail again
/// meanwhile, so the last step repeats both stages, at once, for what has been logged since.
class Gathering : public std::enable_shared_from_this<Gathering> {
 public:
  Gathering(const BrokerContext& context, std::vector<Histories::Wanted> wanted,
            std::function<void(Result<Histories>)> then)
      : context_(context), wanted_(std::move(wanted)), then_(std::move(then)) {
    histories_.messages.resize(wanted_.size());
  }

  void start() {
    const auto self = shared_from_this();
    context_.background.compute(prepareSearches(), [self](const Status& searched) {
      if (!searched) return self->then_(searched.error());
      self->context_.background.compute(self->prepareLookups(), [self](const Status& found) {
        const Status done = found ? self->catchUp() : found;
        self->then_(done ? Result<Histories>(std::move(self->histories_)) : done.error());
      });
    });
  }

 private:
  using Stage = std::function<Status()>;

  Status catchUp() {
    catchingUp_ = true;
    const Status searched = prepareSearches()();
    return searched ? prepareLookups()() : searched;
  }

  Stage prepareSearches() {
    const State& state = context_.state;
    const Topic* reported = catchingUp_ ? nullptr : state.topic(wire::kTraceTopic);
    const store::LogOffset end = context_.journal.log().end();
    std::vector<std::pair<KeyIndex::Search, KeyIndex::Search>> searches;
    for (const Histories::Wanted& message : wanted_) {
      const store::LogOffset from = std::max(message.from, searchedTo_);
      // What reaches the disk meanwhile is left to catchUp(), or it would be found twice.
      const auto isCopy = [own = message.topic, end](const KeyIndex::Hit& hit) {
        return hit.location.offset < end && (hit.held || hit.topic != own);
      };
      KeyIndex::Scope scope{.segments = segmentsFrom(state, from),
                            .from = from,
                            .topicsBelow = state.nextId(),
                            .wants = isCopy,
                            .max = kMaxCopies};
      auto& [copies, reports] = searches.emplace_back();
      copies = state.keyIndex().search(KeyIndex::hash(KeyIndex::Field::kId, message.id), scope);
      if (reported == nullptr) continue;
      scope.wants = [id = reported->def.id()](const auto& hit) {
        return hit.topic == id && !hit.held;
      };
      scope.max = kMaxReports;
      reports = state.keyIndex().search(KeyIndex::hash(KeyIndex::Field::kKey, message.id), scope);
    }
    searchedTo_ = end;
    return [self = shared_from_this(), searches = std::move(searches)] {
      return self->search(searches);
    };
  }

  Status search(const std::vector<std::pair<KeyIndex::Search, KeyIndex::Search>>& searches) {
    hits_.clear();
    owners_.clear();
    std::size_t reportsRead = 0;
    for (std::size_t i = 0; i < searches.size(); ++i) {
      if (!catchingUp_ && (hits_.size() >= kMaxCopies || reportsRead >= kMaxReports)) {
        wanted_.resize(i);
        histories_.messages.resize(i);
        break;
      }
      History& history = histories_.messages[i];
      const Result<std::vector<KeyIndex::Hit>> copies = searches[i].first();
      if (!copies) return copies.error();
      history.truncated |= copies->size() == kMaxCopies;
      hits_.insert(hits_.end(), copies->begin(), copies->end());
      owners_.resize(hits_.size(), i);
      if (!searches[i].second) continue;

      const Result<std::vector<KeyIndex::Hit>> reports = searches[i].second();
      if (!reports) return reports.error();
      for (const KeyIndex::Hit& report : *reports) {
        if (history.events.size() >= kMaxClientEvents) break;
        const auto stored = readStored(context_, report.location);
        if (!stored) return stored.error();
        if (*stored) readEvents((*stored)->message(), wanted_[i].id, history.events);
      }
      reportsRead += reports->size();
      history.truncated |=
          reports->size() == kMaxReports || history.events.size() >= kMaxClientEvents;
    }
    return {};
  }

  Stage prepareLookups() {
    std::map<std::uint32_t, store::LogOffset> starts;
    for (const Histories::Wanted& message : wanted_) {
      store::LogOffset& start = starts.try_emplace(message.topic, message.from).first->second;
      start = std::max(std::min(start, message.from), lookedUpTo_);
    }
    const TraceIndex& traceEntries = context_.state.traceIndex();
    MilestoneLookups milestones;
    for (const auto& [topic, from] : starts) {
      milestones[topic] = traceEntries.milestonesOf(
          topic, {segmentsFrom(context_.state, from), from, kMaxMilestoneBytes});
    }
    lookedUpTo_ = context_.journal.log().end();
    return [self = shared_from_this(), copies = traceEntries.find(hits_),
            milestones = std::move(milestones)] {
      const Status added = self->addCopies(copies());
      return added ? self->addMilestones(milestones) : added;
    };
  }

  Status addCopies(Result<std::vector<std::optional<record::TraceIndexEntry>>> traceEntries) {
    if (!traceEntries) return traceEntries.error();
    for (std::size_t i = 0; i < hits_.size(); ++i) {
      std::optional<record::TraceIndexEntry>& traced = (*traceEntries)[i];
      if (!traced || traced->id_hash() != TraceIndex::hashId(wanted_[owners_[i]].id)) continue;
      histories_.messages[owners_[i]].copies.push_back({hits_[i], std::move(*traced)});
    }
    return {};
  }

  using MilestoneLookups =
      std::map<std::uint32_t, TraceIndex::Lookup<TraceIndex::Rows<record::Milestone>>>;

  Status addMilestones(const MilestoneLookups& lookups) {
    for (const auto& [topic, lookUp] : lookups) {
      Result<TraceIndex::Rows<record::Milestone>> found = lookUp();
      if (!found) return found.error();
      TopicHistory& history = histories_.topics[topic];
      history.truncated |= found->rest.has_value();
      for (auto& row : found->rows) {
        if (row.first >= lookedUpTo_) break;
        Milestones& ofGroup = history.milestones[row.second.group()];
        ofGroup.push_back(std::move(row));
      }
    }
    return {};
  }

  const BrokerContext& context_;
  std::vector<Histories::Wanted> wanted_;
  const std::function<void(Result<Histories>)> then_;
  Histories histories_;
  bool catchingUp_ = false;
  store::LogOffset searchedTo_{};
  store::LogOffset lookedUpTo_{};
  /// What the last search found, and for which of `wanted_`.
  std::vector<KeyIndex::Hit> hits_;
  std::vector<std::size_t> owners_;
};

}  // namespace

void gatherHistories(const BrokerContext& context, std::vector<Histories::Wanted> wanted,
                     std::function<void(Result<Histories>)> then) {
  std::make_shared<Gathering>(context, std::move(wanted), std::move(then))->start();
}

}  // namespace gantry::broker
