#pragma once

#include <gantry/message.h>
#include <gantry/result.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sdk/src/producer/affinity.h"
#include "sdk/src/routing/route.h"

namespace gantry::sdk {

/// Where a topic's keys and selectors lead, whichever of its broker groups are up. A group is named
/// by its place in the routes.
class TopicLayout {
 public:
  struct Slot {
    std::uint32_t group = 0;
    std::uint32_t queue = 0;
    std::uint32_t index = 0;  ///< In the list that selectors see.
  };

  /// Fails if no route has queues.
  static Result<TopicLayout> make(std::vector<Route> routes);

  [[nodiscard]] const std::vector<Route>& routes() const { return routes_; }
  [[nodiscard]] std::uint32_t queueCount() const { return slots_.size(); }
  /// The list that selectors see. The groups take turns in it, so `hash % size` stays in its group
  /// when queues are added. Groups that were added later come last.
  [[nodiscard]] std::vector<MessageQueue> queues(const std::string& topic) const;
  [[nodiscard]] Result<Slot> slotAt(std::uint64_t index) const;
  [[nodiscard]] Slot slotOfHash(std::uint64_t hash) const;
  [[nodiscard]] std::uint32_t groupOfKey(std::uint64_t hash) const;

  /// The group to which the keys of messages that stay together tie them, if any. Each of
  /// `messages` has an `affinity`.
  template <typename Messages>
  [[nodiscard]] Result<std::optional<std::uint32_t>> groupOf(const Messages& messages) const {
    std::optional<std::uint32_t> group;
    for (const auto& message : messages) {
      if (!message.affinity.keyed()) continue;
      const std::uint32_t own = groupOfKey(message.affinity.hash);
      if (group.value_or(own) != own) return splitBatch(*group, own);
      group = own;
    }
    return group;
  }

  /// Checks the group's size limits. `batchBytes` is the size of an atomic batch, or else 0.
  [[nodiscard]] Status checkLimits(std::uint32_t group, std::size_t bodyBytes,
                                   std::size_t batchBytes) const;

 private:
  TopicLayout() = default;
  void list(bool added);
  [[nodiscard]] Error splitBatch(std::uint32_t one, std::uint32_t other) const;

  std::vector<Route> routes_;
  std::vector<std::uint32_t> initialGroups_;
  std::vector<Slot> slots_;
  std::vector<std::vector<std::uint32_t>> indexes_;  ///< By group and queue.
};

/// Whether a broker's refusal calls for a new route. One broker group may lack a topic that the
/// others have, so only a lookup can tell that it is gone.
inline bool contradictsRoute(ErrorCode code) {
  return code == ErrorCode::kStaleRoute || code == ErrorCode::kTopicNotFound;
}

/// Fails unless a selector's choice is one of `queues`.
Status checkChoice(std::uint64_t index, std::size_t queues);

}  // namespace gantry::sdk
