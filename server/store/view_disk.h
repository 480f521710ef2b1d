#pragma once

#include <gantry/result.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/store/file_system.h"

namespace gantry::store {

/// The keys from `begin` up to, but without, `end`, in the order of their unsigned bytes.
struct KeyRange {
  std::string begin;
  std::string end;
};

/// Returns whether to go on. The views are valid during the call.
using KeyVisitor = std::function<bool(std::string_view key, std::string_view value)>;

/// The ordered map on disk that holds the views as of the last checkpoint. Any thread may read,
/// also during a commit.
class ViewDisk {
 public:
  /// A value of this size or more is written only once. Its space comes back when all such values
  /// of its commit are gone, so it should be one that lasts.
  static constexpr std::size_t kLastingValueBytes = 2048;

  struct Change {
    std::string_view key;
    std::optional<std::string_view> value;  ///< Absent erases the key.
  };

  virtual ~ViewDisk() = default;
  virtual Result<std::optional<std::string>> get(std::string_view key) = 0;
  virtual Status scan(const KeyRange& range, const KeyVisitor& visit) = 0;
  /// Like scan(), but gives up where erased keys, which a disk passes one by one until it has
  /// compacted them away, make the work long. It then returns the key at which to go on.
  virtual Result<std::optional<std::string>> scanBriefly(const KeyRange& range,
                                                         const KeyVisitor& visit) {
    if (Status scanned = scan(range, visit); !scanned) return scanned.error();
    return std::nullopt;
  }
  /// Makes `changes`, which are sorted by key, and then empties `discards`, however many keys they
  /// cover. Durable when it returns; a crash keeps all of it or none. One call at a time. A commit
  /// that has failed with kResourceExhausted may be repeated.
  virtual Status commit(const std::vector<Change>& changes,
                        const std::vector<KeyRange>& discards) = 0;
  /// Erases everything. Nothing else may use the disk meanwhile.
  virtual Status clear() = 0;
};

/// RocksDB, without its write-ahead log. A database too damaged to open is replaced by an empty
/// one, since the commit log can rebuild it. On a full disk it can be read, and commits fail until
/// there is room.
Result<std::unique_ptr<ViewDisk>> openRocksViewDisk(const Path& directory);
/// As openRocksViewDisk(), but for reading only. It changes no file, and fails if the database is
/// missing or damaged.
Result<std::unique_ptr<ViewDisk>> inspectRocksViewDisk(const Path& directory);

}  // namespace gantry::store
