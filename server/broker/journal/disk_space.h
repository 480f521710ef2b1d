#pragma once

#include <gantry/result.h>

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "server/broker/environment.h"
#include "server/broker/options.h"
#include "server/broker/state/state.h"
#include "server/store/commit_log.h"
#include "server/store/reserve.h"

namespace gantry::broker {

/// What wants to write, in the order in which a filling disk stops it. What frees space, such as an
/// acknowledgement, a reset, a deletion or a trim, makes no claim.
enum class Claim {
  kSend,
  kCopy,      ///< A failed delivery that becomes a retry or a dead letter.
  kMove,      ///< A timer or retry that falls due, a repeated check, a new broadcast member.
  kDecision,  ///< A commit, the first check that asks for one, an operator's skip.
  kLease,     ///< A lease, its extension, a join.
  kCarry,     ///< What retention must append again in order to drop a segment.
  kFollow,    ///< A slave's copy of its master's records, which a trim may follow.
};

/// How many more bytes a replica's log can take.
struct Room {
  std::uint64_t free = 0;
  std::uint64_t withReserve = 0;

  [[nodiscard]] Room after(std::uint64_t bytes) const;
};

/// Decides who may use what is left of the disk, and tells the operator when that changes.
class DiskSpace {
 public:
  DiskSpace(const Options& options, Environment environment, const State& state);

  /// The file system for the log's files, which draws on the reserve.
  [[nodiscard]] store::Reserve& reserve() { return reserve_; }
  /// The size of a whole reserve.
  [[nodiscard]] std::uint64_t reserveBytes() const;
  /// About how much the log has yet to take for what it already holds: a second copy of each held
  /// message, and the dead letters and expiring facts of one segment, which retention carries
  /// forward.
  [[nodiscard]] std::uint64_t owedBytes() const;

  /// The room on this replica's own disk.
  [[nodiscard]] Room room(const store::CommitLog& log);
  /// Whether `bytes` more would leave what later claims need.
  [[nodiscard]] bool fits(const store::CommitLog& log, Claim claim, std::uint64_t bytes);
  /// As fits(), for work that is refused if it does not fit. Fails with kResourceExhausted.
  Status check(const store::CommitLog& log, Claim claim, std::uint64_t bytes);
  /// `advise` says, for a refused send, what keeps the space and how to free it.
  void setAdviser(std::function<std::string()> advise) { advise_ = std::move(advise); }
  /// Makes claims fit a slave's disk too. An empty address ends that.
  void keepWithin(std::string_view slave, Room room);

  /// Takes the outcome of a write of the log. No claim fits while the last one found the disk full.
  void noteWrite(const Status& written);
  [[nodiscard]] const Status& lastWrite() const { return lastWrite_; }

  /// Logs a change of shortage(). Call it after anything has happened.
  void review(const store::CommitLog& log);
  /// How many kinds of claim are refused, from kSend to kCarry, or 7 if nothing can be written.
  [[nodiscard]] std::uint32_t shortage() const { return shortage_; }
  /// Whether the reserve should be filled now. It says so at most once a second.
  bool wantsFilling(const store::CommitLog& log);

 private:
  static constexpr std::size_t kClaims = static_cast<std::size_t>(Claim::kFollow) + 1;

  [[nodiscard]] std::uint64_t floorBytes() const;
  [[nodiscard]] bool fitsIn(Room room, Claim claim, std::uint64_t bytes) const;
  /// Says whose disk is too full for the claim, and how full.
  [[nodiscard]] std::string describe(const store::CommitLog& log, Claim claim, std::uint64_t bytes);

  const Options& options_;
  Environment environment_;
  const State& state_;
  store::Reserve reserve_;
  std::function<std::string()> advise_;

  Status measured_;
  Room measuredRoom_;
  store::LogOffset measuredAt_{};
  std::optional<std::int64_t> measuredMs_;
  std::string slave_;
  Room slavesRoom_;
  Status lastWrite_;

  /// By claim, the size of a refused one that has not fitted since.
  std::array<std::uint64_t, kClaims> refusedBytes_{};
  std::uint32_t shortage_ = 0;
  std::int64_t nextReviewMs_ = 0;
  std::int64_t nextFillMs_ = 0;
};

}  // namespace gantry::broker
