#include "server/ha/healing.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/base/logging.h"
#include "server/broker/journal/damage_advice.h"
#include "server/broker/state/bookkeeping.h"
#include "server/store/extent.h"
#include "server/store/salvage/log_inspector.h"
#include "server/store/segment_set.h"

namespace gantry::ha {
namespace {

store::Path lostExtentPath(const broker::Broker& broker) {
  return store::extentPath(broker.options().dataDirectory).replace_filename("lost");
}

}  // namespace

bool Healing::poll() {
  const bool damaged = damage() != nullptr;
  const bool newlyBlank = !std::exchange(wasBlank_, blank()) && blank();
  if (newlyBlank) remains_ = readRemains();
  if (!std::exchange(reported_, damaged) && damaged) logError(trouble());
  return newlyBlank;
}

std::string Healing::trouble() const {
  if (damage() == nullptr) return "";
  return fmt::format(
      "{}. The log heals if another replica that has all of it can be the master. Otherwise stop "
      "the broker: {}",
      damage()->message(), broker::repairAdvice(broker_.options().dataDirectory));
}

Healing::Remains Healing::readRemains() const {
  const auto log = store::LogInspector::open(files_, broker_.options().dataDirectory / "commitlog");
  const auto passing = [](const Status& read) {
    return read || read.error().code() == ErrorCode::kIoError ? read : Status();
  };
  if (!log) return {.read = passing(log.status())};
  Remains remains{.logId = log->id()};
  store::LogOffset changedEnd{};
  store::LogOffset committed{};
  const auto note = [&](const store::Piece& piece) {
    remains.end = piece.end;
    record::Change change;
    if (piece.change && piece.change->empty()) return Status();
    if (!piece.change || !change.ParseFromString(std::string(*piece.change))) {
      remains.unread.emplace_back(remains.epochs.empty() ? store::LogOffset() : piece.offset,
                                  piece.end);
    }
    if (change.has_snapshot()) {
      remains.unread.clear();
      remains.epochs.assign(change.snapshot().epochs().begin(), change.snapshot().epochs().end());
    }
    if (change.has_epoch()) remains.epochs.push_back(change.epoch());
    if (!broker::isBookkeeping(change)) changedEnd = piece.end;
    const bool waits = remains.epochs.empty() || remains.epochs.back().synchronous();
    committed = std::max(committed, waits ? store::LogOffset{change.committed()} : piece.end);
    return Status();
  };
  // The last segment may be empty, or have lost its snapshot.
  const std::span all(log->segments());
  const std::span newest = all.last(std::min<std::size_t>(all.size(), 2));
  remains.begin = newest.front().start;
  for (const auto& segment : newest) {
    if (!segment.foreign && remains.read) remains.read = passing(log->walk(segment, {}, note));
  }
  remains.committed = std::min(committed, changedEnd);
  const Result<store::Extent> extent =
      store::ExtentFile(files_, store::extentPath(broker_.options().dataDirectory)).read();
  const bool lacksTail = extent && extent->logId == log->id() && extent->synced > remains.end;
  remains.changedEnd = lacksTail ? extent->synced : changedEnd;
  return remains;
}

std::uint64_t Healing::logId() const {
  const store::CommitLog& log = broker_.journal().log();
  if (blank()) return remains_.logId;
  return log.end() == log.begin() ? 0 : log.id();
}

v1::Epoch Healing::lastEpoch() const {
  v1::Epoch last = remains_.epochs.empty() ? v1::Epoch() : remains_.epochs.back();
  last.set_number(std::max<std::uint64_t>(last.number(), 1));
  return last;
}

void Healing::openWithoutTail(std::uint64_t logId) {
  const Remains remains = readRemains();
  store::ExtentFile file(files_, store::extentPath(broker_.options().dataDirectory));
  const Result<store::Extent> extent = file.read();
  if (!extent || extent->logId != logId || extent->synced <= remains.end ||
      remains.epochs.empty() || !remains.epochs.back().synchronous()) {
    return;
  }
  store::ExtentFile evidence(files_, lostExtentPath(broker_));
  const Result<store::Extent> earlier = evidence.read();
  const bool noted = earlier && earlier->logId == logId && earlier->synced >= extent->synced;
  if ((!noted && !evidence.save(*extent)) || !file.save({logId, extent->begin})) return;
  const std::string lost = damage()->message();
  if (broker_.replica().reopen(std::nullopt) && !blank()) {
    logWarning(lost + ". This master waits for a slave to copy that back from");
  } else {
    static_cast<void>(file.save(*extent));  // The log has other damage, and is refused anyway.
  }
}

Result<store::LogOffset> Healing::readLostEnd() const {
  const Result<store::Extent> lost = store::ExtentFile(files_, lostExtentPath(broker_)).read();
  if (!lost) return lost.error();
  return lost->logId == broker_.journal().log().id() ? lost->synced : store::LogOffset{};
}

// A file that stays only makes a later start cautious.
void Healing::forgetLostEnd() {
  static_cast<void>(store::ExtentFile(files_, lostExtentPath(broker_)).remove());
}

std::uint64_t Healing::ownBytes() const {
  const store::Path directory = broker_.options().dataDirectory / "commitlog";
  const auto starts = store::listSegments(files_, directory);
  if (!starts) return 0;
  std::uint64_t bytes = 0;
  for (const store::LogOffset start : *starts) {
    const auto file =
        files_.open(directory / store::segmentName(start), store::FileSystem::OpenMode::kReadOnly);
    const Result<std::uint64_t> size = file ? (*file)->size() : file.error();
    if (size) bytes += *size;
  }
  return bytes;
}

Status Healing::prepare(const v1::FollowResponse::Welcome& master) {
  if (damage() == nullptr) return {};
  if (blank() && !remains_.read) {
    remains_ = readRemains();
    if (!remains_.read) return remains_.read;
  }
  const broker::Options& options = broker_.options();
  // The replica's id is stored there before the new log is begun.
  if (Status made = files_.createDirectories(options.dataDirectory / "commitlog"); !made) {
    return made;
  }
  const std::uint64_t needed = master.log_end() - master.log_begin();
  const Result<std::uint64_t> free = files_.freeBytes(options.dataDirectory);
  if (!free || *free >= needed || *free + ownBytes() >= needed) return free.status();
  return Error(
      ErrorCode::kResourceExhausted,
      fmt::format("a copy of its log needs {} bytes and the disk has {} free, which is too "
                  "little even without this replica's damaged log. Make room",
                  needed, *free));
}

Alignment Healing::align(const v1::FollowResponse::Welcome& master) const {
  const broker::LogCut startOver{store::LogOffset{master.log_begin()}, master.log_id(),
                                 /*setsAside=*/true};
  if (!blank()) {
    return {startOver, ha::align(broker_.replica().log(), master).losesCommitted};
  }
  if (remains_.logId != 0 && remains_.logId != master.log_id()) return {startOver, true};
  // An epoch that began where this log cannot be read is taken to be its own too.
  std::deque<v1::Epoch> epochs = remains_.epochs;
  for (const v1::Epoch& epoch : master.epochs()) {
    const auto hides = [at = store::LogOffset{epoch.log_offset()}](const auto& unread) {
      return at >= unread.first && at < unread.second;
    };
    if (std::ranges::any_of(remains_.unread, hides)) epochs.push_back(epoch);
  }
  std::ranges::stable_sort(epochs, {}, &v1::Epoch::log_offset);
  const auto fork = findFork(epochs, remains_.end, master).value_or(store::LogOffset{0});
  // Where the master began an unproven epoch, this log may have what the master acknowledged and
  // then lost. That is ruled out only by reading the same epoch there.
  const auto mayHaveLost = [&](const v1::Epoch& epoch) {
    const store::LogOffset at{epoch.log_offset()};
    return epoch.unproven() && at >= std::min(remains_.begin, fork) && at < remains_.changedEnd &&
           std::ranges::count(remains_.epochs, epoch.id(), &v1::Epoch::id) == 0;
  };
  return {startOver,
          remains_.committed > fork || std::ranges::any_of(master.epochs(), mayHaveLost)};
}

}  // namespace gantry::ha
