#include "server/ha/roster_file.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "server/base/logging.h"

namespace gantry::ha {
namespace {

constexpr const char* kRosterName = "roster";
constexpr const char* kRosterDraftName = "roster.draft";
constexpr std::uint64_t kMaxRosterBytes = 64 << 10;
constexpr std::int64_t kRosterRetryMs = 1000;

}  // namespace

RosterFile::RosterFile(const Context& context, store::FileSystem& files)
    : context_(context), files_(files) {
  const Status loaded = read();
  unreadable_ = !loaded;
  if (!loaded) logWarning("the list of slaves is lost: " + loaded.error().message());
  const auto vouches = [this](const v1::Roster::Member& member) {
    return member.in_sync() && member.id() != roster().master();
  };
  if (loaded && !stopped() && std::ranges::any_of(roster().members(), vouches)) {
    crashedWithSlave_ = stored_.log_id();
  }
  if (!loaded || stored_.log_id() != context.log().id()) stored_.Clear();
}

Status RosterFile::read() {
  const Result<std::vector<std::string>> names = files_.list(directory());
  if (!names) return names.error();
  exists_ = std::ranges::count(*names, std::string_view(kRosterName)) > 0;
  if (!exists_) return {};
  const store::Path path = directory() / kRosterName;
  const auto file = files_.open(path, store::FileSystem::OpenMode::kReadOnly);
  if (!file) return file.error();
  const Result<std::uint64_t> size = (*file)->size();
  if (!size) return size.error();
  std::string bytes(std::min(*size, kMaxRosterBytes), '\0');
  if (const auto count = (*file)->readAt(0, bytes); !count) return count.error();
  if (stored_.ParseFromString(bytes) && stored_.has_roster()) return {};
  return Error(ErrorCode::kCorruption, path.string() + " is damaged");
}

Status RosterFile::write() const {
  const store::Path path = directory() / kRosterDraftName;
  const auto draft = files_.open(path, store::FileSystem::OpenMode::kCreate);
  if (!draft) return draft.error();
  Status done = (*draft)->truncate(0);
  if (done) done = (*draft)->writeAt(0, stored_.SerializeAsString());
  if (done) done = (*draft)->sync();
  if (done) done = files_.rename(path, directory() / kRosterName);
  return done ? files_.syncDirectory(directory()) : done;
}

void RosterFile::store(const v1::Roster& roster) {
  stored_.set_log_id(context_.log().id());
  *stored_.mutable_roster() = roster;
  stored_.set_stopped(false);
  unreadable_ = false;
  exists_ |= hasSlaves();
  save();
}

void RosterFile::poll() {
  if (context_.nowMs() >= retryMs_) save();
}

void RosterFile::close() {
  stored_.set_stopped(true);
  save();
}

void RosterFile::save() {
  if (!exists_) return;
  const Status written = write();
  if (!written && retryMs_ == kNever) {
    logWarning("the list of slaves cannot be saved, which is tried again: " +
               written.error().message());
  }
  retryMs_ = written ? kNever : context_.nowMs() + kRosterRetryMs;
}

}  // namespace gantry::ha
