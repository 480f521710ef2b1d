#include "server/store/data_directory.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <string_view>
#include <system_error>

#include "server/store/extent.h"
#include "server/store/reserve.h"
#include "server/store/salvage/log_inspector.h"
#include "server/store/segment_set.h"

namespace gantry::store {
namespace {

constexpr std::array<std::string_view, 9> kBrokersEntries = {
    "commitlog", "views",  "damaged",     "quarantine",    "tls",
    "abort",     "roster", kLockFileName, kReserveFileName};

/// Leaves a mode alone that gives others nothing: its group's rights are an operator's choice.
void tighten(const Path& path, Status& outcome) {
  using std::filesystem::perms;
  std::error_code absent;
  const perms mode = std::filesystem::status(path, absent).permissions();
  if (absent || (mode & perms::others_all) == perms::none) return;
  std::error_code failure;
  std::filesystem::permissions(path, mode & ~(perms::others_all | perms::group_write), failure);
  if (!failure || !outcome) return;
  outcome = Error(ErrorCode::kIoError,
                  fmt::format("other users have rights on {0}, which cannot be changed: {1}. Run "
                              "`chmod o= {0}` as its owner",
                              path.string(), failure.message()));
}

/// Whether the directory serves other purposes too, like /tmp or a home directory.
bool servesOthers(const Path& directory) {
  using std::filesystem::perms;
  std::error_code failure;
  const perms mode = std::filesystem::status(directory, failure).permissions();
  const auto names = posixFileSystem().list(directory);
  if (!names || (mode & perms::sticky_bit) != perms::none) return true;
  return std::ranges::any_of(*names, [&](const std::string& name) {
    return name != "lost+found" && std::ranges::count(kBrokersEntries, name) == 0 &&
           std::filesystem::is_directory(directory / name, failure);
  });
}

}  // namespace

Status checkNotForeign(const Path& directory) {
  FileSystem& files = posixFileSystem();
  const Path log = directory / "commitlog";
  if (!isMissing(files, extentPath(directory)) || !isMissing(files, log / "replica")) return {};
  // Whatever keeps the inspector from reading is left for recovery to report.
  const Result<LogInspector> inspector = LogInspector::open(files, log);
  if (!inspector || inspector->id() != 0) return {};
  return Error(ErrorCode::kConflict,
               fmt::format("{} is not a commit log of GantryMQ: no file in it has a header or a "
                           "record of one. Nothing was changed. If it is RocketMQ's or another "
                           "program's, give this broker a directory of its own. If it was this "
                           "broker's, restore it from a copy",
                           log.string()));
}

Result<std::unique_ptr<FileSystem::Lock>> claimDataDirectory(const Path& directory) {
  FileSystem& files = posixFileSystem();
  Status done = checkNotForeign(directory);
  if (done) done = files.createDirectories(directory);
  if (done) done = files.open(directory / kLockFileName, FileSystem::OpenMode::kCreate).status();
  // A full disk must not keep a broker from starting, and the directory is locked as well.
  const bool full = !done && done.error().code() == ErrorCode::kResourceExhausted;
  if (!done && (!full || isMissing(files, directory))) return done.error();
  return files.lock(directory);
}

Status closeToOthers(const Path& directory) {
  Status outcome;
  if (!servesOthers(directory)) tighten(directory, outcome);
  for (const std::string_view name : kBrokersEntries) {
    tighten(directory / name, outcome);
    std::error_code failure;
    for (std::filesystem::recursive_directory_iterator entry(
             directory / name, std::filesystem::directory_options::skip_permission_denied, failure),
         end;
         !failure && entry != end; entry.increment(failure)) {
      if (!entry->is_symlink(failure)) tighten(entry->path(), outcome);
    }
  }
  return outcome;
}

void closeNewFilesToOthers() {
  constexpr mode_t kWithheld = S_IWGRP | S_IRWXO;
  ::umask(::umask(kWithheld) | kWithheld);
}

}  // namespace gantry::store
