#pragma once

#include <gantry/result.h>

#include <future>
#include <memory>

#include "server/base/event_loop.h"

namespace gantry::inline base {

/// Runs `question` on the loop, for another thread, and waits for its Result or Status. `question`
/// may still run after the wait has timed out, so it must own all that it captures.
template <typename Question, typename Answer = std::invoke_result_t<Question>>
Answer askLoop(EventLoop& loop, Question question) {
  constexpr std::chrono::seconds kPatience{5};
  const Error stopping(ErrorCode::kUnavailable, "the server is stopping");
  auto promise = std::make_shared<std::promise<Answer>>();
  std::future<Answer> answer = promise->get_future();
  loop.post([&loop, stopping, promise = std::move(promise), question = std::move(question)] {
    promise->set_value(loop.stopping ? Answer(stopping) : question());
  });
  if (answer.wait_for(kPatience) != std::future_status::ready) {
    return Error(ErrorCode::kDeadlineExceeded, "the server's thread has not answered for 5 s");
  }
  try {
    return answer.get();
  } catch (const std::future_error&) {  // A closed loop drops its tasks.
    return stopping;
  }
}

}  // namespace gantry::inline base
