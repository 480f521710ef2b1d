#include "server/broker/lease/stream_member.h"

#include <fmt/core.h>

#include <numeric>

#include "server/broker/response_limits.h"

namespace gantry::broker {
namespace {

constexpr std::uint64_t kMaxCreditBytes = 64 << 20;
constexpr std::uint64_t kDeliveryBytes = 512 << 10;
/// A member that still holds this many is at work, not waiting for its confirmation.
constexpr std::uint64_t kBusyMessages = 512;

Status checkSettlements(const SettlementQueue::Settlements& all) {
  std::uint64_t messages = 0;
  for (const v1::Settlement& settlement : all) {
    if (Status valid = checkSettlement(settlement); !valid) return valid.error();
    messages += settlement.count();
  }
  if (messages > Dispatcher::kMaxLeased) {
    return invalidArgument(fmt::format("a request settles at most {} messages, not {}",
                                       Dispatcher::kMaxLeased, messages));
  }
  return {};
}

}  // namespace

StreamMember::StreamMember(const BrokerContext& context, Consumers& consumers,
                           std::shared_ptr<StreamWriter<v1::SubscribeResponse>> peer)
    : context_(context),
      consumers_(consumers),
      peer_(std::move(peer)),
      heardMs_(context.clock.steadyMs()),
      silence_(context.alarms, Timeline::kSteady, [this] { checkSilence(); }),
      departure_(context.alarms, Timeline::kSteady, [this] { leaveOnceSettled(); }) {
  timeoutMs = Consumers::kDefaultTimeoutMs;
  silence_.armNoLaterThan(heardMs_ + timeoutMs);
}

StreamMember::~StreamMember() { leave(LeaseTable::Loss::kVanished); }

void StreamMember::read(const v1::SubscribeRequest& request) {
  if (ended_ || leaving_) return;
  heardMs_ = context_.clock.steadyMs();
  conclude(handle(request));
}

void StreamMember::conclude(const Status& handled) {
  if (handled) return progressed();
  leave(LeaseTable::Loss::kReplaced);
  expelled(handled.error());
}

void StreamMember::progressed() {
  if (dispatcher_ != nullptr) dispatcher_->offer(*this);
}

void StreamMember::drained() {
  if (leaving_) return;
  leave(LeaseTable::Loss::kVanished);
  context_.journal.afterCommit([peer = peer_] { peer->close(); });
}

Status StreamMember::handle(const v1::SubscribeRequest& request) {
  if (request.has_join() != (dispatcher_ == nullptr && !seeking_)) {
    return invalidArgument("a Subscribe stream starts with `join`, and has it only once");
  }
  if (request.has_join()) return join(request.join());
  if (request.has_settle() && seeking_) {
    return Error(ErrorCode::kStaleLease,
                 "the group is new to the topic, and has no leases. Join again");
  }
  if (request.has_settle())
    return settle(*dispatcher_, request.settle().settlements(), request.settle().id());
  if (request.has_credit()) credit_ = request.credit();
  if (request.has_ping() && *announced_) {
    v1::SubscribeResponse response;
    response.set_pong(request.ping());
    peer_->write(std::move(response));
  }
  if (request.has_leave()) {
    leaving_ = true;
    leaveOnceSettled();
  }
  return {};
}

Status StreamMember::join(const v1::SubscribeRequest::Join& request) {
  if (Status room = consumers_.commons().checkRoomForMembers(); !room) return room;
  if (consumers_.mustSeek(request.membership())) return joinAfterSeek(request);
  const Result<Consumers::Admission> admission = consumers_.admit(request.membership());
  if (!admission) return admission.error();
  Dispatcher& dispatcher = *admission->dispatcher;
  if (Status valid = settle(dispatcher, request.settlements(), 0); !valid) return valid;
  name = request.membership().member();
  timeoutMs = admission->timeoutMs;
  fetches = request.fetches();
  Status joined = dispatcher.join(*this, request.membership().filter(), admission->order);
  if (!joined) return joined;
  dispatcher_ = &dispatcher;
  memory_.emplace(consumers_.commons().memberBytes).set(Commons::bytesOfMember(name));
  credit_ = request.credit();
  silence_.armNoLaterThan(heardMs_ + timeoutMs);
  joining_ = settling_ > 0;
  if (!joining_) announce();
  return {};
}

Status StreamMember::joinAfterSeek(const v1::SubscribeRequest::Join& request) {
  seeking_ = true;
  credit_ = request.credit();
  return consumers_.admitInSlices(
      request.membership(), request.SpaceUsedLong(),
      [this, kept = request, alive = std::weak_ptr(announced_)](const Status& admitted) mutable {
        if (alive.expired() || ended_) return;
        seeking_ = false;
        *kept.mutable_credit() = credit_;
        conclude(admitted ? join(kept) : admitted);
      });
}

void StreamMember::announce() {
  v1::SubscribeResponse response;
  response.mutable_joined()->set_order(dispatcher_->subscription().def.order());
  response.mutable_joined()->set_timeout_ms(timeoutMs);
  writeAfterCommit(std::move(response));
  context_.journal.afterCommit([this, alive = std::weak_ptr(announced_)] {
    if (alive.expired()) return;
    *announced_ = true;
    progressed();
  });
}

Status StreamMember::settle(Dispatcher& dispatcher, const SettlementQueue::Settlements& settlements,
                            std::uint64_t id) {
  if (Status valid = checkSettlements(settlements); !valid) return valid;
  if (settlements.empty() && id == 0) return {};
  ++settling_;
  dispatcher.settle(settlements, [this, id, alive = std::weak_ptr(announced_)](const auto& stale) {
    if (!alive.expired()) settled(stale, id);
  });
  return settleFailure_ ? Status(*settleFailure_) : Status();
}

void StreamMember::settled(const Result<SettlementQueue::Stale>& stale, std::uint64_t id) {
  --settling_;
  if (!stale) settleFailure_ = stale.error();
  if (ended_ || !stale) return;
  if (std::exchange(joining_, false)) announce();  // The join's own settlements come first.
  if (leaving_) departure_.armNow();
  if (id == 0) return;
  v1::SubscribeResponse response;
  response.mutable_settled()->set_id(id);
  response.mutable_settled()->set_stale(std::accumulate(stale->begin(), stale->end(), 0U));
  writeAfterCommit(std::move(response), holder.messages < kBusyMessages
                                            ? Journal::FlushUrgency::kNow
                                            : Journal::FlushUrgency::kSoon);
}

void StreamMember::leaveOnceSettled() {
  if (settling_ > 0 || ended_) return;
  leave(LeaseTable::Loss::kLeft);
  context_.journal.afterCommit([peer = peer_] { peer->close(); });
}

std::optional<Member::Demand> StreamMember::demand() {
  // A delivery that is read only as the transport can take it is still in the cache when sent.
  if (peer_->queuedBytes() + unsentBytes_ >= kDeliveryBytes / 2) return std::nullopt;
  const std::uint64_t bytes =
      credit_.bytes() == 0 ? kMaxCreditBytes : std::min(credit_.bytes(), kMaxCreditBytes);
  if (!*announced_ || holder.messages >= credit_.messages() || holder.bytes >= bytes) {
    return std::nullopt;
  }
  return Demand{
      .messages = std::min<std::size_t>(credit_.messages() - holder.messages, kMaxResponseMessages),
      .bytes = std::min(bytes - holder.bytes, kDeliveryBytes)};
}

void StreamMember::deliver(v1::Delivery delivery) {
  unsentBytes_ += delivery.batch().size();
  unsent_.push_back(std::move(delivery));
}

void StreamMember::delivered() {
  for (v1::Delivery& delivery : unsent_) {
    v1::SubscribeResponse response;
    *response.mutable_delivery() = std::move(delivery);
    if (dispatcher_->leaseTable().ordered()) {
      writeAfterCommit(std::move(response));
    } else {
      peer_->write(std::move(response));
    }
  }
  unsent_.clear();
  unsentBytes_ = 0;
  progressed();
}

void StreamMember::expelled(const Error& why) {
  memory_.reset();
  dispatcher_ = nullptr;
  ended_ = true;
  silence_.cancel();
  writeAfterCommit(wire::refusal<v1::SubscribeResponse>(why));
  context_.journal.afterCommit([peer = peer_] { peer->close(); });
}

void StreamMember::leave(LeaseTable::Loss loss) {
  memory_.reset();
  ended_ = true;
  silence_.cancel();
  if (Dispatcher* dispatcher = std::exchange(dispatcher_, nullptr)) {
    consumers_.leave(*dispatcher, *this, loss);
  }
}

void StreamMember::checkSilence() {
  if (leaving_) return;
  if (context_.clock.steadyMs() < heardMs_ + timeoutMs) {
    return silence_.armNoLaterThan(heardMs_ + timeoutMs);
  }
  leave(LeaseTable::Loss::kVanished);
  expelled({ErrorCode::kStaleLease,
            fmt::format("the member was silent for {} ms, so its leases have ended", timeoutMs)});
}

void StreamMember::writeAfterCommit(v1::SubscribeResponse response, Journal::FlushUrgency urgency) {
  context_.journal.afterCommit(
      [peer = peer_, response = std::move(response)]() mutable {
        peer->write(std::move(response));
      },
      urgency);
}

}  // namespace gantry::broker
