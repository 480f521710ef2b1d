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
constexpr std::int64_t kSwapPauseMs = 100;
constexpr std::int64_t kForcedMs = 5000;

const v1::Roster::Member* findMember(const v1::Roster& roster, std::uint64_t id) {
  const auto found = std::ranges::find(roster.members(), id, &v1::Roster::Member::id);
  return found == roster.members().end() ? nullptr : &*found;
}

/// Of two torn logs, the greater has all that the other has. The id makes just one of them bid.
auto rankOf(const v1::Presence& torn) {
  return std::tuple(torn.unproven().epoch(), torn.unproven().log_end(), torn.id());
}

}  // namespace

Election::Election(const Context& context, Coordinator& coordinator, std::uint64_t seed)
    : context_(context), coordinator_(coordinator), random_(seed), bid_(random_() | 1) {}

void Election::announce(bool settled) {
  const bool torn = context_.identity.torn();
  const std::uint64_t epoch = context_.epoch().number();
  const std::uint64_t end = raw(context_.log().end());
  const bool moved =
      announced_.unproven().epoch() != epoch || announced_.unproven().log_end() != end;
  if (announced_.id() == context_.identity.id() && announced_.has_log() == context_.hasLog() &&
      announced_.has_unproven() == torn && (!torn || settled || !moved)) {
    return;
  }
  v1::Presence presence;
  presence.set_id(context_.identity.id());
  presence.set_address(context_.address);
  presence.set_has_log(context_.hasLog());
  presence.set_format_level(broker::kNewestFormatLevel);
  if (torn) {
    presence.mutable_unproven()->set_epoch(epoch);
    presence.mutable_unproven()->set_log_end(end);
  }
  coordinator_.announce(announced_ = std::move(presence));
}

void Election::saw(const std::optional<Coordinator::View>& view) {
  if (!view_ || !view || view->revision != view_->revision) {
    swapNotBeforeMs_ = kLongAgo;
    vacantSinceMs_.reset();
    revisionSinceMs_ = context_.nowMs();
  }
  view_ = view;
  masterHasView_ = false;
  if (!view) return;
  // A master that is back with a torn log does not lead until it is elected again.
  const v1::Presence* leader = view->roster ? presenceOf(view->roster->master()) : nullptr;
  if (leader != nullptr && !leader->has_unproven()) {
    vacantSinceMs_.reset();
  } else if (!vacantSinceMs_) {
    vacantSinceMs_ = context_.nowMs();
  }
  if (!view->roster) return;
  const v1::Roster& roster = *view->roster;
  settledEpoch_ = roster.epoch();
  const v1::Roster::Member* master = findMember(roster, roster.master());
  const bool another = master != nullptr && master->address() != context_.address &&
                       master->id() != context_.identity.id();
  masterAddress_ = another ? master->address() : "";
  if (const auto* self = findMember(roster, context_.identity.id())) {
    brokerId_ = std::max(self->broker_id(), 1U);
  }
}

// Following the wrong one is harmless, for a follower checks its master's epoch.
void Election::saw(const std::vector<v1::Replica>& replicas) {
  if (view_) return;
  std::uint64_t highest = settledEpoch_;
  for (const v1::Replica& other : replicas) {
    if (!other.master() || other.epoch() < highest || other.address() == context_.address) continue;
    highest = other.epoch();
    masterAddress_ = other.address();
  }
}

const v1::Presence* Election::presenceOf(std::uint64_t id) const {
  const auto found = std::ranges::find(view_->present, id, &v1::Presence::id);
  return found == view_->present.end() ? nullptr : &*found;
}

bool Election::present(std::uint64_t id) const { return view_ && presenceOf(id) != nullptr; }

// A committed record is on every in-sync replica, and damage is taken to hit only one of them.
bool Election::whole() const {
  if (!announced_.has_unproven()) return true;
  bool compared = false;
  bool awaited = false;
  for (const v1::Roster::Member& member : view_->roster->members()) {
    if (!member.in_sync() || member.id() == announced_.id()) continue;
    if (const v1::Presence* other = presenceOf(member.id())) {
      if (!other->has_unproven() || rankOf(*other) > rankOf(announced_)) return false;
      compared = true;
    } else {
      // One that is back under another id has no log to compare with.
      awaited |= std::ranges::count(view_->present, member.address(), &v1::Presence::address) == 0;
    }
  }
  return compared || !awaited;
}

