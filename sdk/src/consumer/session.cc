#include "sdk/src/consumer/session.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "sdk/src/consumer/membership.h"
#include "sdk/src/runtime/logging.h"

namespace gantry::sdk {
namespace {

using namespace std::chrono_literals;

constexpr auto kTickInterval = 250ms;
constexpr auto kPingInterval = 1000ms;
constexpr auto kRetryStep = 100ms;
constexpr int kMostRetrySteps = 5;
constexpr auto kFinishingCheck = 10ms;
/// How long unordered work may delay the next join, so that it is not delivered twice.
constexpr auto kFinishingTime = 2s;
/// After this much silence, the router looks for another master.
constexpr auto kSuspiciousSilence = 1500ms;
/// An announced interruption that lasts longer is worth a warning.
constexpr auto kPlannedPause = 3s;
/// Even with the longest reasons, this many settlements fit a frame of gRPC's default size.
constexpr int kSettlementsPerFrame = 2048;

Error unreachableError(const Channel& replica) {
  return {ErrorCode::kUnavailable, replica.cannotConnect() + "."};
}

v1::Settlement releaseOf(const v1::Delivery& remote) {
  v1::Settlement settlement;
  settlement.set_lane(remote.lane());
  settlement.set_lease(remote.lease());
  settlement.set_offset(remote.remote().offset());
  settlement.set_count(static_cast<std::uint32_t>(remote.attempts_size()));
  settlement.set_outcome(v1::OUTCOME_RELEASE);
  return settlement;
}

}  // namespace

Session::Session(Setup setup)
    : runtime_(setup.router->runtime()),
      setup_(std::move(setup)),
      seat_(setup_.board->addSeat()),
      remote_(std::make_shared<RemoteReader>(setup_.router, membership().topic(), broker())) {}

void Session::start() {
  watch_ = setup_.router->watch([this](const std::string& topic, const Routes& /*routes*/) {
    if (topic == membership().topic()) followMaster();
  });
  tick();
  connect();
}

void Session::connectAfter(std::chrono::milliseconds delay) {
  runtime_.cancel(stepTimer_);
  stepTimer_ = runtime_.runAfter(delay, [self = shared_from_this()] { self->connect(); });
}

void Session::connect() {
  if (state_ != State::kWaiting) return;
  if (finishing() && (orderly() || runtime_.now() < finishBy_)) {
    return connectAfter(kFinishingCheck);
  }
  Router& router = *setup_.router;
  if (round_.empty()) {
    const Routes routes = router.cached(membership().topic());
    unrouted_ = routes && std::ranges::count(*routes, broker(), &Route::broker) == 0;
    if (unrouted_) return end(Error(ErrorCode::kUnavailable, "the topic has left the broker."));
    const Route group = router.group(broker()).value_or(Route());
    master_ = group.channel;
    epoch_ = group.epoch;
    for (ChannelPtr& replica : router.replicasToTry(broker(), /*silentToo=*/true)) {
      if (!orderly() || replica == master_) round_.push_back(std::move(replica));
    }
    hasChoice_ = round_.size() > 1;
  }
  if (round_.empty()) {
    return lose(Error(ErrorCode::kUnavailable, hasNoMaster(broker())));
  }
  replica_ = std::move(round_.front());
  round_.pop_front();
  if (hasChoice_ && replica_->isUnreachable()) return lose(unreachableError(*replica_));
  openStream();
}

void Session::followMaster() {
  const std::optional<Route> group = setup_.router->group(broker());
  if (parting_ || !group || !group->channel) return;
  if (group->channel == master_ && group->epoch == epoch_) return;
  master_ = group->channel;
  epoch_ = group->epoch;
  if (stream_ && replica_ == master_) return;
  if (stream_) {
    lose(Error(ErrorCode::kUnavailable, master_->address + " has become master."),
         /*announced=*/true);
  }
  round_.clear();
  connectAfter(0ms);
}

void Session::checkReplica(Deadline now) {
  const Clock::duration silence = now - lastHeard_;
  if (silence > timeout_) {
    return lose(Error(ErrorCode::kUnavailable,
                      fmt::format("the broker was silent for {}.", describe(timeout_))));
  }
  if (state_ == State::kConnecting && replica_->isUnreachable()) {
    const Error error = unreachableError(*replica_);
    if (hasChoice_) return lose(error);
    // The stream goes on waiting, and so joins the moment that the broker is back.
    setup_.router->suspect(broker());
    return noteSetback(error);
  }
  if (silence < kSuspiciousSilence) return;
  setup_.router->checkMaster(broker());
  if (state_ == State::kLive || !hasChoice_) return;
  if (std::ranges::count(setup_.router->replicasToTry(broker(), /*silentToo=*/false), replica_) ==
      0) {
    lose(Error(ErrorCode::kUnavailable, replica_->doesNotAnswer()));
  }
}

void Session::openStream() {
  state_ = State::kConnecting;
  lastHeard_ = runtime_.now();
  const auto self = shared_from_this();
  stream_ = replica_->openStream<v1::SubscribeResponse>(
      "/gantry.v1.ConsumerService/Subscribe",
      {.onOpen = [self] { self->join(); },
       .onMessage = [self](v1::SubscribeResponse& response) { self->receive(response); },
       .onClose =
           [self](const Status& status) {
             self->lose(status ? Error(ErrorCode::kUnavailable, "the broker ended the stream.")
                               : status.error());
           }});
}

void Session::join() {
  v1::SubscribeRequest request;
  v1::SubscribeRequest::Join& join = *request.mutable_join();
  *join.mutable_membership() = membership();
  *join.mutable_membership()->mutable_start() =
      setup_.startRule.at(broker(), late_, runtime_.now());
  *join.mutable_credit() = credit_;
  join.set_fetches(fetches_);
  for (const Unconfirmed& frame : unconfirmed_) {
    const auto& settlements = frame.request.settle().settlements();
    if (join.settlements_size() + settlements.size() > kSettlementsPerFrame) break;
    join.mutable_settlements()->MergeFrom(settlements);
  }
  state_ = State::kJoining;
  lastPing_ = lastHeard_ = runtime_.now();
  stream_->write(request);
  // The answer to a join does not report on its settlements, so also send them as Settle frames.
  for (const Unconfirmed& frame : unconfirmed_) stream_->write(frame.request);
}

void Session::tick() {
  if (state_ == State::kEnded) return;
  tickTimer_ = runtime_.runAfter(kTickInterval, [self = shared_from_this()] { self->tick(); });
  const Deadline now = runtime_.now();
  if (stream_) checkReplica(now);
  if (state_ == State::kEnded) return;
  if (state_ == State::kLive && !parting_ &&
      now - lastPing_ >= std::min(kPingInterval, timeout_ / 5)) {
    lastPing_ = now;
    v1::SubscribeRequest request;
    request.set_ping(static_cast<std::uint64_t>(now.time_since_epoch().count()));
    stream_->write(request);
  }
  onTick();
}

void Session::receive(v1::SubscribeResponse& response) {
  lastHeard_ = runtime_.now();
  switch (response.response_case()) {
    case v1::SubscribeResponse::kError:
      return lose(wire::fromProto(response.error()), /*announced=*/true);
    case v1::SubscribeResponse::kJoined: return receiveJoined(response.joined());
    case v1::SubscribeResponse::kDelivery: return receiveDelivery(*response.mutable_delivery());
    case v1::SubscribeResponse::kSettled: return receiveSettled(response.settled());
    case v1::SubscribeResponse::kPong: {
      const Deadline sent{Clock::duration(static_cast<Clock::rep>(response.pong()))};
      if (state_ != State::kLive || sent > lastPing_) return;
      term_->extendTo(sent + timeout_);
      // The shortest round trip is the network's latency; anything more is queueing.
      roundTrip_ = std::min(roundTrip_, lastHeard_ - sent);
      return;
    }
    case v1::SubscribeResponse::RESPONSE_NOT_SET: return;  // A newer broker's frame.
  }
}

void Session::receiveJoined(const v1::SubscribeResponse::Joined& joined) {
  if (state_ != State::kJoining) return;
  state_ = State::kLive;
  order_ = joined.order();
  timeout_ = std::chrono::milliseconds(joined.timeout_ms());
  roundTrip_ = lastHeard_ - lastPing_;
  term_ = std::make_shared<LeaseTerm>();
  term_->extendTo(lastPing_ + timeout_);
  log(LogLevel::kInfo, fmt::format("joined {} at {}", describe(membership()), replica_->address));
  round_.clear();
  setbacks_ = 0;
  warned_ = false;
  denied_ = false;
  setup_.board->noteJoined(seat_);
}

void Session::receiveDelivery(v1::Delivery& delivery) {
  if (state_ != State::kLive || parting_) return;
  if (!delivery.has_remote()) {
    auto messages =
        ReceivedBatch::parse(membership().topic(), std::move(*delivery.mutable_batch()), broker());
    return messages ? accept(delivery, std::move(*messages)) : lose(messages.error());
  }
  remote_->read(
      delivery, replica_,
      [this, self = shared_from_this(), delivery, term = term_](RemoteReader::Messages messages) {
        if (term->revoked() || parting_) return;
        if (messages) return accept(delivery, std::move(*messages));
        fetches_ = false;
        settle({releaseOf(delivery)});
        lose(Error(ErrorCode::kUnavailable, messages.error().message()));
      });
}

void Session::accept(const v1::Delivery& delivery, std::shared_ptr<const ReceivedBatch> messages) {
  onDelivery(std::make_shared<LeasedBatch>(delivery, std::move(messages), term_, order_,
                                           setup_.chainLength));
}

void Session::receiveSettled(const v1::SubscribeResponse::Settled& settled) {
  while (!unconfirmed_.empty() && unconfirmed_.front().request.settle().id() <= settled.id()) {
    Unconfirmed frame = std::move(unconfirmed_.front());
    unconfirmed_.pop_front();
    const bool stale =
        frame.stale || (frame.request.settle().id() == settled.id() && settled.stale() > 0);
    if (frame.continued) unconfirmed_.front().stale = stale;
    if (frame.done) frame.done(stale ? staleError() : Status());
  }
  if (!unconfirmed_.empty()) return;
  if (parting_ == Parting::kBreak) return end(shutDownError());
  onConfirmed();
}

void Session::setCredit(std::size_t messages, std::size_t bytes) {
  if (messages == credit_.messages() && bytes == credit_.bytes()) return;
  credit_.set_messages(static_cast<std::uint32_t>(messages));
  credit_.set_bytes(bytes);
  if (!writable() || parting_) return;
  v1::SubscribeRequest request;
  *request.mutable_credit() = credit_;
  stream_->write(request);
}

void Session::settle(std::vector<v1::Settlement> settlements, Confirmation done) {
  if (state_ == State::kEnded || parting_) {
    if (done) done(settlements.empty() ? Status() : staleError());
    return;
  }
  if (settlements.empty() && (!done || unconfirmed_.empty())) {
    if (done) done({});
    return;
  }
  auto next = settlements.begin();
  do {
    Unconfirmed& frame = unconfirmed_.emplace_back();
    v1::SubscribeRequest::Settle& settle = *frame.request.mutable_settle();
    settle.set_id(++lastSettleId_);
    for (; next != settlements.end() && settle.settlements_size() < kSettlementsPerFrame; ++next) {
      *settle.add_settlements() = std::move(*next);
    }
    frame.continued = next != settlements.end();
    if (writable()) stream_->write(frame.request);
  } while (next != settlements.end());
  unconfirmed_.back().done = std::move(done);
}

void Session::leave(Parting parting) {
  if (state_ == State::kEnded || parting_) return;
  parting_ = parting;
  if (!writable() || (parting == Parting::kBreak && unconfirmed_.empty())) {
    return end(shutDownError());
  }
  if (parting == Parting::kRelease) {
    v1::SubscribeRequest request;
    request.set_leave(true);
    stream_->write(request);
  }
  stepTimer_ = runtime_.runAt(setup_.router->requestDeadline(),
                              [self = shared_from_this()] { self->end(shutDownError()); });
}

void Session::lose(const Error& error, bool announced) {
  if (state_ == State::kEnded) return;
  if (parting_) return end(shutDownError());
  if (isDenial(error) && setup_.board->running()) return awaitRights(error);
  // One of several broker groups may have yet to get the topic, and a lookup brings it there.
  const Routes routes = setup_.router->cached(membership().topic());
  const bool awaitsTopic = error.code() == ErrorCode::kTopicNotFound && state_ != State::kLive &&
                           routes && routes->size() > 1;
  // A slave may lack what the master has.
  if (isRefusal(error) && !awaitsTopic &&
      (replica_ == master_ || error.code() == ErrorCode::kInvalidFilter || isDenial(error))) {
    // Before the first join, start() returns the error, so it is logged only as info.
    log(term_ || late_ ? LogLevel::kError : LogLevel::kInfo,
        fmt::format("{} was refused: {}", describe(membership()), error.message()));
    setup_.board->noteRefused(membership().topic(), error);
    return end(error);
  }

  const bool stale = error.code() == ErrorCode::kStaleLease;
  if (state_ == State::kLive) planned_ = announced;
  closeStream(State::kWaiting);
  // The broker has ended these leases itself, perhaps to have the messages consumed again.
  if (stale) {
    finishBy_ = Deadline::min();
    failUnconfirmed(staleError());
  } else {
    setup_.router->suspect(broker());
  }
  late_ = true;
  if (!round_.empty()) return connectAfter(0ms);
  noteSetback(error);
  if (awaitsTopic || !setup_.router->hasNameServer()) refreshRoute();
  connectAfter(kRetryStep * setbacks_);
  setbacks_ = std::min(setbacks_ + 1, kMostRetrySteps);
}

void Session::awaitRights(const Error& denial) {
  closeStream(State::kWaiting);
  round_.clear();
  late_ = true;
  if (!std::exchange(denied_, true)) logDenial(membership(), denial);
  setup_.board->noteUnreachable(seat_, denial);
  connectAfter(kPauseAfterDenial);
}

void Session::noteSetback(const Error& error) {
  late_ = true;
  const bool warns = !warned_ && (!planned_ || runtime_.now() - lostAt_ > kPlannedPause);
  const LogLevel level = warns                      ? LogLevel::kWarning
                         : warned_ || setbacks_ > 0 ? LogLevel::kDebug
                                                    : LogLevel::kInfo;
  log(level, fmt::format("{} is reconnecting: {}", describe(membership()), error.message()));
  warned_ = warned_ || warns;
  setup_.board->noteUnreachable(seat_, error);
}

/// Looks the topic up again. No name server reports a lone broker that comes back under another
/// name or with other replicas.
void Session::refreshRoute() {
  Router& router = *setup_.router;
  if (std::exchange(refreshing_, true)) return;
  router.forget(membership().topic());
  router.lookupAsync(
      {membership().topic()}, router.requestDeadline(),
      [self = shared_from_this()](const Result<Routes>& /*routes*/) { self->refreshing_ = false; });
}

void Session::closeStream(State next) {
  if (stream_) std::exchange(stream_, nullptr)->cancel();
  if (std::exchange(state_, next) != State::kLive) return;
  term_->revoke();
  lostAt_ = runtime_.now();
  finishBy_ = lostAt_ + kFinishingTime;
  setup_.board->noteLost(seat_);
  onLost();
}

void Session::end(const Error& reason) {
  if (state_ == State::kEnded) return;
  const auto self = shared_from_this();  // The timers may hold the last references.
  runtime_.cancel(tickTimer_);
  runtime_.cancel(stepTimer_);
  watch_.reset();
  closeStream(State::kEnded);
  failUnconfirmed(Error(reason.code(), reason.message(), Error::Effect::kUnknown));
  setup_.board->noteEnded(seat_);
}

void Session::failUnconfirmed(const Error& error) {
  for (Unconfirmed& frame : std::exchange(unconfirmed_, {})) {
    if (frame.done) frame.done(error);
  }
}

Error Session::staleError() const {
  return {ErrorCode::kStaleLease,
          fmt::format("some messages had gone back to {} and will be delivered again.",
                      describe(membership()))};
}

}  // namespace gantry::sdk
