#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <memory>
#include <utility>

#include "server/store/commit_log.h"
#include "server/store/file_system.h"

namespace gantry::store {

/// What a log is known to have held. It may understate, but never overstates.
struct Extent {
  std::uint64_t logId = 0;  ///< 0 if nothing is known.
  LogOffset begin{};        ///< All before this has been dropped on purpose.
  LogOffset synced{};       ///< Records were durable up to here. 0 if there were none.
};

/// The extent lies outside `commitlog/`, so that it outlives the loss of that directory. It lies
/// among the views, so that whoever deletes those in order to use an older log deletes it too.
inline Path extentPath(const Path& dataDirectory) { return dataDirectory / "views" / "extent"; }

/// Keeps an Extent on disk. With an empty path it keeps nothing.
class ExtentFile {
 public:
  ExtentFile(FileSystem& files, Path path) : files_(files), path_(std::move(path)) {}

  /// A part that is missing or damaged reads as 0.
  [[nodiscard]] Result<Extent> read() const;
  /// Writes the extent durably. No other thread may use the object meanwhile.
  Status save(const Extent& extent);
  /// Deletes the file durably.
  Status remove();

  // noteBegin() and noteSynced() do nothing unless a save() has succeeded. They may run at once
  // with each other. A failure leaves the file understating, so none is reported.
  void noteBegin(LogOffset begin);
  /// Does not sync the file, so a power cut may undo the update.
  void noteSynced(LogOffset synced);

 private:
  FileSystem& files_;
  const Path path_;
  std::unique_ptr<File> file_;
  std::uint64_t logId_ = 0;
  LogOffset synced_{};
};

}  // namespace gantry::store
