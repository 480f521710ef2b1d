#include "server/broker/lease/lease_table.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/base/logging.h"
#include "server/broker/retention/log_holders.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

constexpr std::int64_t kSuspendMs = 1000;
/// Time for a damaged master to hand over to a replica that can read the message.
constexpr std::int64_t kFirstUnreadableMs = 2000;
constexpr std::int64_t kUnreadableMs = 60'000;
/// How long a slave holds back a message that only a master could make a dead letter.
constexpr std::int64_t kAwaitingMasterMs = 3'600'000;
/// More leases than this of one holder are ended in slices.
constexpr std::uint64_t kLeasesEndedAtOnce = 4096;
/// How long a message is held back that a full disk cannot take as a dead letter.
constexpr std::int64_t kAwaitingRoomMs = 60'000;
/// A retry that stays in its place holds the log, so it waits no longer than this.
constexpr std::int64_t kLongestRetryInPlaceMs = 2 * 3'600'000L;
constexpr std::uint32_t kMaxSettledAtOnce = 65'536;
/// One loss is more likely a deployment than a message that kills.
constexpr std::uint32_t kAttemptsBeforeSuspicion = 2;
constexpr std::string_view kConsumerLost = "the consumer was lost while it held the message";

/// The holder's lease ids, oldest first.
std::vector<std::uint64_t> leasesOf(const Holder& holder) {
  std::vector<std::uint64_t> leases;
  leases.reserve(holder.grants.size());
  for (const auto& [lease, grant] : holder.grants) leases.push_back(lease);
  std::ranges::sort(leases);
  return leases;
}

}  // namespace

Status checkSettlement(const v1::Settlement& settlement) {
  if (!v1::Outcome_IsValid(settlement.outcome())) {
    return invalidArgument("the outcome of a settlement is not a known one");
  }
  if (settlement.count() > kMaxSettledAtOnce) {
    return invalidArgument(fmt::format("a settlement covers at most {} messages, not {}",
                                       kMaxSettledAtOnce, settlement.count()));
  }
  const bool extends = settlement.outcome() == v1::OUTCOME_EXTEND;
  if (settlement.delay_ms() < 0 ||
      settlement.delay_ms() > (extends ? wire::kMaxInvisibleTime : wire::kMaxDelay).count()) {
    return invalidArgument(fmt::format("{} lasts 0 to {}, not {} ms",
                                       extends ? "an invisible time" : "a retry's delay",
                                       extends ? "12 hours" : "400 days", settlement.delay_ms()));
  }
  return {};
}

LeaseTable::LeaseTable(Commons& commons, Catalog& catalog, const Subscription& subscription,
                       const FilterSet& filters, Wake wake)
    : commons_(commons),
      context_(commons.context),
      catalog_(catalog),
      subscription_(subscription),
      filters_(filters),
      wake_(std::move(wake)),
      shelves_(context_, subscription),
      memory_(commons.windowBytes),
      expiredSeen_(subscription.def.expired()),
      builder_(context_.state) {
  Orphans orphans;
  for (auto id = wire::kRetryLane; id < std::ssize(subscription.cursors); ++id) {
    if (!subscription.cursor(id).gaps().empty()) load(id, orphans);
  }
  shelves_.restartSweeps();
}

InFlightWindow& LeaseTable::lane(std::int32_t id) {
  return lanes_.try_emplace(id, subscription_.def.order(), subscription_.cursor(id).next())
      .first->second;
}

const v1::GroupSettings& LeaseTable::settings() const {
  return context_.state.owner(*context_.state.group(subscription_.def.group())).def.settings();
}

std::int64_t LeaseTable::nextDeadlineMs() const {
  return deadlines_.empty() ? kNever : std::get<0>(*deadlines_.begin());
}

void LeaseTable::touch(std::int32_t id) {
  if (touched_.empty() || touched_.back() != id) touched_.push_back(id);
}

void LeaseTable::count(std::uint64_t GroupCounts::*what, std::uint64_t more) const {
  context_.meters.add(subscription_.def.group(), what, more);
}

