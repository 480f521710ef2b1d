#include "server/ha/election.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "wire/rules.h"

namespace gantry::ha {
namespace {

/// A master that has lost its lease and is still heard from gets this long to take a new one.
constexpr std::int64_t kLeaseGraceMs = 3000;
/// Lets the replicas that have a log show themselves, before one without founds the group.
constexpr std::int64_t kFoundingPauseMs = 1000;
/// When all have restarted, lets the last in-sync replicas show their logs too.
constexpr std::int64_t kComparingPauseMs = 2000;
constexpr std::int64_t kSwapPauseMs = 100;
constexpr std::int64_t kForcedMs = 5000;

const v1::Roster::Member* findMember(const v1::Roster& roster, std::uint64_t id) {
  const auto found = std::ranges::find(roster.members(), id, &v1::Roster::Member::id);
  return found == roster.members().end() ? nullptr : &*found;
}

/// Whether both rosters are of one epoch, and `one` is the older.
bool precedes(const v1::Roster& one, const v1::Roster& other) {
  // A roster that names a successor has no id.
  const bool sameEpoch =
      one.epoch() == other.epoch() && (one.epoch_id() == other.epoch_id() || other.epoch_id() == 0);
  return sameEpoch && one.version() < other.version();
}

/// Of two unproven logs, the greater has all that the other has. The id makes just one of them bid.
auto rankOf(const v1::Presence& replica) {
  return std::tuple(replica.unproven().epoch(), replica.unproven().log_end(), replica.id());
}

}  // namespace

Election::Election(const Context& context, Coordinator& coordinator, std::uint64_t seed)
    : context_(context), coordinator_(coordinator), random_(seed), bid_(random_() | 1) {}

void Election::announce(bool settled, std::uint64_t highestEpoch) {
  const bool unproven = context_.identity.unproven();
  const std::uint64_t lastEpoch = context_.epoch().number();
  const std::uint64_t end = raw(context_.log().end());
  // An epoch that this log began outside the group, as a lone broker's, says nothing of etcd. No
  // other replica heeds the epoch of a presence that names no log.
  const bool elected = context_.epoch().synchronous() && context_.epoch().master() != 0;
  const std::uint64_t logId = elected || context_.storage().blank ? context_.healing.logId() : 0;
  const v1::Presence::Tail& tail = announced_.unproven();
  const bool moved = unproven && !settled && (tail.epoch() != lastEpoch || tail.log_end() != end);
  const bool changed = moved || announced_.id() != context_.identity.id() ||
                       announced_.has_log() != context_.hasLog() ||
                       announced_.has_unproven() != unproven ||
                       announced_.epoch() != highestEpoch || announced_.log_id() != logId;
  if (changed) {
    v1::Presence presence;
    presence.set_id(context_.identity.id());
    presence.set_address(context_.address);
    presence.set_has_log(context_.hasLog());
    presence.set_format_level(broker::kNewestFormatLevel);
    presence.set_epoch(highestEpoch);
    presence.set_log_id(logId);
    if (unproven) {
      presence.mutable_unproven()->set_epoch(lastEpoch);
      presence.mutable_unproven()->set_log_end(end);
      presence.mutable_unproven()->set_unsynced(context_.identity.unsynced());
    }
    coordinator_.announce(announced_ = std::move(presence));
  }
  if (std::exchange(settled_, settled) != settled || changed) judgeView();
}

void Election::saw(const std::optional<Coordinator::View>& view) {
  if (!view_ || !view || view->revision != view_->revision) {
    swapNotBeforeMs_ = kLongAgo;
    vacantSinceMs_.reset();
    revisionSinceMs_ = context_.nowMs();
  }
  view_ = view;
  masterHasView_ = false;
  judgeView();
}

std::uint64_t Election::knownEpoch() const {
  std::uint64_t highest = announced_.epoch();
  // An operator may have started the group afresh, with another log and other epochs.
  for (const v1::Presence& other : view_->present) {
    if (other.log_id() != 0 && other.log_id() == announced_.log_id()) {
      highest = std::max(highest, other.epoch());
    }
  }
  return highest;
}

void Election::judgeView() {
  roster_ = nullptr;
  if (!view_) return;
  const std::optional<v1::Roster>& stored = view_->roster;
  if (stored) {
    if (stored->epoch() >= knownEpoch() && !precedes(*stored, latest_)) {
      roster_ = &*stored;
      latest_ = *stored;
    }
    settledEpoch_ = stored->epoch();
  }
  // A master that has restarted does not lead until it is elected again.
  const v1::Presence* leader = roster_ != nullptr ? presenceOf(roster_->master()) : nullptr;
  if (leader != nullptr && !leader->has_unproven()) {
    vacantSinceMs_.reset();
  } else if (!vacantSinceMs_) {
    vacantSinceMs_ = context_.nowMs();
  }
  // An old roster is still worth a try for want of a master, since a follower checks its epoch.
  if (!stored || (roster_ == nullptr && settled_)) return;
  const v1::Roster::Member* master = findMember(*stored, stored->master());
  const bool another = master != nullptr && master->address() != context_.address &&
                       master->id() != context_.identity.id();
  masterAddress_ = another ? master->address() : "";
  if (const auto* self = findMember(*stored, context_.identity.id())) {
    brokerId_ = std::max(self->broker_id(), 1U);
  }
}

// Following the wrong master is harmless, for a follower checks its master's epoch.
void Election::saw(const std::vector<v1::Replica>& replicas) {
  fixed_.clear();
  std::uint64_t highest = settledEpoch_;
  for (const v1::Replica& other : replicas) {
    if (other.address() == context_.address) continue;
    if (!other.elects()) {
      fixed_.push_back(other);
    } else if (!view_ && other.master() && other.epoch() >= highest) {
      highest = other.epoch();
      masterAddress_ = other.address();
    }
  }
}

const v1::Replica* Election::fixedMaster() const {
  const auto found = std::ranges::find_if(fixed_, [this](const v1::Replica& other) {
    return other.master() && other.epoch() >= announced_.epoch();
  });
  return found == fixed_.end() ? nullptr : &*found;
}

const v1::Presence* Election::presenceOf(std::uint64_t id) const {
  const auto found = std::ranges::find(view_->present, id, &v1::Presence::id);
  return found == view_->present.end() ? nullptr : &*found;
}

// A committed record is on every in-sync replica, and damage is taken to hit only one of them. A
// power cut under ASYNC_FLUSH may hit any number.
Election::Proof Election::proofOf(const v1::Presence& candidate) const {
  if (!candidate.has_unproven()) return Proof::kComplete;
  int synced = candidate.unproven().unsynced() ? 0 : 1;
  bool awaited = false;
  for (const v1::Roster::Member& member : roster_->members()) {
    if (!member.in_sync() || member.id() == candidate.id()) continue;
    if (const v1::Presence* other = presenceOf(member.id())) {
      if (!other->has_unproven() || rankOf(*other) > rankOf(candidate)) return Proof::kLacking;
      synced += other->unproven().unsynced() ? 0 : 1;
    } else {
      // A member that is back under another id has no log to compare with. Another member that has
      // moved to its address is no sign of that.
      awaited |= std::ranges::none_of(view_->present, [&](const v1::Presence& up) {
        const v1::Roster::Member* known = findMember(*roster_, up.id());
        return up.address() == member.address() &&
               (known == nullptr || known->address() == up.address());
      });
    }
  }
  if (!awaited) return Proof::kComplete;
  return synced >= 2 ? Proof::kSome : Proof::kLacking;
}

bool Election::whole() const {
  const Proof proof = proofOf(announced_);
  return proof == Proof::kComplete ||
         (proof == Proof::kSome &&
          context_.nowMs() - vacantSinceMs_.value_or(revisionSinceMs_) >= kComparingPauseMs);
}

bool Election::inSync() const {
  const v1::Roster::Member* self =
      roster_ != nullptr ? findMember(*roster_, context_.identity.id()) : nullptr;
  return self != nullptr && self->in_sync();
}

Status Election::checkEligible() const {
  if (!view_) return Error(ErrorCode::kUnavailable, "it cannot reach etcd");
  const v1::Presence* self = presenceOf(context_.identity.id());
  if (inSync() && self != nullptr && !self->has_unproven()) return {};
  return Error(ErrorCode::kUnavailable, "etcd does not show it as in sync yet");
}

std::optional<LeaderGrant> Election::claim(const Follower& follower, std::uint64_t highestEpoch) {
  const std::uint64_t self = context_.identity.id();
  if (!view_) return std::nullopt;
  if (roster_ != nullptr && roster_->master() == self && roster_->epoch_id() == bid_) {
    LeaderGrant grant{.roster = *roster_};
    grant.epoch.set_number(roster_->epoch());
    grant.epoch.set_id(std::exchange(bid_, random_() | 1));
    grant.epoch.set_master(self);
    grant.epoch.set_synchronous(true);
    const bool alone = std::ranges::count_if(roster_->members(), &v1::Roster::Member::in_sync) == 1;
    grant.epoch.set_unproven(context_.identity.unproven() && context_.epoch().master() == self &&
                             (alone || context_.nowMs() < forcedUntilMs_));
    masterHasView_ = false;
    forcedUntilMs_ = kLongAgo;
    return grant;
  }
  if (maySwap() && presenceOf(self) != nullptr && fixedMaster() == nullptr &&
      (roster_ != nullptr ? maySucceed(follower) : mayFound(follower))) {
    bid(highestEpoch);
  }
  return std::nullopt;
}

bool Election::anyHasLog() const {
  return context_.hasLog() || std::ranges::any_of(view_->present, &v1::Presence::has_log);
}

// Without a roster, only a running master knows which logs are complete. That master stores its own
// roster again.
bool Election::mayFound(const Follower& follower) const {
  if (context_.nowMs() < forcedUntilMs_) return true;
  return !follower.hasMaster() && !anyHasLog() && fixed_.empty() &&
         context_.nowMs() - *vacantSinceMs_ >= kFoundingPauseMs;
}

bool Election::maySucceed(const Follower& follower) const {
  if (vacantSinceMs_ && context_.nowMs() < forcedUntilMs_) return true;
  if (!whole()) return false;
  if (roster_->master() == context_.identity.id()) return true;
  if (!vacantSinceMs_) {
    // Other threads renew a presence, so it outlasts a master that hangs.
    return inSync() &&
           std::min(follower.silenceMs(), context_.nowMs() - revisionSinceMs_) >= kHungMs;
  }
  const bool heard = follower.hasMaster() && follower.silenceMs() < 5 * kHeartbeatMs;
  return inSync() && (!heard || context_.nowMs() - *vacantSinceMs_ >= kLeaseGraceMs);
}

// The replica goes on following until it sees that it has won. That is safe: the old master commits
// nothing without it, and it leads from whatever it has by then.
void Election::bid(std::uint64_t highestEpoch) {
  const std::uint64_t self = context_.identity.id();
  v1::Roster roster = view_->roster.value_or(v1::Roster());
  auto& members = *roster.mutable_members();
  if (findMember(roster, self) == nullptr) members.Add()->set_id(self);
  for (v1::Roster::Member& member : members) {
    // Forced on the group, this replica vouches for no other.
    member.set_in_sync(member.id() == self || (member.in_sync() && inSync()));
    if (member.id() == self) member.set_address(context_.address);
  }
  roster.set_epoch(std::max({roster.epoch(), highestEpoch, knownEpoch()}) + 1);
  roster.set_epoch_id(bid_);
  roster.set_master(self);
  swap(roster);
}

bool Election::renew(Master& master) {
  if (fixedMaster() != nullptr) return false;
  const bool fresh = !std::exchange(masterHasView_, true);
  if (!view_) {
    if (fresh) master.sawPresent(nullptr);
    return true;
  }
  const v1::Roster& own = master.roster();
  if (fresh) {
    const bool replaced = roster_ != nullptr && (roster_->master() != context_.identity.id() ||
                                                 roster_->epoch_id() != own.epoch_id());
    if (replaced || knownEpoch() > own.epoch()) return false;
    master.sawPresent(&view_->present);
    if (roster_ != nullptr && roster_->version() != own.version()) master.stored(*roster_);
  }
  if (!maySwap()) return true;
  if (roster_ == nullptr) {
    // Past any proposal, which slaves may have seen stored before etcd lost it.
    v1::Roster restored = own;
    restored.set_version(own.version() + 2);
    swap(restored);
  } else if (master.proposal()) {
    swap(*master.proposal());
  }
  return true;
}

bool Election::maySwap() const { return !swapping_ && context_.nowMs() >= swapNotBeforeMs_; }

void Election::swap(const v1::Roster& roster) {
  swapping_ = true;
  swapNotBeforeMs_ = context_.nowMs() + kSwapPauseMs;
  coordinator_.swap(view_->revision, roster, [this] { swapping_ = false; });
}

Status Election::force() {
  if (!view_) return Error(ErrorCode::kUnavailable, "this replica cannot reach etcd");
  if (const v1::Replica* other = fixedMaster()) {
    return Error(ErrorCode::kConflict, mixedGroup(other->address(), /*elects=*/true));
  }
  if (!vacantSinceMs_) {
    return Error(
        ErrorCode::kConflict,
        fmt::format("the master of broker group {} is alive. Use `gantry cluster transfer`",
                    context_.group()));
  }
  forcedUntilMs_ = context_.nowMs() + kForcedMs;
  return {};
}

std::vector<std::string> Election::replicas() const {
  std::vector<std::string> addresses;
  if (!view_) return addresses;
  for (const v1::Presence& replica : view_->present) addresses.push_back(replica.address());
  return addresses;
}

std::string Election::obstacle() const {
  if (!view_) return "etcd is out of reach";
  if (const v1::Replica* other = fixedMaster()) return mixedGroup(other->address(), true);
  if (roster_ == nullptr && anyHasLog()) {
    return fmt::format(
        "etcd has {} which log is complete. Start all replicas, and run `gantry cluster promote` "
        "on the one that is furthest along",
        view_->roster ? "gone back to an old roster, which does not say" : "no roster that says");
  }
  if (roster_ == nullptr) return fixed_.empty() ? "" : mixedGroup(fixed_.front().address(), true);
  if (!vacantSinceMs_) return "";
  const v1::Presence* best = nullptr;
  for (const v1::Roster::Member& member : roster_->members()) {
    const v1::Presence* up = member.in_sync() ? presenceOf(member.id()) : nullptr;
    if (up == nullptr) continue;
    if (proofOf(*up) != Proof::kLacking) return "";
    if (best == nullptr || rankOf(*up) > rankOf(*best)) best = up;
  }
  if (best != nullptr) {
    return fmt::format(
        "the replica at {} has restarted, and may have lost the end of its log. Bring another "
        "in-sync replica back to compare with, or trust its disk with `gantry cluster promote`",
        wire::quoted(best->address()));
  }
  return "no in-sync replica is up. Bring one back, or accept a loss with `gantry cluster promote`";
}

}  // namespace gantry::ha
