#pragma once

#include <cstdint>

#include "server/ha/context.h"
#include "server/store/file_system.h"

namespace gantry::ha {

/// The roster of a master with a fixed role, kept in the file `roster` so that it knows its slaves
/// after a restart. A broker that never had a slave has no such file.
class RosterFile {
 public:
  /// Reads the file, unless it belongs to another log.
  RosterFile(const Context& context, store::FileSystem& files);

  [[nodiscard]] const v1::Roster& roster() const { return stored_.roster(); }
  /// Whether the file names a slave, or cannot be read and may have.
  [[nodiscard]] bool hasSlaves() const { return unreadable_ || roster().members_size() > 1; }
  /// Whether the master that wrote the file stopped cleanly.
  [[nodiscard]] bool stopped() const { return stored_.stopped(); }
  /// The id of the log whose master stopped uncleanly with a slave in sync, or 0. It is known even
  /// if that log cannot be opened.
  [[nodiscard]] std::uint64_t crashedWithSlave() const { return crashedWithSlave_; }

  void store(const v1::Roster& roster);
  /// Tries a failed store() again. A master goes on meanwhile, also with a full disk.
  void poll();
  /// Records a clean stop. A master calls it once all of its log is synced.
  void close();

 private:
  Status read();
  [[nodiscard]] Status write() const;
  void save();
  [[nodiscard]] const store::Path& directory() const {
    return context_.broker.options().dataDirectory;
  }

  const Context& context_;
  store::FileSystem& files_;
  v1::StoredRoster stored_;
  bool exists_ = false;
  bool unreadable_ = false;
  std::uint64_t crashedWithSlave_ = 0;
  std::int64_t retryMs_ = kNever;
};

}  // namespace gantry::ha
