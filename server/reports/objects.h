#pragma once

#include <gantry/admin.h>

#include "server/reports/json.h"

/// The objects that commands print with --json, and that the console's scripts get.
namespace gantry::inline reports {

/// What `consume`, `query` and `dlq` print, and `send --jsonl` reads. A longer body than
/// `maxBodyBytes` is cut, and marked so.
JsonObject messageJson(const ReceivedMessage& message, std::size_t maxBodyBytes = SIZE_MAX);
/// Adds all of messageJson() but queue, offset and attempt.
JsonObject& addContent(const ReceivedMessage& message, JsonObject& object,
                       std::size_t maxBodyBytes = SIZE_MAX);
JsonObject deadLetterJson(const FoundMessage& found, std::size_t maxBodyBytes = SIZE_MAX);
JsonObject heldJson(const HeldMessage& held);
std::string transactionState(const HeldMessage& held);
JsonObject transactionJson(const HeldMessage& held);
JsonObject recallJson(std::string_view handle, RecallOutcome outcome);
JsonObject decisionJson(std::string_view transactionId, bool committed);

QueueOffset placeOf(const ReceivedMessage& message);

JsonObject topicJson(const TopicInfo& topic);
JsonObject queueJson(const TopicInfo::Queue& queue);

/// The counts of all of a group's topics, added up.
SubscriptionInfo totalOf(const GroupInfo& group);
JsonObject subscriptionJson(const SubscriptionInfo& subscription, bool detailed);
JsonObject groupJson(const GroupInfo& group, const std::vector<JsonObject>& subscriptions);
JsonObject groupJson(const GroupInfo& group, bool detailed);
JsonObject moveJson(const ResetPlan::Move& move, bool dryRun);
/// All of a reset but its moves.
JsonObject resetJson(const ResetPlan& plan);
JsonObject skipJson(std::string_view group, std::string_view topic, std::string_view id,
                    const QueueOffset& place);

std::string roleOf(const ReplicaInfo& replica);
std::string idOf(const ReplicaInfo& replica);
JsonObject replicaJson(const ReplicaInfo& replica);

}  // namespace gantry::inline reports
