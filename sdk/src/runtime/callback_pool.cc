#include <fmt/format.h>
#include <pthread.h>
#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <fstream>
#include <list>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "sdk/src/runtime/event_loop.h"
#include "wire/cores.h"

namespace gantry::sdk {
namespace {

using namespace std::chrono_literals;

/// How long a task waits before the pool looks for blocked threads.
constexpr auto kPatience = 5ms;
/// After this long without any task starting, busy threads count as blocked too.
constexpr auto kStall = 100ms;
constexpr auto kIdleLife = 2s;
/// Bounds the time that one look takes from the event loop.
constexpr std::size_t kMaxInspected = 32;

/// Tells a thread that sleeps from one that merely waits for a core, which more threads would not
/// help. Timing cannot tell them apart on a loaded machine.
bool isRunnable(pid_t thread) {
  std::string stat;
  std::getline(std::ifstream(fmt::format("/proc/self/task/{}/stat", thread)), stat);
  return stat.find(") R ") != std::string::npos;
}

class CallbackPool {
 public:
  static CallbackPool& instance() {
    static auto* const pool = new CallbackPool;
    return *pool;
  }

  void post(Task task) {
    std::unique_lock lock(mutex_);
    if (!idle_.empty()) {
      // Wake the worker that was busy last, so that surplus workers stay idle and exit.
      const std::shared_ptr<Worker> worker = std::move(idle_.back());
      idle_.pop_back();
      worker->handed = std::move(task);
      lock.unlock();
      return worker->wake.notify_one();
    }
    waiting_.push_back({std::move(task), Clock::now()});
    if (threads_.size() < cores_) addThread();
    watch();
  }

 private:
  struct Worker {
    std::condition_variable wake;
    Task handed;
  };
  struct Waiting {
    Task task;
    Deadline since;
  };
  using ThreadEntry = std::list<pid_t>::iterator;

  CallbackPool() { watchForFork(); }

  void addThread() {
    const auto entry = threads_.insert(threads_.begin(), 0);
    try {
      std::thread([this, entry] { work(entry); }).detach();
    } catch (const std::system_error&) {
      threads_.erase(entry);  // Out of threads: the tasks wait, and the next look tries again.
    }
  }

  void work(ThreadEntry entry) {
    pthread_setname_np(pthread_self(), "gantry-callback");
    const auto self = std::make_shared<Worker>();
    std::unique_lock lock(mutex_);
    *entry = gettid();
    while (Task task = nextTask(self, lock)) {
      threads_.splice(threads_.begin(), threads_, entry);
      lastStart_ = Clock::now();
      lock.unlock();
      std::exchange(task, nullptr)();
      lock.lock();
    }
    threads_.erase(entry);
  }

  /// Empty once the thread has been idle for long enough to leave.
  Task nextTask(const std::shared_ptr<Worker>& self, std::unique_lock<std::mutex>& lock) {
    if (!waiting_.empty()) {
      Task task = std::move(waiting_.front().task);
      waiting_.pop_front();
      return task;
    }
    idle_.push_back(self);
    if (!self->wake.wait_for(lock, kIdleLife, [&] { return self->handed != nullptr; })) {
      std::erase(idle_, self);
    }
    return std::exchange(self->handed, nullptr);
  }

  void watch() {
    if (waiting_.empty() || std::exchange(watching_, true)) return;
    EventLoop::instance().runAt(Clock::now() + kPatience, [this] { growIfBlocked(); });
  }

  void growIfBlocked() {
    std::unique_lock lock(mutex_);
    const Deadline now = Clock::now();
    if (!waiting_.empty() && now - waiting_.front().since >= kPatience) {
      const std::size_t inspected = std::min(threads_.size(), kMaxInspected);
      const std::vector<pid_t> recent(threads_.begin(),
                                      std::next(threads_.begin(), std::ptrdiff_t(inspected)));
      lock.unlock();
      const std::size_t runnable = std::ranges::count_if(
          recent, [](pid_t thread) { return thread == 0 || isRunnable(thread); });
      lock.lock();
      std::size_t wanted = runnable < cores_ ? inspected - runnable : 0;
      if (wanted == 0 && now - lastStart_ >= kStall) {
        wanted = 1;
        lastStart_ = now;
      }
      for (wanted = std::min(wanted, waiting_.size()); wanted > 0; --wanted) addThread();
    }
    watching_ = false;
    watch();
  }

  const std::size_t cores_ = std::max(2U, wire::usableCores());
  std::mutex mutex_;
  std::deque<Waiting> waiting_;
  std::vector<std::shared_ptr<Worker>> idle_;
  /// Kernel ids, 0 while starting. The thread that began a task last comes first.
  std::list<pid_t> threads_;
  Deadline lastStart_;
  bool watching_ = false;
};

}  // namespace

void runInPool(Task task) { CallbackPool::instance().post(std::move(task)); }

}  // namespace gantry::sdk
