#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/store/log_format.h"

namespace gantry::repair {

/// Which segments a repair replaces.
struct Replacement {
  std::map<store::LogOffset, std::uint64_t> segments;  ///< The new ones, with their sizes.
  /// From here on records have moved, and every old segment goes.
  std::optional<store::LogOffset> movedFrom;
  bool loses = false;  ///< The log is not as it was written, so its views and its replica id go.

  bool operator==(const Replacement&) const = default;
};

/// Writes new segments beside the old ones, where a broker ignores them, and then swaps them in.
class Staging {
 public:
  Staging(store::FileSystem& files, store::Path directory)
      : files_(files), directory_(std::move(directory)) {}

  /// Removes what an earlier attempt has staged and not committed.
  Status discard();
  /// Ends the previous segment and starts the next. A failure of this or of append() shows in
  /// commit().
  void startSegment(const store::SegmentHeader& header);
  void append(std::string_view records);
  /// From here on a broker refuses the log, until swap() has succeeded. `note` is kept for that.
  Status commit(const Replacement& replacement, const std::string& note);

  /// Carries out what has been committed, or the rest of it. Returns the note.
  Result<std::string> swap(const std::function<Status()>& dropViews);

 private:
  void flush();
  void endSegment();
  Status removeOld(const std::string& mark, const std::function<Status()>& dropViews);

  store::FileSystem& files_;
  const store::Path directory_;
  std::unique_ptr<store::File> file_;
  std::uint64_t written_ = 0;
  std::string buffer_;
  Status status_;
};

/// Writes and syncs a file. The caller must sync the directory.
Status writeFile(store::FileSystem& files, const store::Path& path, std::string_view bytes);

}  // namespace gantry::repair
