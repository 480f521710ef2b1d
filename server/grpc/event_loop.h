#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/completion_queue.h>

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "server/base/offload.h"

namespace gantry::rpc {

class Census;
class Door;
class ProxiedClients;
class TransportMemory;

/// What a gRPC operation completes: each tag on the loop's queue is one of these.
class Completion {
 public:
  virtual ~Completion() = default;
  virtual void complete(bool ok) = 0;
};

/// Completes by calling a method of its owner.
template <typename Owner>
class MethodCompletion final : public Completion {
 public:
  MethodCompletion(Owner& owner, void (Owner::*method)(bool)) : owner_(owner), method_(method) {}
  void complete(bool ok) override { (owner_.*method_)(ok); }
  [[nodiscard]] void* tag() { return static_cast<Completion*>(this); }

 private:
  Owner& owner_;
  void (Owner::*method_)(bool);
};

/// A client's call that a change of the broker's role ends.
class Interruptible {
 public:
  virtual ~Interruptible() = default;
  /// Ends it with an unknown outcome, after what has been answered, and lets go of its handler.
  virtual void interrupt() = 0;
};

/// Runs every completion on the thread that owns the broker. That thread polls gRPC itself, so a
/// request reaches it without a hop, unless there are cores to spare for pollers.
class EventLoop final : private Completion {
 public:
  explicit EventLoop(std::unique_ptr<grpc::ServerCompletionQueue> queue)
      : queue_(std::move(queue)) {}

  [[nodiscard]] grpc::ServerCompletionQueue* queue() const { return queue_.get(); }
  /// From now on other threads receive, decrypt and parse. Call it before all else.
  void startPollers(unsigned count);
  /// How many calls of one method should await a client, to keep the pollers at work.
  [[nodiscard]] std::size_t acceptsAtOnce() const { return 1 + 8 * pollers_.size(); }
  /// Runs `task` on the loop. For any thread; it does nothing once the loop is closed.
  void post(std::function<void()> task);
  /// Handles the next event, if one comes within `timeoutMs`. Returns whether one did.
  bool runOnce(std::int64_t timeoutMs);
  /// The current event has begun an operation that is likely to complete at once. runOnce() then
  /// handles one more, which spares its caller a round of its own work.
  void expectEvent() { expecting_ = true; }
  /// Handles what is left. The server must have shut down, and no call may start an operation.
  void close();

  /// Calls and streams that gRPC has not finished with, those waiting for a client included.
  std::size_t openCalls = 0;
  std::list<Interruptible*> interruptible;
  Door* door = nullptr;  ///< Every call passes it.
  const ProxiedClients* proxiedClients = nullptr;
  Census* census = nullptr;
  TransportMemory* transportMemory = nullptr;
  Offload offload;  ///< Null in a name server.
  /// No more calls are taken.
  bool stopping = false;

 private:
  struct Event {
    Completion* completion;
    bool ok;
  };

  void complete(bool ok) override;
  void poll();
  bool handleNext(std::int64_t timeoutMs);

  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::mutex mutex_;
  std::vector<std::function<void()>> posted_;
  grpc::Alarm wakeUp_;
  bool closed_ = false;
  bool expecting_ = false;

  std::vector<std::thread> pollers_;
  std::size_t polling_ = 0;  ///< How many have yet to see the queue's end.
  std::deque<Event> inbox_;
  std::condition_variable arrived_;
};

}  // namespace gantry::rpc
