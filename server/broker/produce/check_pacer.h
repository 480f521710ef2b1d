#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace gantry::broker {

/// Paces the checks of one producer by its answers, and says which of its silences mean "unknown".
/// A check is named by its transaction's hold id. The caller supplies the time.
///
/// A check is outstanding until it is answered, or lapses after one interval. Only a window of them
/// may be outstanding, which quick answers widen and a slow checker narrows.
///
/// A producer that is silent when unsure may also be silent because a check waits in its queue, or
/// because it has no checker. So its silence counts only once it has proven to take part in
/// transactions, and then only if it answers a later check, or had nothing else to work on.
class CheckPacer {
 public:
  static constexpr std::size_t kFirstWindow = 32;
  static constexpr std::size_t kWidestWindow = 1024;
  /// No check is added to outstanding ones of this size.
  static constexpr std::size_t kWindowBytes = 16 << 20;

  struct Answer {
    bool outstanding = false;  ///< Whether the answered check was outstanding.
    /// Earlier checks, which the producer has passed over. They count as "unknown".
    std::vector<std::uint64_t> unknown;
  };

  CheckPacer(bool silentWhenUnsure, std::int64_t intervalMs);

  /// The producer has sent a half message or decided one.
  void prove() { proven_ = true; }
  [[nodiscard]] bool proven() const { return proven_; }

  /// `repeated` is false for a transaction's first check.
  [[nodiscard]] bool hasRoom(bool repeated) const;
  void ask(std::uint64_t hold, std::size_t bytes, std::int64_t nowMs);
  /// Whether a check of the transaction may still be answered.
  [[nodiscard]] bool wasAsked(std::uint64_t hold) const {
    return outstanding_.serialsByHold.contains(hold) || lapsed_.serialsByHold.contains(hold);
  }
  /// Notes anything that this producer says about the transaction, whether it was asked or not.
  Answer answer(std::uint64_t hold, std::int64_t nowMs);
  /// No answer is needed any more.
  void withdraw(std::uint64_t hold);
  /// Frees the places of the checks that are an interval old. Returns the one that counts as
  /// "unknown", if any does.
  std::optional<std::uint64_t> lapse(std::int64_t nowMs);
  /// kNever if nothing is outstanding.
  [[nodiscard]] std::int64_t nextLapseMs() const;

  template <typename Predicate>
  [[nodiscard]] bool awaitsAny(const Predicate& ofHold) const {
    return std::ranges::any_of(outstanding_.bySerial,
                               [&](const auto& entry) { return ofHold(entry.second.hold); });
  }

 private:
  struct Check {
    std::uint64_t serial = 0;
    std::uint64_t hold = 0;
    std::size_t bytes = 0;
    std::int64_t askedMs = 0;
    std::uint64_t answersBefore = 0;
    bool alone = false;  ///< Nothing else was outstanding when it was asked.
    bool whileProbing = false;
  };

  /// A set of checks, in the order of asking. Of two checks of one transaction, it keeps the
  /// earlier.
  struct Checks {
    void add(const Check& check);
    std::optional<Check> take(std::uint64_t hold);
    Check takeOldest() { return *take(oldest().hold); }
    [[nodiscard]] const Check& oldest() const { return bySerial.begin()->second; }
    [[nodiscard]] bool empty() const { return bySerial.empty(); }
    [[nodiscard]] std::size_t size() const { return bySerial.size(); }

    absl::btree_map<std::uint64_t, Check> bySerial;
    absl::flat_hash_map<std::uint64_t, std::uint64_t> serialsByHold;
    std::size_t bytes = 0;
  };

  /// Returns whether the check counts as "unknown".
  bool lapse(const Check& check);

  bool silentWhenUnsure_;
  std::int64_t intervalMs_;
  bool proven_;
  /// Several checks have met total silence, which says nothing of any one of them. So the next
  /// repeated check goes alone.
  bool probing_ = false;
  std::size_t window_ = kFirstWindow;
  std::uint64_t asked_ = 0;
  std::uint64_t answers_ = 0;
  Checks outstanding_;
  Checks lapsed_;  ///< The latest lapsed checks, which may still wait in the producer's queue.
};

}  // namespace gantry::broker