void LeaseTable::grant(std::int32_t id, std::vector<std::uint64_t> offsets, std::uint64_t lease,
                       Holder* holder, std::int64_t untilMs) {
  InFlightWindow& window = lane(id);
  std::uint64_t bytes = 0;
  for (const std::uint64_t offset : offsets) {
    const Place place{id, window, offset, *window.find(offset)};
    ++place.slot.attempts;
    bytes += place.slot.entry.size;
    beginLease(place, lease, holder, untilMs);
    window.changed(offset, place.slot);
  }
  count(&GroupCounts::delivered, offsets.size());
  count(&GroupCounts::deliveredBytes, bytes);
  if (holder != nullptr) holder->grants[lease].offsets = std::move(offsets);
  touch(id);
}

void LeaseTable::beginLease(const Place& place, std::uint64_t lease, Holder* holder,
                            std::int64_t untilMs) {
  place.slot.leased = true;
  place.slot.lent = true;
  place.slot.lease = lease;
  place.slot.holder = holder;
  ++leased_;
  setDeadline(place, untilMs);
  if (holder == nullptr) return;
  ++holder->messages;
  holder->bytes += place.slot.entry.size;
  holder->holdsSuspect |= place.slot.suspect;
  Holder::Grant& grant = holder->grants[lease];
  grant.lane = place.id;
  ++grant.unsettled;
}

void LeaseTable::unbind(const Place& place) {
  Holder* holder = std::exchange(place.slot.holder, nullptr);
  if (holder == nullptr) return;
  --holder->messages;
  holder->bytes -= place.slot.entry.size;
  if (place.slot.suspect) holder->holdsSuspect = false;
  const auto grant = holder->grants.find(place.slot.lease);
  if (--grant->second.unsettled == 0) holder->grants.erase(grant);
}

void LeaseTable::setDeadline(const Place& place, std::int64_t untilMs) {
  if (place.slot.untilMs != 0) deadlines_.erase({place.slot.untilMs, place.id, place.offset});
  place.slot.untilMs = untilMs;
  if (untilMs != 0) deadlines_.emplace(untilMs, place.id, place.offset);
}

void LeaseTable::giveBack(const Place& place, std::int64_t untilMs, bool tried) {
  unbind(place);
  if (std::exchange(place.slot.leased, false)) {
    --leased_;
    ++outcomes_.unfinished;
  }
  if (!tried && place.slot.attempts > 0) --place.slot.attempts;
  place.slot.lease = 0;
  setDeadline(place, untilMs);
  place.lane.changed(place.offset, place.slot);
  touch(place.id);
}

void LeaseTable::takeBackFollowers(const Place& place, bool tried) {
  for (const std::uint64_t offset : place.lane.leasedBehind(place.offset)) {
    giveBack({place.id, place.lane, offset, *place.lane.find(offset)}, 0, tried);
  }
}

void LeaseTable::finish(const Place& place) {
  unbind(place);
  if (place.slot.leased) --leased_;
  setDeadline(place, 0);
  if (place.slot.awaitsFilter) {
    --awaitingFilter_;
    if (shelves_.holdsAny()) restartSweeps();  // Its key may be free now.
  }
  place.lane.finish(place.offset);
  ++outcomes_.finished;
  --open_;
  touch(place.id);
}

LeaseTable::Place LeaseTable::placeOf(std::int32_t id, std::uint64_t offset) {
  InFlightWindow& window = lane(id);
  return {id, window, offset, *window.find(offset)};
}

void LeaseTable::skip(std::int32_t id, std::uint64_t offset) { finish(placeOf(id, offset)); }

void LeaseTable::setAside(std::int32_t id, std::uint64_t offset, const Error& cause) {
  logError(fmt::format("a message is held back from group {} because it cannot be read: {}",
                       context_.state.group(subscription_.def.group())->def.name(),
                       cause.message()));
  const Place place = placeOf(id, offset);
  const bool failedBefore = place.lane.errors().contains(offset);
  place.lane.setError(offset, cause.message());
  giveBack(place, context_.clock.afterMs(failedBefore ? kUnreadableMs : kFirstUnreadableMs), true);
}

