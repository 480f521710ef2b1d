#pragma once

#include <gantry/producer.h>

#include <filesystem>

#include "test/simulation/simulated_runtime.h"

namespace gantry::simulation {

/// An application of the real SDK: a producer with a spool, one without, and two orderly push
/// consumers of `group`. Each is shut down and made anew now and then.
class SdkApplication {
 public:
  SdkApplication(World& world, GroupRules group);
  ~SdkApplication();

  /// Sends no more. The spool is still replayed.
  void stopSending() { sending_ = false; }
  /// Whether every send has its outcome, and the spool is empty.
  [[nodiscard]] bool sentAll() const { return producers_ == 0; }
  /// Returns once every thread of the SDK has ended.
  void shutDown();

 private:
  // These run on threads of the runtime.
  void produce(int number, bool spools);
  void send(DefaultMQProducer& producer, int number);
  void consume();
  void pauseUpTo(std::int64_t limitMs);

  void noteOutcome(MessageId id, const Result<SendResult>& result);
  void connect(ClientOptions& options);

  World& world_;
  const GroupRules group_;
  std::filesystem::path spool_;
  SimulatedRuntime runtime_{world_};
  int producers_ = 2;
  bool sending_ = true;
  bool consuming_ = true;
};

}  // namespace gantry::simulation
