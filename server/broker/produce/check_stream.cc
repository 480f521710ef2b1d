#include "server/broker/produce/check_stream.h"

#include "server/broker/produce/admission.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {
constexpr std::int64_t kCheckerSilenceMs = 10'000;
}  // namespace

CheckStream::CheckStream(const BrokerContext& context, Transactions& transactions,
                         std::shared_ptr<StreamWriter<v1::ChecksResponse>> peer, Actor actor)
    : context_(context),
      transactions_(transactions),
      peer_(std::move(peer)),
      actor_(std::move(actor)),
      silence_(context.alarms, Timeline::kSteady, [this] {
        end({ErrorCode::kUnavailable, "the producer was silent for 10 s. Register again"});
      }) {
  silence_.armNoLaterThan(context_.clock.steadyMs() + kCheckerSilenceMs);
}

void CheckStream::read(const v1::ChecksRequest& request) {
  if (ended_) return;
  if (request.has_leave()) return end({ErrorCode::kCancelled, "the producer has left"});
  silence_.cancel();
  silence_.armNoLaterThan(context_.clock.steadyMs() + kCheckerSilenceMs);
  v1::ChecksResponse response;
  if (request.has_register_() == (enlistment_ != nullptr)) {
    return end(invalidArgument("a Checks stream starts with `register`, and has it only once"));
  }
  if (request.has_register_()) {
    if (Status enlisted = enlist(request.register_()); !enlisted) return end(enlisted.error());
    response.set_registered(true);
  } else {
    response.set_pong(request.ping());
  }
  peer_->write(std::move(response));
}

Status CheckStream::enlist(const v1::ChecksRequest::Register& request) {
  if (Status valid = wire::checkGroupName(request.producer_group()); !valid) return valid;
  if (request.producer().empty()) return invalidArgument("`register` needs the producer's name");
  if (Status valid = checkProducerName(request.producer()); !valid) return valid;
  const auto ask = [peer = peer_](v1::Check check) {
    v1::ChecksResponse response;
    *response.mutable_check() = std::move(check);
    peer->write(std::move(response));
  };
  Result<Enlistment> enlisted =
      transactions_.enlist({.group = request.producer_group(),
                            .producer = request.producer(),
                            .ready = [peer = peer_] { return !peer->backlogged(); },
                            .ask = ask,
                            .actor = actor_});
  if (!enlisted) return enlisted.error();
  enlistment_ = std::move(*enlisted);
  return {};
}

void CheckStream::end(const Error& error) {
  ended_ = true;
  enlistment_.reset();
  silence_.cancel();
  peer_->write(wire::refusal<v1::ChecksResponse>(error));
  peer_->close();
}

}  // namespace gantry::broker
