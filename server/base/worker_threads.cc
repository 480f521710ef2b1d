#include "server/base/worker_threads.h"

#include <pthread.h>

#include "wire/cores.h"

namespace gantry::inline base {

WorkerThreads::WorkerThreads(Post post) : post_(std::move(post)) {
  const auto start = [this](Pool& served, const char* name) {
    threads_.emplace_back([this, &served] { work(served); });
    pthread_setname_np(threads_.back().native_handle(), name);
  };
  // Two commit threads, so that one can write while the other syncs.
  for (int i = 0; i < 2; ++i) start(pool(Urgency::kCommit), "gantry-commit");
  // A checkpoint, a retention scan and a segment's preparation must leave a thread for cold reads.
  for (unsigned i = 0; i < std::clamp(wire::usableCores(), 4U, 16U); ++i) {
    start(pool(Urgency::kNormal), "gantry-disk");
  }
  start(pools_.back(), "gantry-expand");
}

WorkerThreads::~WorkerThreads() {
  for (Pool& pool : pools_) {
    const std::scoped_lock lock(pool.mutex);
    pool.stopping = true;
    pool.changed.notify_all();
  }
  for (std::thread& thread : threads_) thread.join();
}

void WorkerThreads::run(Urgency urgency, std::function<void()> work, std::function<void()> then) {
  add(pool(urgency), {std::move(work), std::move(then)});
}

void WorkerThreads::add(Pool& chosen, Task task) {
  ++chosen.unfinished;
  {
    const std::scoped_lock lock(chosen.mutex);
    chosen.tasks.push_back(std::move(task));
  }
  chosen.changed.notify_one();
}

void WorkerThreads::work(Pool& pool) {
  for (;;) {
    std::unique_lock lock(pool.mutex);
    pool.changed.wait(lock, [&] { return pool.stopping || !pool.tasks.empty(); });
    if (pool.tasks.empty()) return;
    Task task = std::move(pool.tasks.front());
    pool.tasks.pop_front();
    lock.unlock();
    std::exchange(task.work, nullptr)();
    post_([&pool, then = std::move(task.then)] {
      then();
      --pool.unfinished;
    });
  }
}

}  // namespace gantry::inline base
