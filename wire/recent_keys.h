#pragma once

#include <cstddef>
#include <list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace gantry::wire {

/// An LRU map of bounded size, for keys that untrusted clients choose.
template <typename Value>
class RecentKeys {
 public:
  explicit RecentKeys(std::size_t capacity) : capacity_(capacity) {}
  RecentKeys(const RecentKeys&) = delete;
  RecentKeys& operator=(const RecentKeys&) = delete;

  /// Returns null if `key` is absent. A hit counts as a use.
  Value* find(std::string_view key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.end(), entries_, found->second);
    return &found->second->second;
  }

  void put(std::string_view key, Value value) {
    if (Value* const known = find(key)) {
      *known = std::move(value);
      return;
    }
    if (entries_.size() == capacity_) {
      index_.erase(entries_.front().first);
      entries_.pop_front();
    }
    const auto added = entries_.emplace(entries_.end(), key, std::move(value));
    index_.emplace(added->first, added);
  }

 private:
  using Entries = std::list<std::pair<std::string, Value>>;

  std::size_t capacity_;
  Entries entries_;  ///< Least recently used first.
  std::unordered_map<std::string_view, typename Entries::iterator> index_;
};

}  // namespace gantry::wire
