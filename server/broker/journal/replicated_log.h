#pragma once

#include <optional>
#include <string_view>

#include "server/broker/journal/checkpointer.h"
#include "server/broker/journal/format_level.h"

namespace gantry::broker {

class Journal;

/// The part of its log that a slave drops in order to follow its master.
struct LogCut {
  store::LogOffset from{};  ///< The first offset to drop.
  /// If set, the whole log is dropped. A new log with this id then begins at `from`.
  std::optional<std::uint64_t> newLogId;
  /// With `newLogId`: the old log is damaged, and is moved to `damaged/`, not deleted.
  bool setsAside = false;
};

/// The log as replication sees it: epochs, copied records and the limit on commits. Methods without
/// a comment are those of GroupCommitter or Storage.
class ReplicatedLog {
 public:
  static constexpr store::LogOffset kNoLimit{UINT64_MAX};

  explicit ReplicatedLog(Journal& journal);

  /// Logs the start of this replica's epoch. In a synchronous one, commits wait for limitCommits().
  void lead(v1::Epoch epoch);
  /// Ends that epoch. Only a master's records are added from now on.
  void follow() { committer_.setLeading(false, committed()); }
  /// Appends and applies a master's records. Fails, and stays healthy, if they are damaged.
  Status appendCopies(store::LogOffset segment, std::string_view records);
  /// Sets how far the other replicas let commits go.
  void limitCommits(store::LogOffset limit) { committer_.limitCommits(limit); }
  void setFormatObstacle(FormatObstacle obstacle);

  [[nodiscard]] store::LogOffset committed() const { return committer_.committed(); }
  [[nodiscard]] store::LogOffset flushed() const { return committer_.flushed(); }
  [[nodiscard]] std::optional<store::LogOffset> shippable() const { return committer_.shippable(); }
  [[nodiscard]] bool hasWaiters() const { return committer_.hasWaiters(); }
  /// Where the last checkpoint ends.
  [[nodiscard]] store::LogOffset checkpointed() const { return checkpointer_.end(); }
  [[nodiscard]] const Storage& storage() const { return storage_; }

 private:
  Journal& journal_;
  Storage& storage_;
  GroupCommitter& committer_;
  Checkpointer& checkpointer_;
};

}  // namespace gantry::broker
