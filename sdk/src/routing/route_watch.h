#pragma once

#include <absl/functional/any_invocable.h>

#include <memory>
#include <vector>

#include "gantry/v1/route.pb.h"
#include "sdk/src/runtime/rpc.h"
#include "sdk/src/runtime/runtime.h"

namespace gantry::sdk {

/// Keeps a WatchRoutes stream open to one name server, and moves to the next when that one breaks
/// or stops answering pings. It lives on the event loop, and keeps itself alive until stop().
class RouteWatch : public std::enable_shared_from_this<RouteWatch> {
 public:
  /// `first`: the stream is new, so changes before it have been missed.
  using OnNews =
      absl::AnyInvocable<void(const v1::WatchRoutesResponse&, std::size_t server, bool first)>;

  RouteWatch(Runtime& runtime, std::vector<ChannelPtr> servers, std::size_t first, OnNews onNews)
      : runtime_(runtime),
        servers_(std::move(servers)),
        server_(first),
        onNews_(std::move(onNews)) {}

  void start() { tick(); }
  void stop();
  [[nodiscard]] bool live() const { return live_; }

 private:
  void tick();
  void open();
  void moveOn();

  Runtime& runtime_;
  const std::vector<ChannelPtr> servers_;
  std::size_t server_;
  OnNews onNews_;
  std::shared_ptr<Stream> stream_;
  bool live_ = false;
  int quietTicks_ = 0;  ///< Counted, not timed, so that a stall of this process blames no server.
  int pauseTicks_ = 0;
  Timer timer_;
};

}  // namespace gantry::sdk
