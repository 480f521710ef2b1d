#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/completion_queue.h>

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "server/access/access_control.h"
#include "server/base/event_loop.h"

namespace gantry::rpc {

class PeerCredentials;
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

/// Runs every completion on the thread that owns the broker. That thread polls gRPC itself, so a
/// request reaches it without a hop, unless there are cores to spare for pollers.
class GrpcLoop final : public EventLoop, private Completion {
 public:
  /// What every call on the loop works with. All of it must outlive the loop.
  struct Services {
    access::AccessControl& access;
    PeerCredentials& peers;
    TransportMemory& transportMemory;
  };

  GrpcLoop(std::unique_ptr<grpc::ServerCompletionQueue> queue, Services services)
      : queue_(std::move(queue)), services_(services) {}

  [[nodiscard]] access::AccessControl& access() const { return services_.access; }
  [[nodiscard]] PeerCredentials& peers() const { return services_.peers; }
  [[nodiscard]] TransportMemory& transportMemory() const { return services_.transportMemory; }
  [[nodiscard]] grpc::ServerCompletionQueue* queue() const { return queue_.get(); }
  /// From now on other threads receive, decrypt and parse. Call it before all else.
  void startPollers(unsigned count);
  /// How many calls of one method should await a client, to keep the pollers at work.
  [[nodiscard]] std::size_t acceptsAtOnce() const { return 1 + 8 * pollers_.size(); }
  void post(std::function<void()> task) override;
  bool runOnce(std::int64_t timeoutMs) override;
  /// The current event has begun an operation that is likely to complete at once. runOnce() then
  /// handles one more, which spares its caller a round of its own work.
  void expectEvent() { expecting_ = true; }
  /// Handles what is left. The server must have shut down, and no call may start an operation.
  void close();

  /// Calls and streams that gRPC has not finished with, those waiting for a client included.
  std::size_t openCalls = 0;

 private:
  struct Event {
    Completion* completion;
    bool ok;
  };

  void complete(bool ok) override;
  void poll();
  bool handleNext(std::int64_t timeoutMs);

  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  Services services_;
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
