#pragma once

#include <deque>
#include <optional>

#include "gantry/v1/replication.pb.h"
#include "server/broker/journal/replicated_log.h"

namespace gantry::ha {

/// What a slave must do to its log to make it a prefix of its master's.
struct Alignment {
  std::optional<broker::LogCut> cut;
  /// The cut takes records that clients have been told, or may have been told, are stored.
  bool losesCommitted = false;
};

/// Where a log with these epochs parts from the master's, unless they share no epoch. Within one
/// epoch, one is a prefix of the other.
std::optional<store::LogOffset> findFork(const std::deque<v1::Epoch>& epochs, store::LogOffset end,
                                         const v1::FollowResponse::Welcome& master);

Alignment align(const broker::ReplicatedLog& slave, const v1::FollowResponse::Welcome& master);

}  // namespace gantry::ha