void LeaseTable::spend(Slice& slice, std::size_t copied) {
  constexpr std::size_t kStepsPerCopy = 16;
  constexpr std::size_t kMessagesAtOnce = 256;
  if (copied > 0) {
    slice.spend(kStepsPerCopy, copied);
  } else if (++unspent_ == kMessagesAtOnce) {
    slice.spend(std::exchange(unspent_, 0) / 2);
  }
}

std::uint32_t LeaseTable::settle(const v1::Settlement& settlement, std::int64_t nowMs,
                                 std::uint32_t& done, Slice& slice) {
  const std::int32_t id = settlement.lane();
  if (context_.state.queue(subscription_, id) == nullptr || settlement.count() == 0) {
    spend(slice, 0);
    return settlement.count() - std::exchange(done, settlement.count());
  }
  InFlightWindow& window = lane(id);
  const bool finishes =
      settlement.outcome() == v1::OUTCOME_ACK || settlement.outcome() == v1::OUTCOME_DEAD_LETTER;
  const bool copies = mayCopy(settlement);
  const std::size_t openBefore = open_;
  std::uint32_t stale = 0;
  for (; done < settlement.count() && !slice.spent(); ++done) {
    const std::uint64_t offset = settlement.offset() + done;
    Slot* slot = window.find(offset);
    const std::size_t size = slot == nullptr ? 0 : slot->entry.size;
    const bool accepted = slot == nullptr
                              ? finishes && offset < window.next() && !shelves_.has(id, offset) &&
                                    !isFoldedAway(id, window, offset)
                              : settle({id, window, offset, *slot}, settlement, nowMs);
    if (onDisk_) {
      slice.end();
      break;
    }
    if (!accepted) ++stale;
    spend(slice, accepted && copies ? size : 0);
  }
  if (settlement.outcome() == v1::OUTCOME_ACK) {
    count(&GroupCounts::acknowledged, openBefore - open_);
  }
  return stale;
}

bool LeaseTable::settle(const Place& place, const v1::Settlement& settlement, std::int64_t nowMs) {
  if (place.slot.lease == 0 || place.slot.lease != settlement.lease()) return false;
  if (place.slot.untilMs != 0 && place.slot.untilMs <= nowMs) return false;
  switch (settlement.outcome()) {
    case v1::OUTCOME_FAIL: fail(place, settlement); break;
    case v1::OUTCOME_RELEASE:
      takeBackFollowers(place, false);
      giveBack(place, 0, false);
      break;
    case v1::OUTCOME_DEAD_LETTER: moveOut(place, settlement.error(), std::nullopt); break;
    case v1::OUTCOME_EXTEND:
      if (!place.slot.leased) return false;
      if (!context_.masterless() && !context_.journal.hasRoom(Claim::kLease, 0)) return false;
      unbind(place);
      setDeadline(place, context_.clock.afterMs(settlement.delay_ms()));
      place.lane.changed(place.offset, place.slot);
      touch(place.id);
      break;
    default: finish(place);
  }
  return true;
}

bool LeaseTable::exhausted(const Place& place) const {
  return deadLetters() && place.slot.attempts > settings().max_retries();
}

void LeaseTable::fail(const Place& place, const v1::Settlement& settlement) {
  takeBackFollowers(place, false);
  if (exhausted(place)) {
    moveOut(place, settlement.error(), std::nullopt);
  } else if (ordered()) {
    const bool keepsReason = commons_.windowBytes < context_.options.maxWindowBytes;
    const std::string_view error = keepsReason ? wire::keptReason(settlement.error()) : "";
    place.lane.setError(place.offset, std::string(error.empty() ? "the listener failed" : error));
    const std::int64_t delayMs = settlement.has_delay_ms() ? settlement.delay_ms() : kSuspendMs;
    giveBack(place, delayMs == 0 ? 0 : context_.clock.afterMs(delayMs), true);
    count(&GroupCounts::retried, 1);
  } else {
    const auto& delays = settings().retry_delays_ms();
    const int retry = std::clamp(static_cast<int>(place.slot.attempts), 1, delays.size());
    moveOut(place, settlement.error(),
            settlement.has_delay_ms() ? settlement.delay_ms() : delays[retry - 1]);
  }
}

