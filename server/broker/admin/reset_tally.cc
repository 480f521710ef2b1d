#include "server/broker/admin/reset_tally.h"

#include <algorithm>
#include <memory>
#include <optional>

#include "server/filter/filter.h"

namespace gantry::broker {
namespace {

using SpanKind = ResetTally::Span::Kind;

// Messages beyond these limits are counted without a look at their filters.
constexpr std::size_t kMaxTallyLooks = 1 << 20;
constexpr std::size_t kMaxTallyReads = 4096;
constexpr std::size_t kMaxTallyBytes = 16 << 20;
constexpr std::size_t kMaxTallyEffort = 512 << 20;  ///< As in filter::Filter::advance().
/// Filters with more text than this are compiled in the background.
constexpr std::size_t kMostCompiledAtOnce = 16 << 10;
constexpr std::size_t kTallyLooksPerSlice = 16'384;
/// Finding a span in the index costs about as much as this many entries.
constexpr std::size_t kLooksPerIndexRead = 64;

/// Matches what any of its filters matches. Without one it matches all.
class AnyFilter {
 public:
  void add(const v1::Filter& source) {
    const auto compiled = filter::Filter::compile(source);
    all_ = all_ || !compiled || (*compiled)->takesAll();
    sql_ = sql_ || source.has_sql();
    if (compiled) filters_.push_back(*compiled);
  }

  [[nodiscard]] bool takesAll() const { return all_ || filters_.empty(); }
  /// Whether the tag alone decides, so that mayMatch() is exact.
  [[nodiscard]] bool goesByTag() const { return takesAll() || !sql_; }
  [[nodiscard]] bool mayMatch(std::uint32_t tagHash) const {
    return takesAll() ||
           std::ranges::any_of(filters_, [&](const auto& one) { return one->mayMatch(tagHash); });
  }
  /// Nothing if `effort` reaches its limit first.
  [[nodiscard]] std::optional<bool> matches(const wire::MessageView& message,
                                            std::size_t& effort) const {
    if (takesAll()) return true;
    for (const auto& one : filters_) {
      const std::optional<bool> result = one->matchesWithin(message, effort, kMaxTallyEffort);
      if (result != false) return result;
    }
    return false;
  }

 private:
  std::vector<std::shared_ptr<const filter::Filter>> filters_;
  bool all_ = false;
  bool sql_ = false;
};

class Tallying : public std::enable_shared_from_this<Tallying> {
 public:
  Tallying(const BrokerContext& context, ResetTally tally, v1::ResetGroupResponse response,
           Reply<v1::ResetGroupResponse> reply)
      : context_(context),
        tally_(std::move(tally)),
        response_(std::move(response)),
        reply_(std::move(reply)) {}

  void start() {
    std::size_t textBytes = 0;
    for (const v1::Filter& source : tally_.kept) textBytes += source.ByteSizeLong();
    for (const v1::Filter& source : response_.dropped_filters()) textBytes += source.ByteSizeLong();
    if (textBytes <= kMostCompiledAtOnce) {
      compile();
      return step();
    }
    const auto self = shared_from_this();
    context_.background.run(
        Background::Urgency::kNormal, [self] { self->compile(); }, [self] { self->step(); });
  }

 private:
  using Span = ResetTally::Span;

  void compile() {
    for (const v1::Filter& source : tally_.kept) before_.add(source);
    after_ = before_;
    for (const v1::Filter& source : response_.dropped_filters()) before_.add(source);
    abandons_ = !response_.dropped_filters().empty() && !after_.takesAll();
  }

  void step() {
    const auto self = shared_from_this();
    const std::size_t sliceEnd = looks_ + kTallyLooksPerSlice;
    while (next_ < tally_.spans.size() && looks_ < sliceEnd) {
      Span& span = tally_.spans[next_];
      advance(span);
      if (span.begin >= span.end) ++next_;
    }
    if (next_ < tally_.spans.size()) return context_.background.yield([self] { self->step(); });
    if (doubts_.empty()) return finish();
    context_.background.run(
        Background::Urgency::kNormal, [self] { self->readDoubts(); }, [self] { self->finish(); });
  }

