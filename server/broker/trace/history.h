#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "gantry/v1/trace.pb.h"
#include "server/broker/context.h"

namespace gantry::broker {

/// An entry that a hold, a retry or a dead letter has added.
struct Copy {
  KeyIndex::Hit hit;
  record::TraceIndexEntry traced;
};

/// What the log has under one message id, beside the messages in its own topic's queues.
struct History {
  std::vector<Copy> copies;  ///< In log order.
  std::vector<v1::ClientEvent> events;
  bool truncated = false;
};

/// One subscription's milestones, in log order.
using Milestones = std::vector<std::pair<store::LogOffset, record::Milestone>>;

struct TopicHistory {
  std::map<std::uint32_t, Milestones> milestones;  ///< By group.
  bool truncated = false;
};

struct Histories {
  struct Wanted {
    std::string id;
    std::uint32_t topic = 0;
    store::LogOffset from{};  ///< Nothing before this is about the message.
  };

  std::vector<History> messages;
  std::map<std::uint32_t, TopicHistory> topics;
};

/// Gathers the histories of the first so many of `wanted`, and at least of one, in the background.
/// They are up to date with the state at the moment when `then` runs.
void gatherHistories(const BrokerContext& context, std::vector<Histories::Wanted> wanted,
                     std::function<void(Result<Histories>)> then);

}  // namespace gantry::broker