void LeaseTable::moveOut(const Place& place, std::string_view error,
                         std::optional<std::int64_t> delayMs) {
  if (place.slot.entry.lost()) return finish(place);
  if (context_.masterless()) {
    return giveBack(place, context_.clock.afterMs(delayMs.value_or(kAwaitingMasterMs)), true);
  }
  const store::Location location = place.slot.entry.location();
  std::optional<Result<std::string>> read = context_.logReader.tryRead(location);
  if (!read) {
    onDisk_ = location;
    return;
  }
  if (takeRoomToMoveOut(context_, location, builder_.bytes())) {
    return copyOut(place, std::move(*read), error, delayMs);
  }
  const std::int64_t waitMs =
      std::clamp(delayMs.value_or(kAwaitingRoomMs), kSuspendMs, kLongestRetryInPlaceMs);
  takeBackFollowers(place, false);
  giveBack(place, context_.clock.afterMs(waitMs), true);
  count(&GroupCounts::retried, 1);
}

void LeaseTable::copyOut(const Place& place, Result<std::string> read, std::string_view error,
                         std::optional<std::int64_t> delayMs) {
  if (place.slot.entry.lost()) return finish(place);
  if (!read) {
    takeBackFollowers(place, false);
    return setAside(place.id, place.offset, read.error());
  }
  const store::Entry entry = store::decodeEntry(builder_.keep(std::move(*read)));
  auto origin = parseChecked<v1::Origin>(entry.origin);
  if (place.id != wire::kRetryLane) {
    origin.set_topic(context_.state.topic(subscription_.def.topic())->def.name());
    origin.set_queue(place.id);
    origin.set_offset(place.offset);
  }
  origin.set_attempts(place.slot.attempts > 0 ? place.slot.attempts : origin.attempts());
  origin.set_last_error(std::string(wire::keptReason(error)));
  const std::string_view history = builder_.keep(origin.SerializeAsString());

  if (delayMs) {
    record::Hold retry;
    retry.set_kind(record::Hold::RETRY);
    retry.set_topic(catalog_.retryTopic(subscription_).def.id());
    retry.set_queue(subscription_.def.retry_queue());
    retry.set_store_time_ms(context_.journal.timeMs());
    retry.set_due_time_ms(context_.clock.afterMs(*delayMs));
    builder_.hold(std::move(retry), entry.message, history);
  } else {
    const Group& group = *context_.state.group(subscription_.def.group());
    builder_.publish(catalog_.deadLetterTopic(group), 0, entry.message, history);
  }
  count(delayMs ? &GroupCounts::retried : &GroupCounts::deadLettered, 1);
  finish(place);
  if (builder_.full()) save();
}

void LeaseTable::lose(const Place& place, Loss loss) {
  const bool blamed = loss == Loss::kVanished && place.lane.leads(place.offset, place.slot);
  // Only a message that was its holder's one suspect is dead-lettered, never its neighbours.
  if (blamed && place.slot.suspect && exhausted(place)) {
    const store::Location location = place.slot.entry.location();
    moveOut(place, kConsumerLost, std::nullopt);
    if (onDisk_ != location) return;
    // The lease lasts without a holder until the message is fetched, and then expires.
    unbind(place);
    setDeadline(place, context_.clock.nowMs());
    place.lane.changed(place.offset, place.slot);
    return touch(place.id);
  }
  const std::uint64_t lease = place.slot.lease;
  giveBack(place, 0, loss != Loss::kLeft);
  if (loss != Loss::kLeft) place.slot.lease = lease;
  if (loss != Loss::kVanished ||
      place.slot.attempts < std::min(kAttemptsBeforeSuspicion, settings().max_retries())) {
    return;
  }
  if (blamed && ordered()) place.lane.setError(place.offset, std::string(kConsumerLost));
  place.slot.suspect = deadLetters();
  place.lane.changed(place.offset, place.slot);
}

