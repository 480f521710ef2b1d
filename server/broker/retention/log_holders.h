#pragma once

#include <optional>
#include <string>

#include "server/broker/context.h"

/// Which groups keep the log's oldest segment, by messages in it that they have not finished.
namespace gantry::broker {

/// A lane with an unfinished message in the oldest segment.
struct HeldLane {
  std::uint32_t group = 0;
  std::uint32_t topic = 0;
  std::int32_t lane = wire::kRetryLane;
};

/// Whether retention may drop unfinished messages of this topic. Null is a deleted topic.
bool expiresUnfinished(const Options& options, const Topic* topic);

/// The first held lane at or after `from`, by group, topic and lane.
std::optional<HeldLane> findHeldLane(const BrokerContext& context, const HeldLane& from = {});

bool holdsLogPastAge(const BrokerContext& context, const Subscription& subscription);

/// Whether the disk can take a failed message as a retry or a dead letter, beside `pendingBytes` of
/// others. A few of the messages that keep the oldest segment past its age may use the last of the
/// disk.
bool takeRoomToMoveOut(const BrokerContext& context, store::Location message,
                       std::size_t pendingBytes);

/// For people: who keeps the oldest segment, and the ways out. Empty if no group does.
std::string describeHolders(const BrokerContext& context);

}  // namespace gantry::broker
