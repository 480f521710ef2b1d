#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <string_view>

#include "server/broker/context.h"
#include "server/broker/offsets/start_seek.h"

namespace gantry::broker {

/// Defines topics, groups and subscriptions. Its records hold no messages, so it may be called
/// while a RecordBuilder is open.
class Catalog {
 public:
  explicit Catalog(const BrokerContext& context) : context_(context) {}

  [[nodiscard]] Result<const Topic*> findTopic(std::string_view name) const;
  [[nodiscard]] Result<const Group*> findGroup(std::string_view name) const;
  /// As findTopic() and findGroup(), but useTopic() and useGroup() create what is missing if the
  /// options allow that.
  Result<const Topic*> useTopic(std::string_view name, bool withPriorities = false);
  /// The settings with which useTopic() would create a topic that is missing, or why it would not.
  [[nodiscard]] Result<v1::TopicSettings> planTopic(std::string_view name,
                                                    bool withPriorities = false) const;
  Result<const Group*> useGroup(std::string_view name, bool orderly);
  /// The group that keeps one broadcast member's progress.
  const Group& useBroadcast(const Group& parent, const v1::Broadcast& broadcast);

  Result<const Topic*> putTopic(const v1::PutTopicRequest& request);
  Result<const Group*> putGroup(const v1::PutGroupRequest& request);
  /// A topic that is `inUse` is not created again by use for a day, or its consumers would do that.
  void deleteTopic(const Topic& topic, bool inUse);
  /// Deletes the group's retries and its broadcast members too.
  void deleteGroup(const Group& group);

  /// Fails if joining would need more than may be created. `broadcast` is empty, or a member's
  /// name.
  [[nodiscard]] Status checkJoin(const std::string& group, const std::string& broadcast,
                                 std::string_view topic) const;
  /// Follows checkJoin(). Subscribes at `start`, unless the group has consumed the topic before.
  const Subscription& subscribe(const Group& group, const Topic& topic, const StartSeek& start,
                                bool byOffset = false);
  /// The group's retry topic. Gives the subscription a queue there, if it has none yet.
  const Topic& retryTopic(const Subscription& subscription);
  /// A queue of the subscription's retry topic for which no retry waits: its own, or else an idle
  /// one.
  Result<std::uint32_t> quietRetryQueue(const Subscription& subscription);
  const Topic& deadLetterTopic(const Group& group);

  void define(const record::Topic& def);
  void define(const record::Subscription& def);

 private:
  [[nodiscard]] v1::Placement placementOf(const Topic& topic) const;
  [[nodiscard]] v1::TopicSettings completed(const v1::TopicSettings& given) const;
  [[nodiscard]] Status checkAutoCreation(std::string_view group) const;
  const Topic& createTopic(std::string_view name, const v1::TopicSettings& settings);
  /// The group's topic of retries or dead letters, which is created if it is missing.
  const Topic& groupTopic(std::string_view prefix, const Group& group);
  Result<const Topic*> updateTopic(const Topic& topic, const v1::TopicSettings& settings);
  /// A retry queue that no subscription has and for which no retry waits. It is added if there is
  /// none.
  std::uint32_t idleRetryQueue(const Group& group, const Topic& retries);
  const Group& define(record::Group def);

  const BrokerContext& context_;
};

Status checkQueue(const Topic& topic, std::uint32_t queue);
Status checkQueue(std::string_view topic, std::size_t queues, std::uint32_t queue);

}  // namespace gantry::broker
