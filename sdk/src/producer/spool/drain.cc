#include "sdk/src/producer/spool/drain.h"

#include <algorithm>
#include <utility>

#include "sdk/src/producer/batch.h"
#include "sdk/src/producer/selection.h"

namespace gantry::sdk {
namespace {

/// A round costs one save of the head, which holds all of it.
constexpr std::uint64_t kRoundBytes = 1 << 20;
/// Past this many broken ordering keys, a rejection breaks all keys of its topic.
constexpr std::size_t kMaxBrokenOrders = 16384;
/// The cut-off of a break that the application has yet to hear of, so that all sends precede it.
constexpr std::uint64_t kUntold = UINT64_MAX;

Error unreadable() {
  return {ErrorCode::kCorruption, "the spool holds a record that this version cannot read."};
}

/// The hashes of an item's message group and selector, which are never 0.
std::vector<std::uint64_t> ordersOf(const SpooledBatch::Item& item) {
  std::vector<std::uint64_t> orders;
  if (item.affinity.kind == Affinity::Kind::kMessageGroup) orders.push_back(item.affinity.hash | 1);
  if (item.selector != Selection::Kind::kNone) orders.push_back((item.selectorValue << 2) | 2);
  return orders;
}

bool isBehind(const std::map<Unfinished::Order, std::uint64_t>& cutOffs, const std::string& topic,
              const SpooledBatch::Item& item) {
  if (item.withdrawn) return false;
  if (item.behindGap || cutOffs.empty()) return item.behindGap;
  std::vector<std::uint64_t> orders = ordersOf(item);
  if (!orders.empty()) orders.push_back(0);
  return std::ranges::any_of(orders, [&](std::uint64_t order) {
    const auto broken = cutOffs.find({topic, order});
    return broken != cutOffs.end() && item.position < broken->second;
  });
}

}  // namespace

Status Drain::resume(const SpoolFiles::Head& head) {
  position_ = head.position;
  roundBytes = head.unfinished.size();
  const bool parsed = head.format == 1 ? parseSpooledBatches(head.unfinished, round.batches)
                                       : parseUnfinished(head.unfinished, round);
  return parsed ? Status() : unreadable();
}

bool Drain::idle() const {
  return roundBytes == 0 && !unsaved && !mustSave && position_ == setup.files.end();
}

std::uint64_t Drain::takeFinishedBytes() {
  const bool finished = round.batches.empty() && round.moves.empty() && !behind();
  return finished ? std::exchange(roundBytes, 0) : 0;
}

void Drain::mendOrders() {
  unsaved |= !round.cutOffs.empty();
  round.cutOffs.clear();
}

Status Drain::save() {
  if (!unsaved && !mustSave) return {};
  Status saved = setup.files.save({position_, encodeUnfinished(round), SpoolFiles::kFormat});
  if (saved) unsaved = mustSave = false;
  return saved;
}

Status Drain::catchUp() {
  if (mustSave) return save();
  std::vector<Rejection> rejections;
  for (const SpooledBatch& batch : round.rejected) {
    for (const SpooledBatch::Item& item : batch.items) {
      if (batch.rejection) rejections.push_back({&batch.topic, &item, *batch.rejection});
    }
  }
  const Result<std::uint64_t> told = setup.reject(rejections);
  if (!told) return told.error();
  for (auto& [order, cutOff] : round.cutOffs) {
    if (cutOff == kUntold) cutOff = *told;
  }
  round.rejected.clear();
  mustSave = true;
  return {};
}

Status Drain::beginRound() {
  if (position_ == setup.files.end()) return save();
  std::uint64_t taken = 0;
  Status status;
  while (taken < kRoundBytes && position_ + taken < setup.files.end()) {
    const Result<std::string> frame = setup.files.read(position_ + taken);
    const std::size_t before = round.batches.size();
    if (!frame || !parseSpooledBatches(*frame, round.batches)) {
      round.batches.resize(before);
      status = frame ? unreadable() : frame.error();
      break;
    }
    for (std::size_t i = before; setup.intake && i < round.batches.size(); ++i) {
      for (SpooledBatch::Item& item : round.batches[i].items) item.position = position_ + taken;
    }
    taken += SpoolFiles::kFrameHeaderBytes + frame->size();
  }
  if (taken == 0) return status;
  if (!round.cutOffs.empty()) sift({}, round.cutOffs);
  position_ += taken;
  roundBytes += taken;
  unsaved = true;
  return {};
}

Result<Routes> Drain::lookUp(const SpooledBatch& batch) {
  const Runtime& runtime = setup.router.runtime();
  Result<Routes> routes = setup.router.lookup(
      {.topic = batch.topic,
       .create = true,
       .createWithPriorities = viewOf(batch.items[0].encoded).priority.has_value()},
      runtime.deadlineAfter(setup.timeout));
  if (routes) missingUntil_.erase(batch.topic);
  if (routes || routes.error().code() != ErrorCode::kTopicNotFound) return routes;
  const Deadline graceEnd = runtime.deadlineAfter(setup.missingTopicGrace);
  const Deadline until = missingUntil_.try_emplace(batch.topic, graceEnd).first->second;
  if (runtime.now() >= until) return routes;
  return Error(ErrorCode::kUnavailable, routes.error().message());
}

void Drain::reject(const std::map<const SpooledBatch::Item*, Error>& causes) {
  if (!causes.empty()) sift(causes, {});
}

void Drain::rejectTopic(const Error& cause) {
  std::map<const SpooledBatch::Item*, Error> causes;
  for (const SpooledBatch& batch : round.batches) {
    if (batch.ticket || batch.topic != round.batches.front().topic) continue;
    for (const SpooledBatch::Item& item : batch.items) causes.emplace(&item, cause);
  }
  reject(causes);
}

void Drain::sift(const std::map<const SpooledBatch::Item*, Error>& causes, CutOffs broken) {
  const auto& refused = round.batches.front().ticket;
  const std::uint64_t voided = refused && !causes.empty() ? refused->sequence.producer_id() : 0;
  Findings found{.broken = std::move(broken)};
  for (SpooledBatch& batch : round.batches) {
    const bool mayBeStored = batch.ticket && batch.ticket->sequence.producer_id() != voided;
    siftBatch(batch, mayBeStored, causes, found);
  }
  for (const auto& [order, cutOff] : found.broken) round.cutOffs[order] = cutOff;
  for (SpooledBatch::Item* item : found.deferred) item->behindGap = true;
}

void Drain::siftBatch(SpooledBatch& batch, bool mayBeStored,
                      const std::map<const SpooledBatch::Item*, Error>& causes, Findings& found) {
  const Error following(ErrorCode::kOutOfSequence,
                        "an earlier message with the same message group or queue was rejected.");
  const auto follows = [&](const SpooledBatch::Item& item) {
    return isBehind(found.broken, batch.topic, item);
  };
  const bool whole = batch.atomic && std::ranges::any_of(batch.items, follows);
  for (SpooledBatch::Item& item : batch.items) {
    const auto cause = causes.find(&item);
    const bool blamed = cause != causes.end();
    if (item.withdrawn || !(blamed || whole || follows(item))) continue;
    if (!blamed && (mayBeStored || !found.deferred.empty())) {
      if (follows(item)) found.deferred.push_back(&item);
      continue;
    }
    const bool breaks = blamed || !follows(item);
    round.rejected.push_back(
        {.topic = batch.topic, .items = {item}, .rejection = blamed ? cause->second : following});
    item.withdrawn = mustSave = true;
    if (!breaks) continue;
    for (const std::uint64_t order : ordersOf(item)) {
      const bool room = found.broken.size() + round.cutOffs.size() < kMaxBrokenOrders;
      found.broken[{batch.topic, room ? order : 0}] = kUntold;
    }
  }
}

Result<Tie> tieOf(std::span<const SpooledBatch::Item> unit, const TopicLayout& layout) {
  Selection selection{.kind = unit[0].selector, .value = unit[0].selectorValue};
  if (!selection) {
    const Result<std::optional<std::uint32_t>> group = layout.groupOf(unit);
    if (!group) return group.error();
    return Tie{*group};
  }
  const Result<std::uint32_t> group = resolve(selection, layout);
  if (!group) return group.error();
  return Tie{*group, selection.queue};
}

}  // namespace gantry::sdk
