#pragma once

#include <functional>
#include <string>

#include "sdk/src/producer/broker_selector.h"

namespace gantry::sdk {

/// Finds the routes of a producer's topics, and moves the sends that they hold to broker groups.
class TopicResolver {
 public:
  /// `onBehindSpool` is called when a routed topic must keep its sends behind the spool's.
  TopicResolver(SenderContext& context, BatchAccumulator& batches, BrokerSelector& brokers,
                std::function<void()> onBehindSpool)
      : context_(context),
        batches_(batches),
        brokers_(brokers),
        onBehindSpool_(std::move(onBehindSpool)) {}

  /// Runs a custom selector, if the topic's queues are known. The caller must not hold the lock.
  void selectOnThisThread(const Message& message, CustomSelection& custom);
  /// The share for a call's messages, or null if the route would refuse them.
  Series* place(TopicState& topic, const Submission& submission, Selection& selection,
                Deadline now);
  void lookUp(TopicState& topic);
  void onRoutesChanged(const std::string& name);
  /// Fails the held sends that the topic's layout does not allow.
  void failInvalidSends(TopicState& topic);
  /// Releases the held sends of each topic that the spool no longer blocks.
  void releaseUnblocked();
  /// Why a held send has found no route within `sendTimeout`.
  [[nodiscard]] Error explainTimeout(const TopicState& topic) const;

 private:
  static std::shared_ptr<const std::vector<MessageQueue>> queuesOf(TopicState& topic);
  void onLookedUp(TopicState& topic, const Status& status);
  Status adoptRoutes(TopicState& topic);
  bool startSelecting(TopicState& topic);
  void release(TopicState& topic);

  SenderContext& context_;
  BatchAccumulator& batches_;
  BrokerSelector& brokers_;
  const std::function<void()> onBehindSpool_;
};

}  // namespace gantry::sdk