  /// A message that only its content can decide.
  struct Doubt {
    SpanKind kind;
    int move;
    store::Location location;
  };

  static bool counts(SpanKind kind, bool wantedBefore, bool wantedAfter) {
    if (kind == SpanKind::kAhead) return wantedBefore && !wantedAfter;
    return kind == SpanKind::kRewound ? wantedAfter : wantedBefore;
  }

  void count(SpanKind kind, int index, std::uint64_t messages) {
    v1::ResetGroupResponse::Move& move = *response_.mutable_moves(index);
    if (kind == SpanKind::kRewound) {
      move.set_redelivered(move.redelivered() + messages);
    } else {
      move.set_skipped(move.skipped() + messages);
    }
  }

  void countUnseen(SpanKind kind, int move, std::uint64_t messages) {
    response_.set_upper_bound(true);
    count(kind, move, messages);
  }

  /// Whether a message of this kind could be counted at all.
  [[nodiscard]] bool matters(SpanKind kind) const {
    return kind != SpanKind::kBehind && (kind != SpanKind::kAhead || abandons_);
  }
  [[nodiscard]] const AnyFilter& deciding(SpanKind kind) const {
    return kind == SpanKind::kPassed ? before_ : after_;
  }

  /// Counts the span's first messages, and moves its beginning past them.
  void advance(Span& span) {
    const std::uint64_t size = span.end - span.begin;
    if (!span.shelved && (!matters(span.kind) || deciding(span.kind).takesAll())) {
      if (matters(span.kind)) count(span.kind, span.move, size);
      span.begin = span.end;
      return;
    }
    const std::vector<IndexEntry> entries = firstEntries(span);
    if (entries.empty()) {
      const std::uint64_t waiting =
          span.shelved ? std::min(size, tally_.shelves.at(span.move).waiting()) : 0;
      countUnseen(SpanKind::kPassed, span.move, waiting);
      if (matters(span.kind)) countUnseen(span.kind, span.move, size);
      span.begin = span.end;
      return;
    }
    looks_ += entries.size() + kLooksPerIndexRead;
    ShelfPage page;
    const SpanKind ifWaiting =
        span.kind == SpanKind::kBehind ? SpanKind::kPassed : SpanKind::kAhead;
    for (const IndexEntry& entry : entries) {
      if (span.shelved && (&entry == entries.data() || span.begin % ShelfPage::kOffsets == 0)) {
        page = context_.state.shelves().page(
            tally_.subscription, static_cast<std::int32_t>(response_.moves(span.move).queue()),
            tally_.shelves.at(span.move), span.begin / ShelfPage::kOffsets);
      }
      const bool waits = span.shelved && page.at(span.begin) == Mark::kWaiting;
      look(waits ? ifWaiting : span.kind, span.move, entry);
      ++span.begin;
    }
  }

  void look(SpanKind kind, int move, const IndexEntry& entry) {
    if (!matters(kind) || entry.lost() || !before_.mayMatch(entry.tagHash)) return;
    if (deciding(kind).goesByTag() && (kind != SpanKind::kAhead || before_.goesByTag())) {
      if (counts(kind, true, after_.mayMatch(entry.tagHash))) count(kind, move, 1);
    } else if (doubts_.size() < kMaxTallyReads && doubtBytes_ < kMaxTallyBytes) {
      doubts_.push_back({kind, move, entry.location()});
      doubtBytes_ += entry.size;
    } else {
      countUnseen(kind, move, 1);
    }
  }