void LeaseTable::endLease(Holder& holder, std::uint64_t lease, Loss loss) {
  Holder::Grant& grant = holder.grants.at(lease);
  const std::int32_t id = grant.lane;
  const std::vector<std::uint64_t> offsets = std::move(grant.offsets);
  InFlightWindow& window = lane(id);
  // Newest first, so that only followers with an invisible time are still leased.
  for (auto offset = offsets.rbegin(); offset != offsets.rend(); ++offset) {
    Slot* slot = window.find(*offset);
    if (slot == nullptr || slot->holder != &holder || slot->lease != lease) continue;
    const Place place{id, window, *offset, *slot};
    takeBackFollowers(place, true);
    lose(place, loss);
  }
}

void LeaseTable::endLeases(Holder& holder, Loss loss) {
  for (const std::uint64_t lease : leasesOf(holder)) {
    if (holder.grants.contains(lease)) endLease(holder, lease, loss);
  }
}

void LeaseTable::depart(Holder& holder, Loss loss) {
  if (holder.messages > kLeasesEndedAtOnce) return defer(holder, loss);
  endLeases(holder, loss);
}

void LeaseTable::departOrphans() {
  for (Holder& orphan : orphans_) defer(orphan, Loss::kReplaced);
  orphans_.clear();
}

void LeaseTable::defer(Holder& holder, Loss loss) {
  Departure& departure = departures_.emplace_back(
      Departure{std::exchange(holder, Holder{.hash = holder.hash}), loss, {}});
  departure.leases = leasesOf(departure.holder);
  for (const std::uint64_t lease : departure.leases) {
    const Holder::Grant& grant = departure.holder.grants.at(lease);
    InFlightWindow& window = lane(grant.lane);
    for (const std::uint64_t offset : grant.offsets) {
      Slot* slot = window.find(offset);
      if (slot != nullptr && slot->holder == &holder) slot->holder = &departure.holder;
    }
  }
  std::ranges::reverse(departure.leases);
}

void LeaseTable::endDepartures(Slice& slice) {
  while (departing() && !slice.spent()) {
    auto& [holder, loss, leases] = departures_.front();
    const std::uint64_t before = holder.messages;
    if (leases.empty()) {
      departures_.pop_front();
      continue;
    }
    if (holder.grants.contains(leases.back())) endLease(holder, leases.back(), loss);
    leases.pop_back();
    slice.spend(1 + before - holder.messages);
  }
}

void LeaseTable::expire(Slice& slice) {
  const std::int64_t nowMs = context_.clock.nowMs();
  while (nextDeadlineMs() <= nowMs && !slice.spent() && !onDisk_) {
    const auto [untilMs, id, offset] = *deadlines_.begin();
    const Place place = placeOf(id, offset);
    if (place.slot.leased) takeBackFollowers(place, false);
    if (place.slot.leased && exhausted(place) && place.lane.leads(offset, place.slot)) {
      spend(slice, place.slot.entry.size);
      moveOut(place, place.slot.suspect ? kConsumerLost : "its invisible time ran out",
              std::nullopt);
    } else {
      spend(slice, 0);
      giveBack(place, 0, true);
    }
  }
}

void LeaseTable::dropTrimmed() {
  for (auto& [id, window] : lanes_) {
    const std::uint64_t first = context_.state.queue(subscription_, id)->first();
    window.passTo(first);
    for (const std::uint64_t offset : window.offsetsBefore(first)) skip(id, offset);
    account(id, window);
  }
  const std::uint64_t expired = subscription_.def.expired();
  if (std::exchange(expiredSeen_, expired) != expired && shelves_.holdsAny()) restartSweeps();
}

void LeaseTable::save() {
  for (const std::int32_t id : touched_) {
    InFlightWindow& window = lane(id);
    if (!window.unlogged() && !shelves_.unlogged(id)) continue;
    record::Progress& progress = builder_.addProgress(subscription_.def, id, window.next());
    window.log(progress);
    shelves_.log(id, progress);
    wake_(id);
  }
  if (passedOverInMeters_ != passedOver_) {
    count(&GroupCounts::passedOver, passedOver_ - std::exchange(passedOverInMeters_, passedOver_));
  }
  context_.journal.write(builder_);
  for (const std::int32_t id : touched_) account(id, lane(id));
  touched_.clear();
}

}  // namespace gantry::broker
