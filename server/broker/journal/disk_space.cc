#include "server/broker/journal/disk_space.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "server/base/logging.h"
#include "server/broker/journal/record_builder.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

constexpr std::int64_t kFreshMs = 100;
constexpr std::int64_t kFillIntervalMs = 1000;
constexpr std::int64_t kReviewIntervalMs = 1000;
/// About what a record takes, beside the message, to publish or carry a hold.
constexpr std::uint64_t kBytesBesideHold = 128;

/// By shortage, from 1.
constexpr std::array<std::string_view, 7> kEffectsOfShortage = {
    "Sends are refused",
    "Sends are refused, and failed messages stay where they are",
    "Sends are refused, and timers and retries wait",
    "Sends and commits are refused, and timers and retries wait",
    "Nothing is stored or delivered. Acknowledgements, resets and deletions go on",
    "Nothing is stored or delivered, and retention drops only what needs no carrying forward",
    "Nothing can be written, and calls are refused until some space is freed",
};

}  // namespace

Room Room::after(std::uint64_t bytes) const {
  return {free - std::min(free, bytes), withReserve - std::min(withReserve, bytes)};
}

DiskSpace::DiskSpace(const Options& options, Environment environment, const State& state)
    : options_(options),
      environment_(environment),
      state_(state),
      reserve_(environment.files, options.dataDirectory / store::kReserveFileName, reserveBytes()) {
}

std::uint64_t DiskSpace::floorBytes() const {
  return std::min<std::uint64_t>(options_.diskReservedBytes / 2, 64 << 20);
}

std::uint64_t DiskSpace::reserveBytes() const { return floorBytes() / 2; }

std::uint64_t DiskSpace::owedBytes() const {
  using record::Hold;
  const Holds& holds = state_.holds();
  const std::uint64_t count =
      holds.total(Hold::TIMER) + holds.total(Hold::RETRY) + holds.total(Hold::HALF);
  // Each segment's room comes back before the next is carried forward.
  const std::uint64_t largestSegment = options_.segmentBytes + RecordBuilder::kFullBytes;
  return holds.bytes() + count * kBytesBesideHold + std::min(state_.carryBytes(), largestSegment);
}

Room DiskSpace::room(const store::CommitLog& log) {
  const std::int64_t nowMs = environment_.clock.steadyMs();
  // A draw on the reserve shows that another program has taken the space that was measured.
  const bool drawn = reserve_.held() < measuredRoom_.withReserve - measuredRoom_.free;
  if (!measuredMs_ || nowMs - *measuredMs_ >= kFreshMs || drawn) {
    measuredMs_ = nowMs;
    measuredAt_ = log.written();
    reserve_.adopt();
    const std::uint64_t held = reserve_.held();
    const Result<std::uint64_t> free = environment_.files.freeBytes(options_.dataDirectory);
    measured_ = free.status();
    measuredRoom_ = {free ? *free : 0, (free ? *free : 0) + held};
  }
  return lastWrite_ ? measuredRoom_.after(log.end() - measuredAt_) : Room();
}

bool DiskSpace::fitsIn(Room room, Claim claim, std::uint64_t bytes) const {
  const std::uint64_t reserved = options_.diskReservedBytes;
  switch (claim) {
    case Claim::kSend: return bytes + reserved + owedBytes() < room.free;
    case Claim::kCopy: return bytes + (reserved + floorBytes()) / 2 + owedBytes() < room.free;
    case Claim::kMove: return bytes + floorBytes() < room.free;
    case Claim::kDecision: return bytes + reserveBytes() / 4 < room.withReserve;
    case Claim::kLease: return bytes + reserveBytes() / 8 < room.withReserve;
    case Claim::kCarry: return bytes + reserveBytes() / 16 < room.withReserve;
    case Claim::kFollow: return bytes + reserveBytes() / 32 < room.withReserve;
  }
  return false;
}

bool DiskSpace::fits(const store::CommitLog& log, Claim claim, std::uint64_t bytes) {
  return fitsIn(room(log), claim, bytes) && (slave_.empty() || fitsIn(slavesRoom_, claim, bytes));
}

Status DiskSpace::check(const store::CommitLog& log, Claim claim, std::uint64_t bytes) {
  if (fits(log, claim, bytes)) return {};
  if (!measured_) return measured_;
  refusedBytes_[static_cast<std::size_t>(claim)] =
      std::min<std::uint64_t>(bytes, options_.maxBodyBytes);
  const std::string cause = describe(log, claim, bytes);
  if (claim != Claim::kSend) {
    return Error(ErrorCode::kResourceExhausted,
                 cause + ", and the last of them are kept for freeing more. Free some space");
  }
  const std::uint64_t owed = owedBytes();
  return Error(
      ErrorCode::kResourceExhausted,
      fmt::format(
          "{} and diskReservedBytes keeps {}{}. Nothing was stored. {}", cause,
          options_.diskReservedBytes,
          owed == 0 ? ""
                    : fmt::format(", and dead letters, keys and held messages will need {}", owed),
          advise_ ? advise_() : "Free some space"));
}

std::string DiskSpace::describe(const store::CommitLog& log, Claim claim, std::uint64_t bytes) {
  const Room own = room(log);
  if (slave_.empty() || !fitsIn(own, claim, bytes)) {
    return fmt::format("the broker's disk is full: {} bytes are free", own.free);
  }
  return fmt::format("the broker's disk is full at its slave {}: {} bytes are free",
                     wire::quoted(slave_), slavesRoom_.free);
}

void DiskSpace::keepWithin(std::string_view slave, Room room) {
  slave_ = slave;
  slavesRoom_ = room;
}

void DiskSpace::noteWrite(const Status& written) {
  if (written.ok() != lastWrite_.ok()) nextReviewMs_ = 0;
  lastWrite_ = written;
}

void DiskSpace::review(const store::CommitLog& log) {
  const std::int64_t nowMs = environment_.clock.steadyMs();
  if (nowMs < nextReviewMs_) return;
  nextReviewMs_ = nowMs + kReviewIntervalMs;
  std::uint32_t shortage = 0;
  std::string cause;
  for (std::uint32_t index = 0; index <= static_cast<std::uint32_t>(Claim::kCarry); ++index) {
    const auto claim = static_cast<Claim>(index);
    if (fits(log, claim, refusedBytes_[index])) {
      refusedBytes_[index] = 0;
    } else {
      shortage = index + 1;
      cause = describe(log, claim, refusedBytes_[index]);
    }
  }
  if (!measured_) cause = measured_.error().message();
  if (!lastWrite_) {
    shortage = kEffectsOfShortage.size();
    cause = "the broker's disk is full: " + lastWrite_.error().message();
  }
  if (std::exchange(shortage_, shortage) == shortage) return;
  if (shortage == 0) return logInfo("the disk has room again, and all work has resumed");
  logWarning(fmt::format("{}. {}", cause, kEffectsOfShortage[shortage - 1]));
}

bool DiskSpace::wantsFilling(const store::CommitLog& log) {
  if (reserve_.lacking() == 0 || environment_.clock.steadyMs() < nextFillMs_) return false;
  nextFillMs_ = environment_.clock.steadyMs() + kFillIntervalMs;
  // Early, before another program takes the space. Checkpoints need some, and cannot draw on it.
  return reserve_.lacking() + reserveBytes() / 2 <= room(log).free;
}

}  // namespace gantry::broker