bool Election::inSync() const {
  const v1::Roster::Member* self =
      view_ && view_->roster ? findMember(*view_->roster, context_.identity.id()) : nullptr;
  return self != nullptr && self->in_sync();
}

std::optional<Mandate> Election::claim(const Follower& follower, std::uint64_t highestEpoch) {
  const std::uint64_t self = context_.identity.id();
  if (!view_) return std::nullopt;
  const std::optional<v1::Roster>& roster = view_->roster;
  if (roster && roster->master() == self && roster->epoch_id() == bid_) {
    Mandate mandate{.roster = *roster};
    mandate.epoch.set_number(roster->epoch());
    mandate.epoch.set_id(std::exchange(bid_, random_() | 1));
    mandate.epoch.set_master(self);
    mandate.epoch.set_synchronous(true);
    mastersRevision_ = view_->revision;
    masterHasView_ = false;
    forcedUntilMs_ = kLongAgo;
    return mandate;
  }
  if (maySwap() && present(self) && (roster ? maySucceed(follower) : mayFound(follower))) {
    bid(highestEpoch);
  }
  return std::nullopt;
}

bool Election::anyHasLog() const {
  return context_.hasLog() || std::ranges::any_of(view_->present, &v1::Presence::has_log);
}

// Without a roster, only a running master knows which logs are complete. It stores its own again.
bool Election::mayFound(const Follower& follower) const {
  if (context_.nowMs() < forcedUntilMs_) return true;
  return !follower.hasMaster() && !anyHasLog() &&
         context_.nowMs() - *vacantSinceMs_ >= kFoundingPauseMs;
}

bool Election::maySucceed(const Follower& follower) const {
  if (vacantSinceMs_ && context_.nowMs() < forcedUntilMs_) return true;
  if (!whole()) return false;
  if (view_->roster->master() == context_.identity.id()) return true;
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
  roster.set_epoch(std::max(roster.epoch(), highestEpoch) + 1);
  roster.set_epoch_id(bid_);
  roster.set_master(self);
  swap(roster);
}

bool Election::uphold(Master& master) {
  const bool fresh = !std::exchange(masterHasView_, true);
  if (!view_) {
    if (fresh) master.sawPresent(nullptr);
    return true;
  }
  const std::optional<v1::Roster>& roster = view_->roster;
  if (fresh) {
    if (roster && (roster->master() != context_.identity.id() ||
                   roster->epoch_id() != master.roster().epoch_id())) {
      return false;
    }
    master.sawPresent(&view_->present);
    if (std::exchange(mastersRevision_, view_->revision) != view_->revision && roster) {
      master.stored(*roster);
    }
  }
  if (maySwap() && (!roster || master.proposal())) {
    swap(roster ? *master.proposal() : master.roster());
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
  if (!view_->roster && anyHasLog()) {
    return "etcd has no roster that says which log is complete. Start all replicas, and run "
           "`gantry cluster promote` on the one that is furthest along";
  }
  if (!view_->roster || !vacantSinceMs_) return "";
  const auto up = [&](const auto& member) { return member.in_sync() && present(member.id()); };
  const auto& members = view_->roster->members();
  const auto candidate = std::ranges::find_if(members, up);
  if (candidate != members.end()) {
    const bool alone = std::ranges::count_if(members, up) == 1;
    if (!alone || !presenceOf(candidate->id())->has_unproven()) return "";
    return fmt::format(
        "the only in-sync replica that is up, at {}, has a torn log. Bring another back to show "
        "that it is whole, or trust its disk with `gantry cluster promote`",
        wire::quoted(candidate->address()));
  }
  return "no in-sync replica is up. Bring one back, or accept a loss with `gantry cluster promote`";
}

}  // namespace gantry::ha
