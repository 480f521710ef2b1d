#include "server/broker/lease/polling_member.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/core.h>

#include <algorithm>

#include "server/broker/response_limits.h"

namespace gantry::broker {
namespace {
constexpr std::int64_t kMaxBoundLeaseMs = 3 * 3'600'000L;
constexpr std::int64_t kSearchGraceMs = 500;
constexpr std::size_t kMaxWaitingCalls = 1024;
/// The memory of a call and of a response, each with the longest request id.
constexpr std::size_t kBytesPerCall = 768;
constexpr std::size_t kBytesPerResponse = 384;
}  // namespace

std::string formatReceipt(std::int32_t lane, std::uint64_t offset, std::uint64_t lease) {
  return fmt::format("{}.{}.{}", lane, offset, lease);
}

bool parseReceipt(std::string_view receipt, v1::Settlement& settlement) {
  const std::vector<absl::string_view> fields =
      absl::StrSplit(absl::string_view(receipt.data(), receipt.size()), absl::MaxSplits('.', 2));
  std::int32_t lane = 0;
  std::uint64_t offset = 0;
  std::uint64_t lease = 0;
  if (fields.size() != 3 || !absl::SimpleAtoi(fields[0], &lane) ||
      !absl::SimpleAtoi(fields[1], &offset) || !absl::SimpleAtoi(fields[2], &lease)) {
    return false;
  }
  settlement.set_lane(lane);
  settlement.set_offset(offset);
  settlement.set_lease(lease);
  settlement.set_count(1);
  return true;
}

PollingMember::PollingMember(Commons& commons, Dispatcher& dispatcher, Drop drop)
    : commons_(commons),
      context_(commons.context),
      dispatcher_(dispatcher),
      drop_(std::move(drop)),
      memory_(commons.memberBytes),
      alarm_(context_.alarms, Timeline::kSteady, [this] { checkTime(); }) {}

void PollingMember::heard() {
  heardMs_ = context_.clock.steadyMs();
  alarm_.armNoLaterThan(heardMs_ + timeoutMs);
}

void PollingMember::receive(const v1::ReceiveRequest& request, CallerGone gone,
                            Reply<v1::ReceiveResponse> reply) {
  heard();
  if (!request.request_id().empty()) releaseLostResponse(request.request_id());
  if (const Status room = checkRoomForCall(); !room) {
    return context_.answer(std::move(reply), room.error());
  }
  const std::uint32_t max = request.max_messages();
  calls_.push_back({.maxMessages = max == 0 ? kDefaultResponseMessages : max,
                    .invisibleMs = request.invisible_ms(),
                    .onePerKey = request.one_per_key(),
                    .deadlineMs = heardMs_ + request.wait_ms(),
                    .requestId = request.request_id(),
                    .gone = std::move(gone),
                    .reply = std::move(reply)});
  countMemory();
  dispatcher_.offer(*this);
  alarm_.armNoLaterThan(calls_.back().deadlineMs);
}

Status PollingMember::checkRoomForCall() {
  if (calls_.size() < kMaxWaitingCalls && commons_.checkRoomForMembers()) return {};
  forgetSettledResponses();
  answer([](const Call& call) { return call.gone(); });
  if (calls_.size() >= kMaxWaitingCalls) {
    return Error(ErrorCode::kResourceExhausted,
                 fmt::format("a member has at most {} Receive calls waiting", kMaxWaitingCalls));
  }
  return calls_.empty() && responses_.empty() ? Status() : commons_.checkRoomForMembers();
}

void PollingMember::countMemory() {
  memory_.set(Commons::bytesOfMember(name) + calls_.size() * kBytesPerCall +
              responses_.size() * kBytesPerResponse);
}

void PollingMember::releaseLostResponse(const std::string& requestId) {
  answer([&](const Call& call) { return call.requestId == requestId; });
  const auto lost = responses_.extract(requestId);
  if (!lost) return;
  dispatcher_.amend([&](LeaseTable& table) {
    for (const std::uint64_t lease : lost.mapped()) {
      if (holder.grants.contains(lease)) table.endLease(holder, lease, LeaseTable::Loss::kLeft);
    }
  });
}

void PollingMember::noteResponse(const std::string& requestId, std::uint64_t lease) {
  if (responses_.size() > 2 * holder.grants.size()) forgetSettledResponses();
  responses_[requestId].push_back(lease);
}

void PollingMember::forgetSettledResponses() {
  const auto held = [this](std::uint64_t each) { return holder.grants.contains(each); };
  absl::erase_if(responses_,
                 [&](const auto& entry) { return std::ranges::none_of(entry.second, held); });
  responses_.rehash(0);
}

std::optional<Member::Demand> PollingMember::demand() {
  for (Call& call : calls_) {
    const std::size_t taken = call.response.messages_size();
    if (taken == call.maxMessages || call.bytes >= kResponseBytes || call.gone()) continue;
    filling_ = &call;
    const bool bound = call.invisibleMs == 0;
    return Demand{.messages = call.maxMessages - taken,
                  .bytes = kResponseBytes - call.bytes,
                  .mayOverflow = taken == 0,
                  .bound = bound,
                  .untilMs = context_.clock.afterMs(bound ? kMaxBoundLeaseMs : call.invisibleMs),
                  .onePerKey = call.onePerKey};
  }
  return std::nullopt;
}

void PollingMember::deliver(v1::Delivery delivery) {
  Call& call = *filling_;
  call.bytes += delivery.batch().size();
  if (call.invisibleMs == 0 && !call.requestId.empty())
    noteResponse(call.requestId, delivery.lease());
  auto batch = parseChecked<v1::StoredBatch>(delivery.batch());
  for (int i = 0; i < batch.messages_size(); ++i) {
    v1::LeasedMessage& leased = *call.response.add_messages();
    leased.set_attempt(delivery.attempts(i));
    leased.set_receipt(
        formatReceipt(delivery.lane(), batch.messages(i).offset(), delivery.lease()));
    *leased.mutable_stored() = std::move(*batch.mutable_messages(i));
  }
}

void PollingMember::delivered() {
  answer([](const Call& call) { return !call.response.messages().empty(); });
  if (!calls_.empty()) dispatcher_.offer(*this);
}

void PollingMember::answer(const std::function<bool(const Call&)>& ready) {
  for (auto call = calls_.begin(); call != calls_.end();) {
    if (!ready(*call)) {
      ++call;
      continue;
    }
    if (!call->gone()) heard();
    // A receipt has to survive a restart, so its lease is committed first.
    context_.answer(std::move(call->reply), std::move(call->response));
    call = calls_.erase(call);
  }
  countMemory();
}

void PollingMember::endCalls() {
  answer([](const Call&) { return true; });
}

void PollingMember::expelled(const Error& why) {
  for (Call& call : calls_) context_.answer(std::move(call.reply), why);
  const Drop drop = drop_;
  drop(std::nullopt);
}

void PollingMember::checkTime() {
  const std::int64_t nowMs = context_.clock.steadyMs();
  // Even a call that does not wait gets what is there, though it may have to come from the disk.
  const bool searching = dispatcher_.searching();
  answer([&](const Call& call) {
    return call.gone() || call.deadlineMs + (searching ? kSearchGraceMs : 0) <= nowMs;
  });
  if (calls_.empty() && heardMs_ + timeoutMs <= nowMs) {
    const Drop drop = drop_;
    return drop(LeaseTable::Loss::kVanished);
  }
  alarm_.armNoLaterThan((calls_.empty() ? heardMs_ : nowMs) + timeoutMs);
  for (const Call& call : calls_) alarm_.armNoLaterThan(std::max(call.deadlineMs, nowMs + 1));
}

}  // namespace gantry::broker
