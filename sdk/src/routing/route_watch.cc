#include "sdk/src/routing/route_watch.h"

#include <utility>

namespace gantry::sdk {
namespace {

constexpr auto kWatchTick = std::chrono::milliseconds(250);
constexpr int kTicksBeforePing = 4;
constexpr int kTicksOfPatience = 10;

}  // namespace

void RouteWatch::stop() {
  runtime_.cancel(timer_);
  moveOn();
}

void RouteWatch::tick() {
  timer_ = runtime_.runAfter(kWatchTick, [self = shared_from_this()] { self->tick(); });
  if (stream_ && (++quietTicks_ > kTicksOfPatience || servers_[server_]->isUnreachable())) moveOn();
  if (pauseTicks_ > 0) {
    --pauseTicks_;
    return;
  }
  if (!stream_) return open();
  if (quietTicks_ != kTicksBeforePing) return;
  v1::WatchRoutesRequest request;
  request.set_ping(1);
  stream_->write(request);
}

void RouteWatch::open() {
  quietTicks_ = 0;
  const auto self = shared_from_this();
  stream_ = servers_[server_]->openStream<v1::WatchRoutesResponse>(
      "/gantry.v1.RouteService/WatchRoutes",
      {.onMessage =
           [this, self](v1::WatchRoutesResponse& news) {
             quietTicks_ = 0;
             onNews_(news, server_, !std::exchange(live_, true));
           },
       .onClose =
           [self](const Status& status) {
             if (!status && isDenial(status.error())) {
               self->pauseTicks_ = kPauseAfterDenial / kWatchTick;
             }
             self->moveOn();
           }});
  stream_->write(v1::WatchRoutesRequest());
}

void RouteWatch::moveOn() {
  if (stream_) std::exchange(stream_, nullptr)->cancel();
  live_ = false;
  server_ = (server_ + 1) % servers_.size();
}

}  // namespace gantry::sdk
