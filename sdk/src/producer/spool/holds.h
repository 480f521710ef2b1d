#pragma once

#include <algorithm>
#include <map>
#include <string>

namespace gantry::sdk {

/// Which new sends must not overtake what a spool holds, at one moment.
struct SpoolHolds {
  enum class Hold {
    kNone,
    kWait,   ///< Sends wait in memory, so that the replay can catch up with them.
    kSpool,  ///< Sends go to the spool at once.
  };

  [[nodiscard]] Hold onTopic(const std::string& topic) const {
    return std::max(everything, find(topics, topic));
  }
  [[nodiscard]] Hold onGroup(const std::string& broker) const { return find(groups, broker); }
  [[nodiscard]] bool blocksTopic(const std::string& topic) const {
    return !empty && onTopic(topic) != Hold::kNone;
  }
  [[nodiscard]] bool blocksGroup(const std::string& broker) const {
    return !empty && onGroup(broker) != Hold::kNone;
  }

  bool empty = true;
  Hold everything = Hold::kNone;       ///< What an earlier run has left is not sorted yet.
  std::map<std::string, Hold> topics;  ///< Topics with sends whose broker group is unknown.
  std::map<std::string, Hold> groups;
  /// Sends that may go to several groups have found none that answers.
  bool nowhereToGo = false;

 private:
  static Hold find(const std::map<std::string, Hold>& holds, const std::string& name) {
    const auto found = holds.find(name);
    return found == holds.end() ? Hold::kNone : found->second;
  }
};

}  // namespace gantry::sdk
