#include "server/ha/follower.h"

#include <fmt/core.h>

#include "server/base/logging.h"
#include "server/ha/history.h"
#include "wire/rules.h"

namespace gantry::ha {
namespace {

/// The pause after a failure that the next attempt would most likely meet again.
constexpr std::int64_t kLongPauseMs = 1000;
/// Omits the count of free bytes, or each attempt would be logged as a new failure.
constexpr const char* kDiskIsFull = "this replica's disk is full. Free some space";

}  // namespace

void Follower::aim(const std::string& address) {
  if (address == address_) return;
  hangUp("", 0);
  address_ = address;
  diverged_ = lossAllowed_ = false;
}

void Follower::allowLoss() {
  lossAllowed_ = true;
  if (stage_ == Stage::kPausing) deadlineMs_ = kLongAgo;
}

Status Follower::poll() {
  // Damage found since the welcome voids the alignment, which assumed a sound log.
  if (hasMaster() && context_.healing.damage() != nullptr && !(cut_ && cut_->setsAside)) {
    hangUp("", 0);
  }
  if (stage_ == Stage::kWelcomed) return makeLogFit();
  if (context_.nowMs() >= deadlineMs_) {
    if (stage_ != Stage::kPausing) {
      hangUp("it does not answer", 0);
    } else if (!address_.empty()) {
      dial();
    }
  }
  if (stage_ != Stage::kFollowing) return {};
  confirm();
  if (confirmed_ >= mastersEnd_) context_.identity.prove();
  return {};
}

void Follower::dial() {
  stage_ = Stage::kGreeting;
  counted_ = false;
  deadlineMs_ = context_.nowMs() + context_.options.lagLimit.count();
  link_ = context_.network.dial(
      address_, {.onMessage = [this](const v1::FollowResponse& response) { hear(response); },
                 .onClosed = [this](const std::string& why) { hangUp(why, kTickMs); }});
  v1::FollowRequest request;
  *request.mutable_hello() = helloOf(context_, highestEpoch_);
  link_->write(std::move(request));
}

void Follower::hear(const v1::FollowResponse& response) {
  if (response.has_error()) {
    const bool passing = response.error().code() == v1::CODE_UNAVAILABLE;
    return hangUp(wire::escaped(response.error().message()), passing ? kTickMs : kLongPauseMs);
  }
  if (stage_ == Stage::kGreeting && response.welcome().epochs_size() > 0) {
    consider(response.welcome());
  } else if (stage_ == Stage::kFollowing && response.has_records()) {
    counted_ = !response.records().out_of_sync();
    context_.broker.replica().compareClock(response.records().time_ms());
    append(response.records());
  } else if (stage_ == Stage::kFollowing && response.has_take_over()) {
    toldToTakeOver_ = true;
  } else {
    hangUp("it has spoken out of turn", kLongPauseMs);
  }
  if (!hasMaster()) return;
  heardMs_ = context_.nowMs();
  deadlineMs_ = heardMs_ + context_.options.lagLimit.count();
}

void Follower::consider(const v1::FollowResponse::Welcome& welcome) {
  const std::uint64_t epoch = welcome.epochs().rbegin()->number();
  Healing& healing = context_.healing;
  if (const Status ready = healing.prepare(welcome); !ready) {
    return hangUp(ready.error().message(), kLongPauseMs);
  }
  const Alignment alignment = healing.damage() != nullptr
                                  ? healing.align(welcome)
                                  : align(context_.replicatedLog(), welcome);
  // An operator may have started the group afresh, and that includes its epochs.
  const bool anotherLog = healing.logId() != 0 && welcome.log_id() != healing.logId();
  if (epoch < highestEpoch_ && !anotherLog) {
    return hangUp(fmt::format("its epoch {} has been replaced by {}", epoch, highestEpoch_),
                  kLongPauseMs);
  }
  if (healing.damage() != nullptr && welcome.damaged()) {
    return hangUp("its log is damaged too, so this replica keeps its own", kLongPauseMs);
  }
  diverged_ = alignment.losesCommitted && !lossAllowed_;
  if (diverged_) {
    return hangUp(
        fmt::format("this replica holds committed records that the master lacks. To drop them and "
                    "follow, run `gantry cluster rejoin {} --yes`. Copy its commitlog/ first if "
                    "they matter",
                    context_.address),
        kLongPauseMs);
  }
  highestEpoch_ = epoch;
  lossAllowed_ = false;
  cut_ = alignment.cut;
  mastersEnd_ = LogOffset{welcome.log_end()};
  stage_ = Stage::kWelcomed;
}

Status Follower::makeLogFit() {
  if (context_.broker.replica().mode() != broker::ServingMode::kReplica) return {};
  if (cut_ || context_.storage().unloggedChanges) {
    const bool startsOver = cut_ && cut_->newLogId;
    const bool hadRecords = context_.hasLog();
    const LogOffset end = context_.log().end();
    if (startsOver && context_.storage().idle()) {
      if (cut_->setsAside && context_.options.role != Role::kSlave) context_.identity.demote();
      if (Status bound = context_.identity.rebind(*cut_->newLogId, hadRecords); !bound) {
        if (bound.error().code() != ErrorCode::kResourceExhausted) return bound;
        hangUp(kDiskIsFull, kLongPauseMs);
        return {};
      }
    }
    if (!context_.broker.replica().reopen(cut_) || !context_.broker.health()) return {};
    context_.identity.noticeTear();
    context_.healing.cut();
    if (context_.storage().blank) {
      hangUp("", 0);
      return {};
    }
    if (startsOver && hadRecords) {
      logWarning("this replica has dropped its log, and copies its master's afresh");
      hangUp("", 0);  // The master knows this replica by its former id.
      return {};
    }
    if (cut_ && !startsOver) {
      logInfo(fmt::format("cut {} bytes off the commit log, where the master's differs",
                          end - cut_->from));
    }
    cut_.reset();
    heardMs_ = context_.nowMs();
  }
  if (!hasRoom(refusedBytes_)) return {};
  // The first confirmation says where to go on from.
  if (context_.replicatedLog().flushed() < context_.log().end()) return {};
  logInfo(fmt::format("following the master at {} in epoch {}, from log offset {}",
                      wire::quoted(address_), highestEpoch_, raw(context_.log().end())));
  stage_ = Stage::kFollowing;
  deadlineMs_ = context_.nowMs() + context_.options.lagLimit.count();
  lastFailure_.clear();
  confirmedMs_ = kLongAgo;
  confirmed_ = context_.log().end();
  confirm();
  return {};
}

bool Follower::hasRoom(std::size_t bytes) {
  const Status room = context_.journal().checkRoom(broker::Claim::kFollow, bytes);
  refusedBytes_ = room ? 0 : bytes;
  if (!room) hangUp(kDiskIsFull, kLongPauseMs);
  return room.ok();
}

void Follower::append(const v1::FollowResponse::Records& records) {
  broker::Journal& journal = context_.journal();
  if (records.log_offset() != raw(journal.log().end())) {
    return hangUp("its records leave a gap", kLongPauseMs);
  }
  if (!records.bytes().empty()) {
    if (!hasRoom(records.bytes().size())) return;
    const auto& segments = journal.state().segments();
    const std::uint64_t oldest = segments.empty() ? 0 : segments.front().log_offset();
    const bool hadSegments = !segments.empty();
    const Status appended =
        context_.replicatedLog().appendCopies(LogOffset{records.segment()}, records.bytes());
    // The checkpoint deletes the files of what has been trimmed.
    if (hadSegments && segments.front().log_offset() != oldest) journal.requestCheckpoint();
    if (!appended) return hangUp(appended.error().message(), kLongPauseMs);
  }
  // Commits stop at this log's end: a later master's records may take the place of those that have
  // yet to come.
  context_.replicatedLog().limitCommits(
      std::min(LogOffset{records.committed()}, journal.log().end()));
}

void Follower::confirm() {
  broker::Journal& journal = context_.journal();
  // Holding back slows the master down to the pace of the views. On a full disk they may be waiting
  // for a trim, which must be confirmed to take effect.
  const bool holdsBack = journal.viewsBehind() && journal.hasRoom(broker::Claim::kSend, 0);
  const LogOffset offset = holdsBack ? confirmed_ : context_.replicatedLog().flushed();
  if (offset == confirmed_ && context_.nowMs() - confirmedMs_ < kHeartbeatMs) return;
  confirmed_ = offset;
  confirmedMs_ = context_.nowMs();
  v1::FollowRequest request;
  request.set_confirmed(raw(offset));
  const broker::Room room = journal.space().room(journal.log());
  request.mutable_room()->set_free(room.free);
  request.mutable_room()->set_with_reserve(room.withReserve);
  link_->write(std::move(request));
}

void Follower::hangUp(std::string why, std::int64_t pauseMs) {
  stage_ = Stage::kPausing;
  deadlineMs_ = context_.nowMs() + pauseMs;
  const bool news = !why.empty() && why != lastFailure_;
  lastFailure_ = std::move(why);
  if (news) logWarning(trouble());
  link_.reset();
}

std::string Follower::trouble() const {
  if (hasMaster()) return "";
  if (address_.empty()) return fmt::format("broker group {} has no master", context_.group());
  return fmt::format("cannot follow the master at {}: {}", wire::quoted(address_),
                     lastFailure_.empty() ? "it has yet to answer" : lastFailure_);
}

}  // namespace gantry::ha
