#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <deque>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <type_traits>
#include <vector>

#include "server/broker/broker.h"
#include "test/support/store/faulty_file_system.h"
#include "test/support/store/memory_view_disk.h"

namespace gantry::testing {

using broker::Broker;
using Milliseconds = std::chrono::milliseconds;

/// One delivery of one message.
struct Got {
  std::string id;
  std::uint32_t attempt = 0;
  std::string receipt;        ///< From Receive.
  v1::Settlement settlement;  ///< From a stream.
  v1::StoredMessage stored;
};

std::vector<std::string> idsOf(const std::vector<Got>& messages);
v1::Message message(const std::string& id, const std::string& messageGroup = "");
v1::SendRequest sendRequest(const std::vector<v1::Message>& messages);
v1::Membership membership(const std::string& group, const std::string& member = "m",
                          v1::Order order = v1::ORDER_NONE);

/// The real broker in one thread, on a simulated disk and clock. A seed decides how its background
/// work interleaves and what a power cut keeps. Unless a request says otherwise, the topic is "t".
class SimulatedBroker : private Clock, private Background {
 public:
  /// A member's Subscribe stream. Destroying it breaks the stream.
  class Stream;

  explicit SimulatedBroker(std::uint64_t seed = 1);
  ~SimulatedBroker() override;

  Status start();
  /// These end the broker. Streams must have been destroyed.
  void kill();
  void cutPower();
  Status stop();
  void deleteViews();

  /// Runs until nothing is left to do without time passing.
  void settle();
  void advance(Milliseconds calendar);
  void advanceSteady(Milliseconds steady);
  /// Moves the calendar, and leaves what falls due undone.
  void skip(Milliseconds calendar) { calendar_ += calendar; }
  /// Sets the calendar this far ahead of the true time, or right with 0. After the first call it
  /// is checked against a boot clock, which advance() and skip() move too. Call that before
  /// start().
  void setClockError(Milliseconds error, bool settles = true);
  /// Polls, and takes one step of background work. Returns false once the broker rests.
  bool step();
  using Clock::nowMs;
  [[nodiscard]] Broker& broker() { return *broker_; }

  /// Returns nothing if the broker failed before it answered.
  template <typename Request, typename Response, typename... IfActor>
  std::optional<Response> tryCall(void (Broker::*method)(const Request&, Reply<Response>,
                                                         const IfActor&...),
                                  const std::type_identity_t<Request>& request,
                                  const Actor& actor = {}) {
    const auto response = std::make_shared<std::optional<Response>>();
    (*broker_.*method)(
        request, [response](Response given) { *response = std::move(given); }, IfActor(actor)...);
    settle();
    return *response;
  }
  template <typename Request, typename Response, typename... IfActor>
  Response call(void (Broker::*method)(const Request&, Reply<Response>, const IfActor&...),
                const std::type_identity_t<Request>& request, const Actor& actor = {}) {
    return tryCall(method, request, actor).value();
  }

  // These expect success.
  void createTopic(std::uint32_t queues, const std::string& name = "t");
  void createGroup(const std::string& name, const v1::GroupSettings& settings);
  v1::SendResponse send(const std::vector<v1::Message>& messages);
  /// All that is deliverable now.
  std::vector<Got> receive(const v1::Membership& membership, Milliseconds invisible);
  std::vector<v1::StoredMessage> stored(const std::string& topic = "t");
  std::vector<std::string> storedIds(const std::string& topic = "t");
  v1::Subscription subscription(const std::string& group);

  v1::Code settle(const std::string& group, const Got& got, v1::Outcome outcome);
  v1::Code decide(const v1::Receipt& half, v1::Decision decision);
  v1::RecallResponse recall(const v1::Receipt& delayed);

  broker::Options options;
  /// Names a replica that keeps the log at its format level, from the next start() on.
  std::string oldReplica;
  /// While it is 0, each start() is on a boot of its own.
  std::uint64_t boot = 0;
  int backgroundColdReads = 0;  ///< Of FaultyFileSystem::coldReads().
  FaultyFileSystem files;
  MemoryViewDisk views{files};

 private:
  struct Task {
    Urgency urgency;
    std::function<void()> work;
    std::function<void()> then;
  };

  [[nodiscard]] std::chrono::microseconds calendar() const override { return calendar_; }
  [[nodiscard]] std::int64_t steadyMs() const override { return steady_.count(); }
  [[nodiscard]] std::optional<std::chrono::microseconds> sinceBoot() const override {
    if (!clockError_) return std::nullopt;
    return calendar_ - *clockError_;
  }
  [[nodiscard]] std::uint64_t bootId() const override { return boot; }
  void run(Urgency urgency, std::function<void()> work, std::function<void()> then) override;
  [[nodiscard]] bool busy() const override { return !tasks_.empty(); }
  void stepTask();

  std::mt19937_64 random_;
  Milliseconds calendar_{1'800'000'000'000};
  Milliseconds steady_{1};
  std::optional<Milliseconds> clockError_;
  std::deque<Task> tasks_;
  std::unique_ptr<Broker> broker_;
};

class SimulatedBroker::Stream {
 public:
  Stream(SimulatedBroker& broker, const v1::Membership& membership, std::uint32_t credit,
         const std::vector<Got>& unconfirmedAcks = {});
  ~Stream();

  /// What has been delivered since the last call.
  std::vector<Got> take();
  /// Returns whether the broker accepted it.
  bool settle(const Got& got, v1::Outcome outcome);
  /// The same for all of these, in one request.
  bool acknowledge(const std::vector<Got>& all);
  void setCredit(std::uint32_t messages);
  void leave();
  /// Why the broker ended the stream, if it has.
  [[nodiscard]] v1::Code error() const;

 private:
  struct Inbox;

  void write(const v1::SubscribeRequest& request);

  SimulatedBroker& broker_;
  std::shared_ptr<Inbox> inbox_;
  std::unique_ptr<StreamHandler<v1::SubscribeRequest>> handler_;
};

}  // namespace gantry::testing
