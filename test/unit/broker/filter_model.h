#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace gantry::testing {

/// What a group is owed while its members and their filters change, as docs/filters.md has it. A
/// tag is one letter, and a filter is the letters that it matches.
class FilterModel {
 public:
  static constexpr std::int64_t kRememberedMs = 600'000;

  explicit FilterModel(bool ordered) : ordered_(ordered) {}

  void publish(const std::string& id, const std::string& key, char tag) {
    Item& item = open_.emplace_back(Item{.id = id, .key = key, .tag = tag});
    for (const auto& [letters, filter] : filters_) {
      if (letters.find(tag) != std::string::npos) item.owedTo.insert(letters);
    }
    noteLapses();
  }
  void join(const std::string& letters) {
    if (filters_.empty() && letters != "ABCD") openingMs_ = kRememberedMs;
    for (Item& item : open_) {
      const bool matches = letters.find(item.tag) != std::string::npos;
      if (openingMs_ > 0 && matches && !item.removed) item.owedTo.insert(letters);
    }
    const auto known = filters_.find(letters);
    if (ordered_ && (known == filters_.end() || known->second.absentMs >= kRememberedMs)) {
      mayGather_ = true;
      gathers_ |= openingMs_ > 0;
    }
    Filter& filter = filters_[letters];
    filter = {.members = filter.members + 1};
  }
  void leave(const std::string& letters) { --filters_.at(letters).members; }
  void passTime(std::int64_t ms) {
    if (!attended()) return;
    openingMs_ -= ms;
    gathers_ &= openingMs_ > 0;
    for (auto& [letters, filter] : filters_) {
      if (filter.members > 0) continue;
      filter.absentMs += ms;
      filter.absentSinceRestartMs += ms;
    }
    noteLapses();
  }
  /// Whether keys may be held back for a filter that the group has yet to hear of.
  [[nodiscard]] bool mayGather() const { return mayGather_; }
  /// A gathering's time has passed by the steady clock.
  void outlastGathering() {
    if (!attended()) return;
    gathers_ = mayGather_ = false;
    noteLapses();
  }
  /// A crash may make the broker remember a filter for longer, and never for less.
  void restart() {
    for (auto& [letters, filter] : filters_) filter.absentSinceRestartMs = 0;
    mayGather_ = ordered_;
  }
  /// Retention may have removed a message that was passed over, and no other.
  void keepOnly(const std::set<std::string>& stored) {
    for (Item& item : open_) {
      item.removed = item.lapsed && !stored.contains(item.id);
      if (item.removed) item.owedTo.clear();
    }
  }

  [[nodiscard]] bool unfinished(const std::string& id) const {
    return std::ranges::count(open_, id, &Item::id) > 0;
  }
  /// Returns the earlier message that it has overtaken against the rules, or "".
  std::string ack(const std::string& id) {
    const auto item = std::ranges::find(open_, id, &Item::id);
    const auto earlier = std::find_if(open_.begin(), item, [&](const Item& other) {
      return ordered_ && other.key == item->key && !other.lapsed;
    });
    std::string overtaken = earlier == item ? "" : earlier->id;
    open_.erase(item);
    return overtaken;
  }
  /// How many must count as unfinished.
  [[nodiscard]] std::size_t waiting() const {
    return std::ranges::count(open_, false, &Item::lapsed);
  }
  /// What the live members must still get. It is nothing once they have acknowledged all they get.
  [[nodiscard]] std::vector<std::string> due() const {
    std::vector<std::string> ids;
    std::set<std::string> heldBack;
    for (const Item& item : open_) {
      const bool live = matched(item, [](const Filter& filter) { return filter.members > 0; });
      const auto isLive = [&](const std::string& each) { return filters_.at(each).members > 0; };
      const bool owed = !item.lapsed || std::ranges::any_of(item.owedTo, isLive);
      if (live && owed && !heldBack.contains(item.key)) ids.push_back(item.id);
      const auto mayBeRemembered = [](const Filter& filter) {
        return filter.absentSinceRestartMs < kRememberedMs;
      };
      if (ordered_ && !live && (mayGather_ || matched(item, mayBeRemembered))) {
        heldBack.insert(item.key);
      }
    }
    return ids;
  }

 private:
  struct Filter {
    int members = 0;
    std::int64_t absentMs = 0;
    std::int64_t absentSinceRestartMs = 0;
  };
  struct Item {
    std::string id;
    std::string key;
    char tag = 0;
    /// The filters that matched it and that the group had had when it was sent, or got in its
    /// opening.
    std::set<std::string> owedTo;
    /// At some time no remembered filter matched it, so the group may have passed over it.
    bool lapsed = false;
    bool removed = false;
  };

  template <typename Which>
  [[nodiscard]] bool matched(const Item& item, const Which& which) const {
    return std::ranges::any_of(filters_, [&](const auto& each) {
      return each.first.find(item.tag) != std::string::npos && which(each.second);
    });
  }
  [[nodiscard]] bool attended() const {
    return std::ranges::any_of(filters_, [](const auto& each) { return each.second.members > 0; });
  }
  void noteLapses() {
    if (filters_.empty() || gathers_) return;
    for (Item& item : open_) {
      item.lapsed |=
          !matched(item, [](const Filter& each) { return each.absentMs < kRememberedMs; });
    }
  }

  bool ordered_;
  bool gathers_ = false;  ///< Nothing may be passed over.
  bool mayGather_ = false;
  std::int64_t openingMs_ = 0;  ///< The time with members that is left of the opening.
  std::map<std::string, Filter> filters_;
  std::vector<Item> open_;
};

}  // namespace gantry::testing
