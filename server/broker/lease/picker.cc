#include "server/broker/lease/picker.h"

#include <algorithm>
#include <cstring>

#include "wire/rules.h"

namespace gantry::broker {
namespace {

// How far to look past messages that are blocked by their key or wanted only by a busy member.
constexpr std::size_t kLaneLookAhead = 65'536;
constexpr std::size_t kSubscriptionLookAhead = 262'144;
constexpr std::size_t kLookAheadStep = 1024;
/// Taking in so many index entries is one step of a slice.
constexpr std::size_t kEntriesPerStep = 4;

}  // namespace

Picker::Picker(const BrokerContext& context, const Subscription& subscription, LeaseTable& table,
               const FilterSet& filters, LeaseTable::Wake wake)
    : context_(context),
      subscription_(subscription),
      leaseTable_(table),
      filters_(filters),
      fetcher_(context, subscription, std::move(wake)) {}

Picker::Pick Picker::pick(std::int32_t id, const Request& request, Slice& slice) {
  Pick pick;
  if (fetcher_.awaits(id)) return pick;
  InFlightWindow& lane = leaseTable_.lane(id);
  if (const std::size_t room = lane.folded() ? leaseTable_.room(lane) : 0; room > 0) {
    leaseTable_.unfold(id, std::min(room, kLookAheadStep));
    slice.spend(std::min(room, kLookAheadStep));
    pick.progressed = true;
    return pick;
  }
  if (lane.ready() < std::min(request.want.messages, kLookAheadStep / 4)) {
    pick.progressed = lookAhead(id, lane, request, request.want.messages, slice);
  }
  std::vector<std::uint64_t> offsets = choose(id, lane, request);
  if (offsets.empty()) {
    pick.progressed |= lookAhead(id, lane, request, kLookAheadStep, slice);
    return pick;
  }
  const auto lost = [&](std::uint64_t offset) { return lane.find(offset)->entry.lost(); };
  if (std::ranges::any_of(offsets, lost)) {
    for (const std::uint64_t offset : offsets) {
      if (lost(offset)) leaseTable_.skip(id, offset);
    }
    pick.progressed = true;
    return pick;
  }
  if (!request.mayOverflow && lane.find(offsets.front())->entry.size > request.want.bytes) {
    return pick;
  }

  v1::Delivery delivery;
  std::string& batch = *delivery.mutable_batch();
  if (remote(id, request, offsets)) {
    fetcher_.forget(id);
    delivery.mutable_remote()->set_address(context_.readReplica.address);
    delivery.mutable_remote()->set_offset(offsets.front());
  } else if (!read(id, offsets, batch, pick)) {
    return pick;
  }
  pick.progressed = true;
  slice.spend(offsets.size(), batch.size());
  if (id == wire::kRetryLane || subscription_.def.order() == v1::ORDER_KEY ||
      !filters_.takesAll(request.want.filterBit)) {
    sift(id, request.want.filterBit, offsets, batch, slice);
    if (offsets.empty()) return pick;
  }
  delivery.set_lane(id);
  delivery.set_lease(request.lease);
  for (const std::uint64_t offset : offsets) delivery.add_attempts(lane.find(offset)->attempts + 1);
  leaseTable_.grant(id, std::move(offsets), request.lease, request.holder, request.untilMs);
  pick.delivery = std::move(delivery);
  return pick;
}

std::vector<std::uint64_t> Picker::choose(std::int32_t id, InFlightWindow& lane,
                                          const Request& request) const {
  const std::uint64_t end = std::min(lane.horizon(), leaseTable_.reviewedTo(id));
  // One suspect at a time, so that the next loss tells which message is to blame.
  if (request.holder == nullptr || !request.holder->holdsSuspect) {
    for (const std::uint64_t offset : lane.suspects()) {
      if (offset >= end) break;
      if ((lane.find(offset)->refusedBy & request.want.filterBit) == 0) return {offset};
    }
  }
  return lane.candidates(request.want, end);
}

bool Picker::lookAhead(std::int32_t id, InFlightWindow& lane, const Request& request,
                       std::size_t missing, Slice& slice) {
  const std::size_t room = lane.folded() ? 0 : leaseTable_.room(lane);
  const bool failuresStay = !context_.journal.hasRoom(Claim::kCopy, 0);
  const bool bounded = failuresStay || leaseTable_.ordered() ||
                       filters_.bits() != request.want.filterBit || filters_.anyAbsent();
  const bool full =
      room == 0 ||
      (bounded && lane.size() > 0 &&
       (lane.size() >= kLaneLookAhead || leaseTable_.waiting() >= kSubscriptionLookAhead));
  bool swept = false;
  if (leaseTable_.sweeping(id)) {
    const std::size_t most =
        full && leaseTable_.ordered() ? leaseTable_.roomToReview(id, lane) : room;
    if (most == 0) return false;
    slice.spend(ShelfPage::kOffsets / kEntriesPerStep);
    // With order the shelf comes first. Without, it shares the way with what is new.
    if (leaseTable_.ordered()) return leaseTable_.sweep(id, most);
    swept =
        !lane.readyBefore(leaseTable_.sweptTo(id), kLookAheadStep) && leaseTable_.sweep(id, most);
  }
  if (full || lane.next() >= request.end) return swept;
  // A filter may pass over most of what is read.
  if (!filters_.takesAll(request.want.filterBit)) missing = std::max(missing, kLookAheadStep);
  const std::vector<IndexEntry> entries =
      context_.state.queue(subscription_, id)
          ->read(lane.next(), std::min({missing, room, request.end - lane.next()}));
  leaseTable_.admit(id, entries);
  slice.spend(entries.size() / kEntriesPerStep);
  return swept || !entries.empty();
}

bool Picker::remote(std::int32_t id, const Request& request,
                    const std::vector<std::uint64_t>& offsets) const {
  return request.fetches &&
         context_.shouldRedirect(leaseTable_.lane(id).find(offsets.back())->entry.location()) &&
         !leaseTable_.ordered() && id != wire::kRetryLane &&
         filters_.takesAll(request.want.filterBit) &&
         offsets.back() - offsets.front() + 1 == offsets.size();
}

bool Picker::read(std::int32_t id, std::vector<std::uint64_t>& offsets, std::string& batch,
                  Pick& pick) {
  InFlightWindow& lane = leaseTable_.lane(id);
  std::vector<store::Location> locations;
  locations.reserve(offsets.size());
  for (const std::uint64_t offset : offsets) {
    locations.push_back(lane.find(offset)->entry.location());
  }

  std::optional<EntryBatch> read = fetcher_.fetch(id, offsets.front(), std::move(locations));
  if (!read) return false;
  for (const auto& [index, error] : read->failures) leaseTable_.setAside(id, offsets[index], error);
  pick.progressed = true;
  offsets.resize(read->locations.size());
  batch = std::move(read->bytes);
  return read->failures.empty();
}

std::optional<FilterSet::Verdict> Picker::judge(std::int32_t id, std::uint64_t offset, Slot& slot,
                                                const wire::MessageView& message, Slice& slice) {
  if (slot.judged) return FilterSet::Verdict{slot.refusedBy};
  const std::optional<FilterSet::Verdict> verdict = filters_.judge(message, trial_, slice);
  if (verdict) {
    slot.refusedBy = verdict->refusedBy;
    slot.judged = true;
  } else if (!pending_) {
    pending_ = Pending{id, offset, Labels(message), filters_.version()};
  }
  return verdict;
}

void Picker::resumeJudging(Slice& slice) {
  const std::int32_t id = pending_->lane;
  const std::uint64_t offset = pending_->offset;
  Slot* slot = leaseTable_.lane(id).find(offset);
  if (slot == nullptr || !slot->available() || pending_->filtersVersion != filters_.version()) {
    trial_ = {};
    pending_.reset();
    return;
  }
  const auto verdict = judge(id, offset, *slot, pending_->labels.view(), slice);
  if (!verdict) return;
  pending_.reset();
  if (verdict->awaited) {
    leaseTable_.awaitFilter(id, offset);
  } else if (verdict->refusedBy == filters_.bits()) {
    leaseTable_.passOver(id, offset);
  }
}

void Picker::sift(std::int32_t id, std::uint32_t filterBit, std::vector<std::uint64_t>& offsets,
                  std::string& batch, Slice& slice) {
  InFlightWindow& lane = leaseTable_.lane(id);
  const bool byKey = subscription_.def.order() == v1::ORDER_KEY;
  absl::flat_hash_map<std::uint64_t, std::string> groups;
  absl::flat_hash_set<std::uint64_t> heldBack;
  std::vector<std::uint64_t> awaiting;
  std::size_t readTo = 0;
  std::size_t keptBytes = 0;
  std::erase_if(offsets, [&](std::uint64_t offset) {
    if (pending_) return true;
    Slot& slot = *lane.find(offset);
    const std::string_view bytes = std::string_view(batch).substr(readTo, slot.entry.size);
    readTo += bytes.size();
    const store::Entry entry = store::decodeEntry(bytes);
    const wire::MessageView message = viewChecked(entry.message);
    const std::optional<FilterSet::Verdict> verdict = judge(id, offset, slot, message, slice);
    if (!verdict) return true;
    if (verdict->awaited) {
      awaiting.push_back(offset);
    } else if (verdict->refusedBy == filters_.bits()) {
      leaseTable_.passOver(id, offset);
      return true;
    }
    const std::uint64_t key = lane.keyOf(offset, slot);
    // A member tells message groups apart by their text, so two with one hash travel apart.
    const bool collides = byKey && groups.try_emplace(key, message.messageGroup).first->second !=
                                       message.messageGroup;
    if ((slot.refusedBy & filterBit) != 0 || collides || heldBack.contains(key)) {
      heldBack.insert(key);
      return true;
    }
    if (id == wire::kRetryLane && slot.attempts == 0) {
      slot.attempts = parseChecked<v1::Origin>(entry.origin).attempts();
    }
    if (keptBytes + bytes.size() < readTo) {
      std::memmove(batch.data() + keptBytes, bytes.data(), bytes.size());
    }
    keptBytes += bytes.size();
    return false;
  });
  batch.resize(keptBytes);
  for (const std::uint64_t offset : awaiting) leaseTable_.awaitFilter(id, offset);
}

}  // namespace gantry::broker
