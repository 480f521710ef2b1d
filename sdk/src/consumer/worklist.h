#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gantry::sdk {

struct Failure {
  std::string reason;
  std::optional<std::chrono::milliseconds> retryDelay;
  bool deadLetter = false;
};

/// Decides which of one delivery's messages may run next, and records what became of each.
///
/// The messages form chains. Whoever claims a chain runs it from its head and must give each of
/// its messages a fate. The broker never has one key unsettled in two deliveries, so order needs
/// no state beyond this. Any number of threads may claim and run chains, without a lock, while one
/// thread collects.
class Worklist {
 public:
  using Index = std::uint32_t;
  static constexpr Index kEnd = UINT32_MAX;

  enum class Fate : std::uint8_t {
    kOpen,
    kConsumed,
    kFailed,
    kReleased,
    kDropped,  ///< The broker takes it back along with an earlier message of its key.
    kCollected,
  };
  struct Outcome {
    Index index = 0;
    Fate fate = Fate::kOpen;
    const Failure* failure = nullptr;  ///< For kFailed. Lives as long as the list.
  };

  /// Chains of `chainLength` neighbours, in which each message's fate is its own.
  Worklist(std::size_t size, std::size_t chainLength);
  /// A chain for each key, in which nothing runs past a failure.
  explicit Worklist(std::span<const std::string_view> keys);

  [[nodiscard]] bool ordered() const { return ordered_; }
  [[nodiscard]] std::size_t size() const { return next_.size(); }

  /// The head of the oldest chain that nobody has claimed, or kEnd.
  Index claim();
  [[nodiscard]] std::size_t unclaimedChains() const;
  /// Unclaimed messages that wait for nothing but a worker.
  [[nodiscard]] std::size_t startable() const;
  [[nodiscard]] Index after(Index index) const { return next_[index]; }
  [[nodiscard]] bool isOpen(Index index) const { return fates_[index].load() == Fate::kOpen; }

  /// consume() and fail() return the message to run next, or kEnd.
  Index consume(Index index);
  Index fail(Index index, std::shared_ptr<const Failure> failure);
  /// Gives `index` and the rest of its chain back untried.
  void release(Index index);
  void releaseUnclaimed();

  // Only the collecting thread may call the methods below.

  /// Replaces `outcomes` with what the broker has yet to be told, by rising index. A message never
  /// appears before an earlier one of its chain.
  void collect(std::vector<Outcome>& outcomes);
  [[nodiscard]] bool finished() const { return firstUncollected_ == size(); }
  /// Uncollected messages that cannot start until another of their key has finished.
  [[nodiscard]] std::size_t waitingInChains() const { return waitingInChains_; }

 private:
  void record(Index index, Fate fate);
  void recordRest(Index index, Fate fate);

  const bool ordered_;
  std::vector<Index> heads_;
  std::vector<Index> next_;
  std::vector<std::atomic<Fate>> fates_;
  std::vector<std::shared_ptr<const Failure>> failures_;  ///< Published by the store to `fates_`.
  std::atomic<std::size_t> claimed_ = 0;
  std::atomic<bool> touched_ = false;  ///< Spares collect() the deliveries that only wait.
  std::size_t firstUncollected_ = 0;
  std::size_t waitingInChains_ = 0;
};

}  // namespace gantry::sdk
