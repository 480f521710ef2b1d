#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace gantry::broker {

class Lifecycle;
class ReplicatedLog;
struct LogCut;

/// What a broker does for clients. It refuses the rest with kUnavailable.
enum class ServingMode {
  kReplica,         ///< Reads by offset and queries.
  kMasterless,      ///< Also delivers to unordered groups, and remembers that only in memory.
  kMaster,          ///< Everything.
  kMasterNoSends,   ///< All but sends, recalls and decisions.
  kDrainingMaster,  ///< Finishes the calls that it has. Only reads are still taken.
};

/// What the code that decides a broker's role may do to it.
class ReplicaControl {
 public:
  explicit ReplicaControl(Lifecycle& lifecycle) : lifecycle_(lifecycle) {}

  /// Valid until the next reopen().
  [[nodiscard]] ReplicatedLog& log() const;
  [[nodiscard]] ServingMode mode() const;
  /// `why` is the text of refusals. A master's modes need ReplicatedLog::lead() first. A change
  /// that could make an awaited answer untrue is an interruption.
  void setMode(ServingMode mode, std::string why);
  /// To clients an interruption is a restart: no reply or `then` given before it is ever run.
  /// `dropCalls` must end every call, and destroy every stream handler and enlistment.
  void whenInterrupted(std::function<void()> dropCalls);
  /// For a kReplica: rebuilds the state from the log, after making `cut`. It is an interruption,
  /// and blocks. Returns false while the disk is busy; call it after each poll() until it is done.
  bool reopen(const std::optional<LogCut>& cut);
  /// Names the slave that readers far behind are sent to, and how much of the log it has.
  void redirectReads(std::string address, std::uint64_t logEnd);
  /// For a slave, which doubts its own calendar if that is far from its master's.
  void compareClock(std::int64_t mastersTimeMs);

 private:
  Lifecycle& lifecycle_;
};

}  // namespace gantry::broker
