#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>

namespace gantry::inline base {

/// Runs blocking disk work off the thread that owns the broker's state.
class Background {
 public:
  enum class Urgency {
    kCommit,  ///< Work that acknowledgements wait for. It never queues behind other work.
    kNormal,
  };

  virtual ~Background() = default;
  /// Runs and destroys `work` on another thread. Later, never within this call, runs `then` on the
  /// owner's thread.
  virtual void run(Urgency urgency, std::function<void()> work, std::function<void()> then) = 0;
  /// Whether any kNormal task has yet to finish its `then`.
  [[nodiscard]] virtual bool busy() const = 0;

  /// As run(), and `then` gets what `job` has returned.
  template <typename Job, typename Then>
  void compute(Job job, Then then) {
    auto result = std::make_shared<std::optional<std::invoke_result_t<Job>>>();
    run(
        Urgency::kNormal, [result, job = std::move(job)] { result->emplace(job()); },
        [result, then = std::move(then)]() mutable { then(std::move(**result)); });
  }
  /// Runs `then` on the owner's thread, after the requests that are waiting have had a turn.
  void yield(std::function<void()> then) {
    run(
        Urgency::kNormal, [] {}, std::move(then));
  }
};

}  // namespace gantry::inline base
