#include "server/ha/identity.h"

#include <fmt/core.h>

#include <charconv>

#include "server/base/logging.h"
#include "server/store/log_recovery.h"

namespace gantry::ha {
namespace {

using OpenMode = store::FileSystem::OpenMode;

constexpr const char* kFileName = "replica";
constexpr const char* kDraftName = "replica.draft";
constexpr std::size_t kIdDigits = 16;

std::string textOf(std::uint64_t id, std::uint64_t logId, bool fragile, bool demoted = false) {
  const char* const settled = demoted ? "copy" : "safe";
  return fmt::format("{:016x} {:016x} {}\n", id, logId, fragile ? "open" : settled);
}

std::uint64_t idIn(const std::string& text) {
  std::uint64_t id = 0;
  std::from_chars(text.data(), text.data() + kIdDigits, id, 16);
  return id;
}

}  // namespace

Result<std::string> Identity::read() const {
  std::string text = textOf(0, 0, false);
  if (const auto file = files_.open(directory_ / kFileName, OpenMode::kExisting)) {
    if (const auto count = (*file)->readAt(0, text); !count) return count.error();
  }
  return text;
}

std::uint64_t Identity::stored() const {
  const Result<std::string> text = read();
  return text ? idIn(*text) : 0;
}

void Identity::disown(bool fragile) {
  id_ = random_() | 1;
  fragile_ = fragile;
  disowned_ = true;
}

Status Identity::load(std::uint64_t logId, bool fragile) {
  logId_ = logId;
  fragile_ = fragile;
  const Result<std::string> text = read();
  if (!text) return text.error();
  id_ = idIn(*text);
  demoted_ = text->ends_with("copy\n");
  unsynced_ = *text == textOf(id_, logId, true);
  if (unsynced_) {
    logWarning(
        "this replica stopped uncleanly under ASYNC_FLUSH, so it leads only once its log has been "
        "compared with the others");
  } else if (*text != textOf(id_, logId, false, demoted_)) {
    id_ = random_() | 1;
    return save();
  }
  return fragile || unsynced_ ? save() : Status();
}

Status Identity::rebind(std::uint64_t logId, bool hadRecords) {
  if (hadRecords) id_ = random_() | 1;
  logId_ = logId;
  disowned_ = false;
  return save(/*mayOverwrite=*/false);
}

Status Identity::close() {
  return std::exchange(fragile_, false) && !disowned_ && !unsynced_ ? save() : Status();
}

void Identity::noticeTear() {
  torn_ = files_.open(directory_ / store::kTornMark, OpenMode::kExisting).ok();
  unproven_ |= torn_;
  if (torn_) logWarning("recovery has cut a torn tail off the commit log");
}

// A mark that stays or comes back only makes the next start cautious.
void Identity::prove() {
  unproven_ = unsynced_ = false;
  if (std::exchange(torn_, false)) static_cast<void>(files_.remove(directory_ / store::kTornMark));
}

Status Identity::save(bool mayOverwrite) {
  const auto write = [this](const char* name, OpenMode mode) {
    const auto file = files_.open(directory_ / name, mode);
    if (!file) return file.status();
    const Status written = (*file)->writeAt(0, textOf(id_, logId_, fragile_, demoted_));
    return written ? (*file)->sync() : written;
  };
  Status done = write(kDraftName, OpenMode::kCreate);
  if (done) done = files_.rename(directory_ / kDraftName, directory_ / kFileName);
  // Overwriting the file takes no space. If a crash tears it, the replica only gets a new id.
  const bool full = !done && done.error().code() == ErrorCode::kResourceExhausted;
  if (full && mayOverwrite && write(kFileName, OpenMode::kExisting)) return {};
  return done ? files_.syncDirectory(directory_) : done;
}

}  // namespace gantry::ha
