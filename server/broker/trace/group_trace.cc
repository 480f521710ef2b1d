#include "server/broker/trace/group_trace.h"

#include <algorithm>
#include <ranges>

#include "wire/rules.h"

namespace gantry::broker {
namespace {

using v1::GroupTrace;

/// How a lane came to be done with a message. A message that failed there was delivered too.
enum class Passage { kDelivered, kFiltered, kFilterDropped, kBeforeStart, kSkipped };

struct Finish {
  Passage passage;
  store::LogOffset since;  ///< Copies before this are of a round that a reset has repeated.
};

struct LanePlace {
  std::int32_t lane;
  std::uint64_t offset;
  store::LogOffset stored;
};

/// Null if the lane had not begun.
const record::Progress* progressAt(const record::Milestone& milestone, const LanePlace& place) {
  const auto& lanes = milestone.progress();
  const auto progress = std::ranges::lower_bound(lanes, place.lane, {}, &record::Progress::lane);
  return progress == lanes.end() || progress->lane() != place.lane ? nullptr : &*progress;
}

/// Whether the message was behind the lane's position, and not open.
bool leftBehind(const record::Progress* progress, const LanePlace& place) {
  if (progress == nullptr) return false;
  const auto gap = std::ranges::partition_point(progress->ranges(), [&](const auto& range) {
    return range.offset() + range.count() <= place.offset;
  });
  return place.offset < progress->next() &&
         (gap == progress->ranges().end() || gap->offset() > place.offset);
}

/// The last mark that the message had on this shelf.
Mark markOn(const Evidence& evidence, const Shelves::Summary& shelf, const LanePlace& place) {
  return evidence.state.shelves().mark(evidence.subscription.def, place.lane, shelf, place.offset);
}

bool droppedFilterMatches(const Evidence& evidence) {
  return std::ranges::any_of(evidence.subscription.def.dropped_filters(), [&](const auto& dropped) {
    return evidence.filters.accepts(dropped.filter(), evidence.message);
  });
}

/// For a message that the lane has finished. A delivery counts even if a later round passed over
/// it.
Finish finishOf(const Evidence& evidence, const LanePlace& place) {
  std::optional<Passage> passage;
  std::optional<Finish> delivery;
  std::optional<Finish> earlierDelivery;  // From before the last rewind.
  store::LogOffset since{};
  const auto finishUnder = [&](const auto& filters, Mark mark) {
    if (passage) return;
    const bool accepted = mark == Mark::kNone ? evidence.filters.accept(filters, evidence.message)
                                              : mark == Mark::kTaken;
    passage = accepted ? Passage::kDelivered : Passage::kFiltered;
    if (accepted) delivery = {*passage, since};
  };
  for (const auto& [at, milestone] : evidence.milestones) {
    if (at < place.stored) continue;
    const record::Progress* progress = progressAt(milestone, place);
    const Mark mark =
        progress == nullptr ? Mark::kNone : markOn(evidence, progress->shelf(), place);
    if (leftBehind(progress, place) && mark != Mark::kWaiting) {
      finishUnder(milestone.filters(), mark);
    } else {
      // A message that has come off the shelf since, and is still unfinished, was not delivered
      // after all.
      if (passage) delivery = earlierDelivery;
      passage.reset();
    }
    const auto move = milestone.moves().find(place.lane);
    if (move == milestone.moves().end()) continue;
    if (move->second <= place.offset) {
      passage.reset();
      earlierDelivery = delivery;
      since = at;
    } else if (!passage) {
      passage = milestone.start() ? Passage::kBeforeStart : Passage::kSkipped;
    }
  }
  const Mark mark = markOn(evidence, evidence.subscription.cursor(place.lane).shelf(), place);
  finishUnder(evidence.subscription.def.filters(), mark);
  if (mark == Mark::kPassedOver && droppedFilterMatches(evidence))
    passage = Passage::kFilterDropped;
  return delivery.value_or(Finish{*passage, {}});
}

void setFinished(Passage passage, GroupTrace& out) {
  out.set_state(passage == Passage::kDelivered ? GroupTrace::STATE_CONSUMED
                                               : GroupTrace::STATE_FILTERED);
  switch (passage) {
    case Passage::kDelivered: break;
    case Passage::kFiltered: out.set_reason("the group's filter did not match it"); break;
    case Passage::kFilterDropped:
      out.set_reason(
          "the group has dropped the filter that matches it. A member that returns with that "
          "filter gets it");
      break;
    case Passage::kBeforeStart: out.set_reason("it lies before the group's start position"); break;
    case Passage::kSkipped: out.set_reason("a reset moved the group past it"); break;
  }
}

/// Leases and their holders are in the dispatcher. The log lags behind it after a restart.
const Slot* addLive(const Dispatcher& dispatcher, const LanePlace& place, GroupTrace& out) {
  const auto lane = dispatcher.leaseTable().lanes().find(place.lane);
  const Slot* slot =
      lane == dispatcher.leaseTable().lanes().end() ? nullptr : lane->second.find(place.offset);
  if (slot == nullptr) return nullptr;
  if (!slot->leased && !lane->second.leads(place.offset, *slot)) {
    out.set_reason("an earlier message with its key is unfinished");
  }
  if (slot->holder == nullptr) return slot;
  for (const auto& [name, member] : dispatcher.members()) {
    if (&member->holder == slot->holder) out.set_member(name);
  }
  return slot;
}

/// Whether the message waits on the lane's shelf, or is about to be taken off it for a filter that
/// is back.
bool waitsOnShelf(const Evidence& evidence, const LanePlace& place) {
  const Shelves::Summary& shelf = evidence.subscription.cursor(place.lane).shelf();
  const Mark mark = markOn(evidence, shelf, place);
  if (mark != Mark::kPassedOver) return mark == Mark::kWaiting;
  return shelf.has_review_from() && shelf.review_from() <= place.offset &&
         evidence.filters.accept(evidence.subscription.def.filters(), evidence.message);
}

/// Why an unfinished message that a remembered filter matches is not delivered. It may be empty.
std::string_view obstacle(const Evidence& evidence, bool shelved) {
  constexpr std::string_view kAbsent = "it waits for a filter that no live member has";
  const record::Subscription& def = evidence.subscription.def;
  const bool behindKey = shelved && def.order() != v1::ORDER_NONE;
  if (def.by_offset()) return "";  // A reader by offset is never a member.
  if (evidence.dispatcher == nullptr) return shelved && !behindKey ? kAbsent : "";
  if (evidence.dispatcher->members().empty()) return "the group has no live member";
  const FilterSet& filters = evidence.dispatcher->filters();
  bool wanted = false;
  for (std::uint32_t bit = 1; bit != 0 && !wanted; bit <<= 1) {
    wanted = (filters.bits() & bit) != 0 &&
             evidence.filters.accepts(filters.source(bit), evidence.message);
  }
  if (!wanted) return kAbsent;
  return behindKey ? "an earlier message with its key is unfinished" : "";
}

/// Nothing if the lane has finished the message. `failed` is how often it failed before it joined
/// the lane.
std::optional<GroupTrace> unfinishedIn(const Evidence& evidence, const LanePlace& place,
                                       std::uint32_t failed) {
  const Cursor& cursor = evidence.subscription.cursor(place.lane);
  const record::Progress::Open* open = cursor.open(place.offset);
  const bool shelved = open == nullptr && place.offset < cursor.next();
  if (shelved && !waitsOnShelf(evidence, place)) return std::nullopt;
  if (open == nullptr) open = &record::Progress::Open::default_instance();

  GroupTrace out;
  const Slot* live =
      evidence.dispatcher == nullptr ? nullptr : addLive(*evidence.dispatcher, place, out);
  out.set_attempts(std::max(open->attempts(), failed));
  out.set_last_error(open->error());
  if (live != nullptr ? live->leased : open->lease() != 0) {
    out.set_state(GroupTrace::STATE_IN_FLIGHT);
    return out;
  }
  const bool accepted =
      evidence.filters.accept(evidence.subscription.def.filters(), evidence.message);
  if (out.attempts() > 0 || !open->error().empty()) {
    out.set_state(GroupTrace::STATE_RETRYING);
    out.set_next_attempt_time_ms(live != nullptr ? live->untilMs : open->until_time_ms());
  } else if (!accepted && droppedFilterMatches(evidence)) {
    setFinished(Passage::kFilterDropped, out);
  } else if (!accepted) {
    out.set_state(GroupTrace::STATE_FILTERED);
    out.set_reason("the group's filter does not match it");
  }
  if (const std::string_view reason = obstacle(evidence, shelved); accepted && !reason.empty()) {
    out.set_reason(std::string(reason));
  }
  return out;
}

LanePlace placeInRetries(const Copy& copy) {
  return {wire::kRetryLane, copy.traced.offset(), copy.hit.location.offset};
}

/// Whether the copy is a retry in a queue that a reset has since taken from the subscription.
bool inFormerRetries(const Evidence& evidence, const Copy& copy) {
  const record::TraceIndexEntry& traced = copy.traced;
  if (traced.kind() == record::TraceIndexEntry::DEAD) return false;
  const bool held = traced.kind() == record::TraceIndexEntry::HELD;
  return (held ? traced.hold().queue() : traced.queue()) != evidence.subscription.def.retry_queue();
}

/// For a retry that is inFormerRetries(): whether the group had finished it before the reset.
bool finishedBeforeReset(const Evidence& evidence, const Copy& copy) {
  if (copy.traced.kind() != record::TraceIndexEntry::QUEUED) return false;
  const LanePlace place = placeInRetries(copy);
  for (const auto& [at, milestone] : evidence.milestones) {
    if (at < place.stored || !milestone.moves().contains(place.lane)) continue;
    return leftBehind(progressAt(milestone, place), place);
  }
  return false;
}

std::optional<GroupTrace> unfinishedCopy(const Evidence& evidence, const Copy& copy) {
  const std::uint32_t failed = copy.traced.origin().attempts();
  if (copy.traced.kind() == record::TraceIndexEntry::DEAD || inFormerRetries(evidence, copy)) {
    return std::nullopt;
  }
  if (copy.traced.kind() == record::TraceIndexEntry::QUEUED) {
    return unfinishedIn(evidence, placeInRetries(copy), failed);
  }
  const std::optional<record::Hold> hold = evidence.state.holds().find(copy.traced.hold().id());
  if (!hold) return std::nullopt;
  GroupTrace out;
  out.set_state(GroupTrace::STATE_RETRYING);
  out.set_attempts(failed);
  out.set_next_attempt_time_ms(hold->due_time_ms());
  return out;
}

/// A reset or a resend can leave several deliveries under way. One in flight tells most, and else
/// the latest.
std::optional<GroupTrace> unfinished(const Evidence& evidence, const LanePlace& first) {
  std::optional<GroupTrace> found = unfinishedIn(evidence, first, 0);
  for (std::size_t i = 0; i < evidence.copies.size(); ++i) {
    if (found && found->state() == GroupTrace::STATE_IN_FLIGHT) break;
    const Copy& copy = *evidence.copies[i];
    // This spares a lookup in the views for each retry that has been made.
    if (copy.traced.kind() == record::TraceIndexEntry::HELD && i + 1 < evidence.copies.size()) {
      const record::TraceIndexEntry& next = evidence.copies[i + 1]->traced;
      if (next.kind() == record::TraceIndexEntry::QUEUED &&
          next.origin().attempts() == copy.traced.origin().attempts()) {
        continue;
      }
    }
    if (std::optional<GroupTrace> later = unfinishedCopy(evidence, copy)) found = std::move(later);
  }
  return found;
}

GroupTrace finished(const Evidence& evidence, const LanePlace& first) {
  GroupTrace out;
  const Finish finish = finishOf(evidence, first);
  const Copy* last = evidence.copies.empty() ? nullptr : evidence.copies.back();
  if (last == nullptr || last->hit.location.offset < finish.since) {
    setFinished(finish.passage, out);
    // Such a consumer tells the broker nothing of its start, its filter or its seeks.
    if (evidence.subscription.def.by_offset() && finish.passage != Passage::kSkipped &&
        finish.passage != Passage::kFiltered) {
      out.set_state(GroupTrace::STATE_CONSUMED);
      out.set_reason(
          "its committed offset is past it. It reads by offset, and may have skipped it");
    }
    return out;
  }
  out.set_attempts(last->traced.origin().attempts());
  if (inFormerRetries(evidence, *last)) {
    setFinished(finishedBeforeReset(evidence, *last) ? Passage::kDelivered : Passage::kSkipped,
                out);
  } else if (last->traced.kind() == record::TraceIndexEntry::QUEUED) {
    setFinished(finishOf(evidence, placeInRetries(*last)).passage, out);
  } else {
    // A retry that is no longer held has a later copy, unless the history is truncated.
    out.set_state(last->traced.kind() == record::TraceIndexEntry::DEAD
                      ? GroupTrace::STATE_DEAD
                      : GroupTrace::STATE_RETRYING);
  }
  if (out.state() == GroupTrace::STATE_CONSUMED) out.set_attempts(out.attempts() + 1);
  return out;
}

}  // namespace

bool LoggedFilters::accept(const google::protobuf::RepeatedPtrField<v1::Filter>& filters,
                           const wire::MessageView& message) {
  return filters.empty() || std::ranges::any_of(filters, [&](const v1::Filter& source) {
           return accepts(source, message);
         });
}

void LoggedFilters::nextMessage() {
  constexpr std::size_t kEffortPerMessage = 4 * Slice::kBytes;
  ++message_;
  limit_ = effort_ + kEffortPerMessage;
}

bool LoggedFilters::accepts(const v1::Filter& source, const wire::MessageView& message) {
  constexpr std::size_t kEffortPerByteCompiled = 128;
  const std::string text = source.SerializeAsString();
  auto known = known_.find(text);
  if (known == known_.end() && effort_ < limit_) {
    const auto compiled = filter::Filter::compile(source);
    known = known_.emplace(text, Known{compiled ? *compiled : nullptr}).first;
    effort_ += kEffortPerByteCompiled * text.size();
  }
  if (known != known_.end()) {
    auto& [filter, judged, accepted] = known->second;
    if (judged == message_ || !filter || filter->takesAll()) return accepted;
    if (const std::optional<bool> result = filter->matchesWithin(message, effort_, limit_)) {
      judged = message_;
      return accepted = *result;
    }
  }
  if (!sameFilter(source, v1::Filter())) ++assumptions_;
  return true;
}

GroupTrace traceInGroup(const Evidence& evidence) {
  const LanePlace first{static_cast<std::int32_t>(evidence.queue), evidence.offset,
                        evidence.stored};
  const std::size_t assumptions = evidence.filters.assumptions();
  std::optional<GroupTrace> open = unfinished(evidence, first);
  GroupTrace out = open ? std::move(*open) : finished(evidence, first);
  if (evidence.filters.assumptions() != assumptions) {
    out.set_reason(
        "this assumes that the group's filters match it: testing them all takes too long");
  }
  const bool failsInPlace = !out.last_error().empty();
  for (const Copy* copy : evidence.copies) {
    const record::TraceIndexEntry& traced = copy->traced;
    if (traced.kind() == record::TraceIndexEntry::DEAD) {
      out.set_dead_time_ms(traced.time_ms());
      out.set_resent(false);
    }
    if (isResend(traced)) {
      out.set_resent(true);
    } else if (!failsInPlace) {
      out.set_last_error(traced.origin().last_error());
    }
  }
  return out;
}

}  // namespace gantry::broker