  /// The span's first index entries. None past kMaxTallyLooks, or if the messages have gone since
  /// the last slice.
  [[nodiscard]] std::vector<IndexEntry> firstEntries(const Span& span) const {
    const Topic* topic = context_.state.topic(tally_.subscription.topic());
    if (topic == nullptr || looks_ >= kMaxTallyLooks) return {};
    const QueueIndex& queue = topic->queues[response_.moves(span.move).queue()];
    if (span.begin < queue.first()) return {};
    return queue.read(span.begin, std::min(span.end - span.begin, kTallyLooksPerSlice));
  }

  /// Runs in the background.
  void readDoubts() {
    std::size_t effort = 0;
    for (const Doubt& doubt : doubts_) {
      const Result<std::string> entry = context_.logReader.readBlocking(doubt.location);
      if (!entry) {
        countUnseen(doubt.kind, doubt.move, 1);
        continue;
      }
      const wire::MessageView message = viewChecked(store::decodeEntry(*entry).message);
      const std::optional<bool> after = after_.matches(message, effort);
      const std::optional<bool> before =
          response_.dropped_filters().empty() ? after : before_.matches(message, effort);
      if (!before || !after) {
        countUnseen(doubt.kind, doubt.move, 1);
      } else if (counts(doubt.kind, *before, *after)) {
        count(doubt.kind, doubt.move, 1);
      }
    }
  }

  void finish() { context_.answer(std::move(reply_), std::move(response_)); }

  const BrokerContext& context_;
  ResetTally tally_;
  v1::ResetGroupResponse response_;
  Reply<v1::ResetGroupResponse> reply_;
  AnyFilter before_;
  AnyFilter after_;
  bool abandons_ = false;  ///< Whether a message may match a dropped filter and no other.
  std::size_t next_ = 0;
  std::size_t looks_ = 0;
  std::vector<Doubt> doubts_;
  std::size_t doubtBytes_ = 0;
};

}  // namespace

void ResetTally::add(int move, const Cursor& cursor, std::uint64_t to, std::uint64_t end) {
  const Shelves::Summary& shelf = cursor.shelf();
  if (shelf.waiting() > 0) shelves[move] = shelf;
  const auto note = [&](SpanKind kind, std::uint64_t from, std::uint64_t until,
                        bool shelved = false) {
    if (from < until) spans.push_back({kind, move, from, until, shelved});
  };
  // Messages wait only in [waitingFrom, waitingUntil).
  const std::uint64_t waitingFrom = shelf.waiting() > 0 ? shelf.waiting_from() : 0;
  const std::uint64_t waitingUntil = shelf.waiting() > 0 ? shelf.end() : 0;
  const auto noteFinished = [&](std::uint64_t from, std::uint64_t until) {
    note(SpanKind::kBehind, std::max(from, waitingFrom), std::min({until, to, waitingUntil}), true);
    from = std::max(from, to);
    note(SpanKind::kRewound, from, std::min(until, waitingFrom));
    note(SpanKind::kRewound, std::max(from, waitingFrom), std::min(until, waitingUntil), true);
    note(SpanKind::kRewound, std::max(from, waitingUntil), until);
  };
  std::uint64_t finishedFrom = 0;
  const auto noteUnfinished = [&](std::uint64_t from, std::uint64_t until) {
    noteFinished(std::exchange(finishedFrom, until), from);
    note(SpanKind::kPassed, from, std::min(until, to));
    note(SpanKind::kAhead, std::max(from, to), until);
  };
  for (const auto& [from, gap] : cursor.gaps()) noteUnfinished(from, from + gap.count);
  noteUnfinished(cursor.next(), end);
}

bool ResetTally::rewinds() const {
  return std::ranges::count(spans, SpanKind::kRewound, &Span::kind) > 0;
}

void answerWithCounts(const BrokerContext& context, ResetTally tally,
                      v1::ResetGroupResponse response, Reply<v1::ResetGroupResponse> reply) {
  std::make_shared<Tallying>(context, std::move(tally), std::move(response), std::move(reply))
      ->start();
}

}  // namespace gantry::broker
