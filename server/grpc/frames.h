#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

namespace gantry::rpc {

/// A streamed answer.
template <typename Response>
struct Frames {
  /// Fills in the next frame, and returns whether another follows. It is called as the client
  /// makes room, so only one frame exists at a time.
  std::function<bool(Response&)> next;
  std::size_t bytes = 0;  ///< How much `next` holds.
  /// Returns slow work that another thread must do before the next frame, or null.
  std::function<std::function<void()>()> prepare;
};

/// `source` has the members next() and prepare().
template <typename Response, typename Source>
Frames<Response> framesOf(Source source, std::size_t bytes) {
  const auto shared = std::make_shared<Source>(std::move(source));
  return {.next = std::bind_front(&Source::next, shared),
          .bytes = bytes,
          .prepare = std::bind_front(&Source::prepare, shared)};
}

}  // namespace gantry::rpc
