#pragma once

#include <gantry/admin.h>

#include <string>
#include <vector>

#include "gantry/v1/admin.pb.h"
#include "sdk/src/routing/router.h"

/// The calls of AdminClient, as its header describes them. Their arguments have been checked.
namespace gantry::sdk::admin {

// topic_change.cc
Result<TopicInfo> putTopic(Router& router, v1::PutMode mode, const std::string& name,
                           const TopicSettings& settings);

// topics.cc
Result<TopicInfo> describeTopic(Router& router, const std::string& name, Coverage* coverage);
Result<std::vector<TopicInfo>> listTopics(Router& router, Coverage* coverage);
Status deleteTopic(Router& router, const std::string& name);
Status forgetBroker(Router& router, const std::string& name);

// groups.cc
Result<GroupInfo> putGroup(Router& router, v1::PutMode mode, const std::string& name,
                           const GroupSettings& settings);
Result<GroupInfo> describeGroup(Router& router, const std::string& name, Coverage* coverage);
Result<std::vector<GroupInfo>> listGroups(Router& router, Coverage* coverage);
Status deleteGroup(Router& router, const std::string& name);
Result<GroupInfo> subscribeGroup(Router& router, const std::string& name, const std::string& topic,
                                 StartPosition from, GroupSettings settings);
Status unsubscribeGroup(Router& router, const std::string& name, const std::string& topic);
Result<ResetPlan> resetGroup(Router& router, const std::string& group, const std::string& topic,
                             const GroupReset& reset, bool dropRetries);
Result<QueueOffset> skipMessage(Router& router, const std::string& group, const std::string& topic,
                                const std::string& id, const std::optional<QueueOffset>& place);

// messages.cc
Status queryMessages(Router& router, const MessageQuery& query, const Visitor<FoundMessage>& visit,
                     Coverage* coverage);
Status listTimers(Router& router, const std::string& topic, const Visitor<HeldMessage>& visit,
                  Coverage* coverage);
Status listTransactions(Router& router, const std::string& topic, const Visitor<HeldMessage>& visit,
                        Coverage* coverage);

// dead_letters.cc
Result<DeadLetterCounts> resend(Router& router, const std::string& topic,
                                const std::vector<QueueOffset>& messages, const std::string& group,
                                IfResent ifResent);
Result<DeadLetterCounts> dismiss(Router& router, const std::string& group,
                                 const std::vector<QueueOffset>& letters);

// traces.cc
Status traceMessages(Router& router, const MessageQuery& query, const Visitor<MessageTrace>& visit,
                     Coverage* coverage);

// replicas.cc
Result<std::vector<ReplicaInfo>> describeCluster(Router& router, Coverage* coverage);
Result<ReplicaInfo> transferMaster(Router& router, const std::string& broker,
                                   const std::string& to);
Result<ReplicaInfo> promote(Router& router, const std::string& address, const Promotion& promotion);
Status rejoin(Router& router, const std::string& address);
Status forgetReplica(Router& router, const std::string& address);

}  // namespace gantry::sdk::admin
