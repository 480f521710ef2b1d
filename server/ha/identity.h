#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <random>
#include <string>

#include "server/store/file_system.h"

namespace gantry::ha {

/// A replica's id, kept in the directory of its log. An in-sync set vouches for an id, so a log
/// that may have lost records must not go on under its old one.
class Identity {
 public:
  Identity(store::FileSystem& files, store::Path directory, std::uint64_t seed)
      : files_(files), directory_(std::move(directory)), random_(seed) {}

  /// 0 until the id is loaded.
  [[nodiscard]] std::uint64_t id() const { return id_; }

  /// Takes the stored id if it belongs to this log, and otherwise a new one. A `fragile` replica
  /// confirms what it has not synced, so it is unsynced() at its next start unless it is closed.
  Status load(std::uint64_t logId, bool fragile);
  /// The stored id, or 0, whatever log it belongs to.
  [[nodiscard]] std::uint64_t stored() const;
  /// For a log that cannot be opened: takes a new id, which only rebind() stores. If the log is put
  /// right instead, the replica is the one that it was, and has merely been away.
  void disown(bool fragile);
  /// Call it before the log is replaced by an empty one. A log that had records gets a new id.
  /// Fails on a full disk, which has no room for the new log either.
  Status rebind(std::uint64_t logId, bool hadRecords);
  /// For a master with a fixed role that is about to heal. From the next rebind() on, its
  /// `brokerRole` no longer entitles it to lead, since its log may be an unfinished copy.
  void demote() { demoted_ = true; }
  [[nodiscard]] bool demoted() const { return demoted_; }
  /// Call it once all of the log is synced.
  Status close();

  /// Whether the log may have lost its end. That is so after every start, since a lost end can look
  /// like records that were never written.
  [[nodiscard]] bool unproven() const { return unproven_; }
  /// Whether the log is unproven after an unclean stop that may have taken confirmed records.
  [[nodiscard]] bool unsynced() const { return unsynced_; }
  /// Looks for recovery's mark of a torn tail. Call it whenever the log has been opened.
  void noticeTear();
  /// Call it once the log is known to have all that is committed.
  void prove();

 private:
  [[nodiscard]] Result<std::string> read() const;
  Status save(bool mayOverwrite = true);

  store::FileSystem& files_;
  store::Path directory_;
  std::mt19937_64 random_;
  std::uint64_t id_ = 0;
  std::uint64_t logId_ = 0;
  bool fragile_ = false;
  bool disowned_ = false;
  bool torn_ = false;
  bool unproven_ = true;
  bool unsynced_ = false;
  bool demoted_ = false;
};

}  // namespace gantry::ha
