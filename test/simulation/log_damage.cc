#include "test/simulation/log_damage.h"

#include <algorithm>
#include <vector>

#include "server/store/log_format.h"
#include "test/simulation/verdict.h"

namespace gantry::simulation {
namespace {

using store::LogOffset;

struct SegmentFile {
  LogOffset start{};
  store::Path path;
};
using SegmentFiles = std::vector<SegmentFile>;

void mustWork(const Status& status) {
  if (!status) violation("the simulation cannot change a file: " + status.error().message());
}

std::unique_ptr<store::File> openFile(Replica& replica, const store::Path& path) {
  auto file = replica.files().open(path, store::FileSystem::OpenMode::kCreate);
  mustWork(file.status());
  return std::move(*file);
}

/// Oldest first.
SegmentFiles listSegments(Replica& replica) {
  SegmentFiles segments;
  for (const auto names = replica.files().list(replica.logDirectory());
       const std::string& name : *names) {
    if (const auto start = store::parseSegmentName(name)) {
      segments.push_back({*start, replica.logDirectory() / name});
    }
  }
  std::ranges::sort(segments, {}, &SegmentFile::start);
  return segments;
}

/// Those that begin with an audited record, and that retention has yet to give up.
SegmentFiles listLiveSegments(World& world, Replica& replica) {
  SegmentFiles segments = listSegments(replica);
  std::erase_if(segments, [&](const SegmentFile& segment) {
    return segment.start < world.auditor.trimmedTo() || segment.start >= world.auditor.committed();
  });
  return segments;
}

void zeroFrom(Replica& replica, const store::Path& path, std::uint64_t position) {
  const auto file = openFile(replica, path);
  mustWork(file->writeAt(position, std::string(*file->size() - position, '\0')));
  mustWork(file->sync());
}

/// Loses the segments that start from `first` to `last`.
bool loseSegments(World& world, Replica& replica, LogOffset first, LogOffset last) {
  const bool zeroed = world.chance(25);
  for (const SegmentFile& segment : listSegments(replica)) {
    if (segment.start < first || segment.start > last) continue;
    narrate(world.group.steadyMs(), fmt::format("{} of {} is {}", segment.path.string(),
                                                replica.address, zeroed ? "zeroed" : "deleted"));
    zeroed ? zeroFrom(replica, segment.path, 0) : mustWork(replica.files().remove(segment.path));
  }
  mustWork(replica.files().syncDirectory(replica.logDirectory()));
  replica.setLogDamaged(true);
  return true;
}

}  // namespace

bool loseOldestSegment(World& world, Replica& replica) {
  const SegmentFiles live = listLiveSegments(world, replica);
  return live.size() >= 2 && loseSegments(world, replica, {}, live.front().start);
}

bool loseMiddleSegment(World& world, Replica& replica) {
  const SegmentFiles live = listLiveSegments(world, replica);
  if (live.size() < 3) return false;
  const LogOffset start = live[1 + world.group.below(live.size() - 2)].start;
  return loseSegments(world, replica, start, start);
}

bool loseNewestSegment(World& world, Replica& replica) {
  const SegmentFiles live = listLiveSegments(world, replica);
  return live.size() >= 2 &&
         loseSegments(world, replica, live.back().start, broker::ReplicatedLog::kNoLimit);
}

bool loseAllSegments(World& world, Replica& replica) {
  return !listLiveSegments(world, replica).empty() &&
         loseSegments(world, replica, {}, broker::ReplicatedLog::kNoLimit);
}

bool loseTail(World& world, Replica& replica) {
  const SegmentFiles live = listLiveSegments(world, replica);
  if (live.empty()) return false;
  const SegmentFile& newest = live.back();
  const auto file = openFile(replica, newest.path);
  const std::uint64_t bytes = std::max<std::uint64_t>(*file->size(), store::kSegmentHeaderBytes);
  const std::vector<LogOffset> records =
      world.auditor.recordsIn(newest.start, newest.start + (bytes - store::kSegmentHeaderBytes));
  if (records.empty()) return false;
  const std::size_t most = world.chance(60) ? 3 : SIZE_MAX;
  const LogOffset from =
      records[records.size() - 1 - world.group.below(std::min(most, records.size()))];
  narrate(world.group.steadyMs(),
          fmt::format("{} loses its log from offset {}", replica.address, raw(from)));
  if (world.chance(30)) mustWork(file->truncate(store::filePosition(newest.start, from)));
  zeroFrom(replica, newest.path, store::filePosition(newest.start, from));
  replica.setLogDamaged(true);
  return true;
}

bool loseDisk(World& /*world*/, Replica& replica) {
  replica.wipe();
  return true;
}

bool flipBit(World& world, Replica& replica) {
  SegmentFiles segments = listSegments(replica);
  std::erase_if(segments, [&](auto& one) { return one.start >= world.auditor.committed(); });
  if (segments.empty()) return false;
  // Often in the last records, where damage looks most like a torn tail.
  const bool late = world.chance(40);
  const SegmentFile& segment =
      late ? segments.back() : segments[world.group.below(segments.size())];
  const std::uint64_t bytes =
      std::min(*openFile(replica, segment.path)->size(),
               store::filePosition(segment.start, world.auditor.committed()));
  const std::uint64_t position =
      bytes - 1 - world.group.below(late ? std::min<std::uint64_t>(bytes, 300) : bytes);
  narrate(world.group.steadyMs(),
          fmt::format("byte {} of {} at {}", position, segment.path.string(), replica.address));
  replica.flipBit(segment.path.filename(), position);
  if (position < store::kSegmentHeaderBytes) replica.kill();
  return true;
}

LogCopy copyLog(Replica& replica) {
  LogCopy copy;
  for (const SegmentFile& segment : listSegments(replica)) {
    const auto file = openFile(replica, segment.path);
    std::string& bytes = copy[segment.path] = std::string(*file->size(), '\0');
    mustWork(file->readAt(0, bytes).status());
  }
  return copy;
}

void restoreLog(Replica& replica, const LogCopy& copy) {
  for (const auto& [path, bytes] : copy) {
    const auto file = openFile(replica, path);
    mustWork(file->writeAt(0, bytes));
    mustWork(file->sync());
  }
  mustWork(replica.files().syncDirectory(replica.logDirectory()));
  replica.setLogDamaged(false);
}

}  // namespace gantry::simulation
