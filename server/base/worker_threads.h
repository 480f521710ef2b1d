#pragma once

#include <algorithm>
#include <array>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "server/base/background.h"

namespace gantry::inline base {

/// Two threads that only commit, a few for the broker's other disk work, and one that expands
/// compressed bodies.
class WorkerThreads final : public Background {
 public:
  /// Hands a task to the broker's thread.
  using Post = std::function<void(std::function<void()>)>;

  explicit WorkerThreads(Post post);
  ~WorkerThreads() override;

  void run(Urgency urgency, std::function<void()> work, std::function<void()> then) override;
  [[nodiscard]] bool busy() const override { return pool(Urgency::kNormal).unfinished > 0; }
  /// Runs `work` on the decompression thread. Fits the Offload type.
  void expand(std::function<void()> work, std::function<void()> then) {
    add(pools_.back(), {std::move(work), std::move(then)});
  }
  [[nodiscard]] bool idle() const {
    return std::ranges::all_of(pools_, [](const Pool& each) { return each.unfinished == 0; });
  }

 private:
  struct Task {
    std::function<void()> work;
    std::function<void()> then;
  };
  struct Pool {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<Task> tasks;
    bool stopping = false;
    std::size_t unfinished = 0;  ///< Used only by the broker's thread.
  };

  [[nodiscard]] Pool& pool(Urgency urgency) const {
    return pools_[static_cast<std::size_t>(urgency)];
  }
  static void add(Pool& chosen, Task task);
  void work(Pool& pool);

  Post post_;
  mutable std::array<Pool, 3> pools_;  ///< One for each urgency, then one for expand().
  std::vector<std::thread> threads_;
};

}  // namespace gantry::inline base
