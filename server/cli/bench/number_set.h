#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>

namespace gantry::cli::bench {

/// A set whose memory grows with its runs of consecutive numbers, however long those are.
class NumberSet {
 public:
  NumberSet() = default;
  NumberSet(const NumberSet&) = delete;
  NumberSet& operator=(const NumberSet&) = delete;

  /// Returns whether `number` is new. A number that follows the previous one needs no search.
  bool insert(std::uint64_t number) {
    if (runs_.empty() || latest_->second != number) {
      next_ = runs_.upper_bound(number);
      if (next_ == runs_.begin() || std::prev(next_)->second < number) {
        runs_.emplace_hint(next_, number, number);
      }
      latest_ = std::prev(next_);
      if (number < latest_->second) return false;
    }
    ++latest_->second;
    if (next_ != runs_.end() && next_->first == latest_->second) {
      latest_->second = next_->second;
      next_ = runs_.erase(next_);
    }
    ++size_;
    return true;
  }

  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] std::size_t runs() const { return runs_.size(); }

 private:
  /// From the first number of each run to the one after its last.
  using Runs = std::map<std::uint64_t, std::uint64_t>;

  Runs runs_;
  Runs::iterator latest_;
  Runs::iterator next_;  ///< The run after `latest_`.
  std::uint64_t size_ = 0;
};

}  // namespace gantry::cli::bench
