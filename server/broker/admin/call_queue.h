#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <utility>

#include "server/broker/context.h"

namespace gantry::broker {

/// Serves a few calls at a time, and the others in the order of their arrival. Each call has bounds
/// on its memory and its share of the threads, and this queue makes them bounds for all calls
/// together.
class CallQueue {
 public:
  static constexpr std::size_t kServedAtOnce = 4;

  explicit CallQueue(const BrokerContext& context) : context_(context) {}

  /// Calls `serve`, now or later, with a reply that it must use, unless the broker is interrupted.
  template <typename Response, typename Serve>
  void add(Reply<Response> reply, Serve serve) {
    waiting_.emplace_back([this, reply = std::move(reply), serve = std::move(serve)] {
      serve(Reply<Response>([this, reply](Response response) {
        release();
        reply(std::move(response));
      }));
    });
    if (serving_ == kServedAtOnce) return;
    ++serving_;
    serveNext();
  }

 private:
  void serveNext() {
    if (waiting_.empty()) {
      --serving_;
      return;
    }
    const std::function<void()> serve = std::move(waiting_.front());
    waiting_.pop_front();
    serve();
  }

  void release() {
    if (waiting_.empty()) return serveNext();
    // Other requests get their turn first.
    context_.background.yield([this] { serveNext(); });
  }

  const BrokerContext& context_;
  std::size_t serving_ = 0;
  std::deque<std::function<void()>> waiting_;
};

}  // namespace gantry::broker
