#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "server/repair/report.h"
#include "server/store/view_disk.h"

/// Finds and repairs damage in the data directory of a broker that is not running.
namespace gantry::repair {

/// The directory to work on. What it refers to must outlive the calls that get it. The caller must
/// have locked the directory.
struct DataDirectory {
  store::FileSystem& files;
  store::Path path;
  /// The views, which are only read, or null if there are none. They tell what the log should have,
  /// and what it had.
  store::ViewDisk* views = nullptr;
  /// Is told why, if the views turn out to be of no use. A mere failure to read them fails the
  /// call.
  std::function<void(const std::string&)> onUselessViews = [](const std::string&) {};
};

struct Findings {
  std::vector<Damage> damage;
  std::uint64_t segments = 0;
  std::uint64_t records = 0;
  std::uint64_t bytes = 0;
};

/// Checks every header, record and entry, and changes nothing. A torn tail is no damage.
Result<Findings> verify(const DataDirectory& data);

/// What a repair will do.
class Repair {
 public:
  /// Durably erases the views.
  using DropViews = std::function<Status()>;

  /// Changes nothing. `seed` must differ from one repair to the next. `nowMs` is the calendar's.
  static Result<std::unique_ptr<Repair>> plan(const DataDirectory& data, std::uint64_t seed,
                                              std::int64_t nowMs);
  /// Whether a repair has been committed and not finished. Then finish() is all that can be done.
  static bool interrupted(const DataDirectory& data);
  /// Returns the directory of that repair's quarantine.
  static Result<store::Path> finish(const DataDirectory& data, const DropViews& dropViews);

  virtual ~Repair() = default;
  [[nodiscard]] virtual const Report& report() const = 0;
  /// Repairs a log that has damage. Saves the report, the damaged bytes and the messages that it
  /// sets aside in a new directory below `quarantine/`, and returns that. Then it replaces
  /// segments. After a failure or a crash, either the log is as it was or the repair is
  /// interrupted().
  virtual Result<store::Path> apply(const DropViews& dropViews) = 0;
};

}  // namespace gantry::repair
