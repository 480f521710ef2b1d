#include "server/ha/static_leader.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/base/logging.h"
#include "wire/rules.h"

namespace gantry::ha {
namespace {

constexpr std::int64_t kNameServerPatienceMs = 2000;
/// How long a master that starts waits for the answers of slaves that it can do without.
constexpr std::int64_t kSlavePatienceMs = 1000;
/// How long a master that has handed over waits for its successor to show.
constexpr std::int64_t kSuccessorPatienceMs = 10'000;

}  // namespace

StaticLeader::StaticLeader(const Context& context, store::FileSystem& files, std::uint64_t seed)
    : context_(context), file_(context, files), random_(seed) {
  if (context.hasNameServers) uninformedSinceMs_ = context.nowMs();
  const Result<LogOffset> lost = context.healing.readLostEnd();
  if (!lost) logWarning(lost.error().message());
  lostEnd_ = lost ? *lost : context.log().end() + 1;
}

void StaticLeader::saw(const std::vector<v1::Replica>& replicas) {
  if (!replicas.empty()) uninformedSinceMs_.reset();
  others_ = replicas;
  // Drops this replica's own entries, also those that an earlier run has left.
  std::erase_if(others_, [&](auto& replica) { return replica.address() == context_.address; });
  const v1::Replica* best = nullptr;
  for (const v1::Replica& replica : others_) {
    if (replica.master() && !replica.elects() &&
        (best == nullptr ||
         std::pair(replica.epoch(), replica.id()) > std::pair(best->epoch(), best->id()))) {
      best = &replica;
    }
  }
  // With no master listed, the last known one stays: it is the name servers that may have lost
  // sight of it.
  if (best != nullptr) masterAddress_ = best->address();
}

bool StaticLeader::entitled() const {
  const v1::Epoch& last = context_.epoch();
  // A lone broker has no id. It leads whoever led its log before, as when that is a backup.
  const std::uint64_t self = context_.identity.id();
  return last.appointed() && self != 0
             ? last.master() == self
             : context_.options.role != Role::kSlave && !context_.identity.demoted();
}

bool StaticLeader::hasLed() const {
  return ownEpoch_ != 0 && ownEpoch_ <= context_.epoch().number();
}

const v1::Replica* StaticLeader::rival(std::uint64_t epoch) const {
  const auto found = std::ranges::find_if(others_, [epoch](const v1::Replica& other) {
    return other.epoch() > epoch || (other.master() && other.epoch() == epoch);
  });
  return found == others_.end() ? nullptr : &*found;
}

const v1::Replica* StaticLeader::elector() const {
  const auto found = std::ranges::find_if(
      others_, [](const v1::Replica& other) { return other.elects() && other.epoch() > 0; });
  return found == others_.end() ? nullptr : &*found;
}

void StaticLeader::inquire(const Follower& follower) {
  // A log that is being cut to fit another master's must not be added to.
  if (hasLed() || followed_ || follower.diverged() || !entitled() || context_.logEmpty() ||
      context_.storage().unloggedChanges) {
    return inquiry_.reset();
  }
  if (!inquiry_) inquiry_.emplace(context_);
  for (const auto& member : file_.roster().members()) {
    if (member.id() != context_.identity.id()) inquiry_->ask(member.address());
  }
  for (const v1::Replica& other : others_) inquiry_->ask(other.address());
  inquiry_->poll();
  if (const std::string* later = inquiry_->later(); later != nullptr && masterAddress_.empty()) {
    masterAddress_ = *later;
  }
}

bool StaticLeader::informed() const {
  if (!uninformedSinceMs_ || (inquiry_ && inquiry_->answered())) return true;
  // An empty log may be that of a master which has lost its disk.
  const bool replaceable = context_.logEmpty() || file_.hasSlaves() ||
                           context_.options.role == Role::kSyncMaster ||
                           context_.epoch().synchronous() || context_.epoch().appointed();
  return !replaceable && context_.nowMs() - *uninformedSinceMs_ >= kNameServerPatienceMs;
}

bool StaticLeader::showedItsLog(const v1::Roster::Member& slave) const {
  return slave.in_sync() && slave.id() != file_.roster().master() && inquiry_ &&
         inquiry_->shownBy(slave.id());
}

bool StaticLeader::proven() const {
  return std::ranges::any_of(file_.roster().members(),
                             [this](const auto& member) { return showedItsLog(member); });
}

const v1::Roster::Member* StaticLeader::awaitedSlave() const {
  if (file_.stopped() || !context_.epoch().synchronous() || proven()) return nullptr;
  const auto& members = file_.roster().members();
  const auto found = std::ranges::find_if(members, [this](const auto& member) {
    return member.in_sync() && member.id() != file_.roster().master() &&
           member.address() != context_.address && inquiry_->answerOf(member.address()) == nullptr;
  });
  return found == members.end() ? nullptr : &*found;
}

bool StaticLeader::lacksTail() const { return context_.log().end() < lostEnd_ && !proven(); }

bool StaticLeader::cleared() const {
  if (lacksTail()) return false;
  if (!inquiry_) return true;
  if (inquiry_->ahead() != nullptr || inquiry_->later() != nullptr || awaitedSlave() != nullptr) {
    return false;
  }
  const auto silent = [this](const auto& other) {
    return other.address() != context_.address && inquiry_->answerOf(other.address()) == nullptr;
  };
  const auto expected = [&](const v1::Roster::Member& member) {
    return member.id() != file_.roster().master() && (member.in_sync() || uninformedSinceMs_) &&
           silent(member);
  };
  return inquiry_->ageMs() >= kSlavePatienceMs ||
         (std::ranges::none_of(others_, silent) &&
          std::ranges::none_of(file_.roster().members(), expected));
}

std::optional<LeaderGrant> StaticLeader::claim(const Follower& follower,
                                               std::uint64_t highestEpoch) {
  followed_ |= follower.hasMaster();
  inquire(follower);
  const std::uint64_t last = context_.epoch().number();
  const bool forced = std::exchange(forced_, false);
  const bool ordered = forced || follower.toldToTakeOver();
  const bool outrun = heardOf_ > last || highestEpoch > std::max(last, ownEpoch_);
  if (!ordered && (followed_ || follower.diverged() || !entitled() || outrun ||
                   context_.nowMs() < yieldingUntilMs_ || rival(last) != nullptr ||
                   elector() != nullptr || !informed() || !cleared())) {
    return std::nullopt;
  }
  highestEpoch = std::max({highestEpoch, heardOf_, last});
  for (const v1::Replica& other : others_) highestEpoch = std::max(highestEpoch, other.epoch());
  if (const std::string* later = inquiry_ ? inquiry_->later() : nullptr) {
    highestEpoch = std::max(highestEpoch, inquiry_->answerOf(*later)->epoch);
  }
  LeaderGrant given = grant(ordered, highestEpoch);
  given.forced = forced;
  const bool replaces = context_.epoch().master() != context_.identity.id() || highestEpoch > last;
  if (forced && replaces) given.waitMs = kLeaseMs;
  if (std::exchange(lostEnd_, {}) != LogOffset{}) context_.healing.forgetLostEnd();
  inquiry_.reset();
  masterAddress_.clear();
  followed_ = false;
  ownEpoch_ = given.epoch.number();
  return given;
}

LeaderGrant StaticLeader::grant(bool ordered, std::uint64_t highestEpoch) {
  const v1::Epoch& last = context_.epoch();
  const std::uint64_t self = context_.identity.id();
  const bool own = last.master() == self || last.master() == 0 || self == 0;

  LeaderGrant given;
  given.roster.set_master(self);
  for (const v1::Roster::Member& member : file_.roster().members()) {
    if (!own || member.id() == file_.roster().master()) continue;
    v1::Roster::Member& slave = *given.roster.add_members() = member;
    slave.set_in_sync(showedItsLog(member));
  }

  v1::Epoch& epoch = given.epoch;
  epoch.set_number(own && !ordered ? highestEpoch + 1
                                   : (highestEpoch / kEpochsPerMaster + 1) * kEpochsPerMaster);
  epoch.set_id(random_());
  epoch.set_master(self);
  epoch.set_appointed(self != 0 && (ordered || last.appointed()));
  epoch.set_unproven(own && !hasLed() && !context_.logEmpty() && !proven());
  const std::optional<Role>& role = context_.options.role;
  if (role == Role::kSlave) {
    epoch.set_synchronous(last.synchronous());
    epoch.set_slaves_optional(last.slaves_optional());
  } else if (role) {
    epoch.set_synchronous(role == Role::kSyncMaster);
  } else {
    epoch.set_synchronous(!given.roster.members().empty());
    epoch.set_slaves_optional(epoch.synchronous());
  }
  return given;
}

std::optional<v1::Epoch> StaticLeader::epochForSlaves() {
  const v1::Epoch& last = context_.epoch();
  if (context_.options.role || last.synchronous() || heardOf_ > last.number()) return std::nullopt;
  v1::Epoch next = last;
  next.set_number(last.number() + 1);
  next.set_id(random_());
  next.set_synchronous(true);
  next.set_slaves_optional(true);
  next.clear_unproven();
  ownEpoch_ = next.number();
  return next;
}

bool StaticLeader::renew(Master& master) {
  if (master.proposal()) {
    file_.store(*master.proposal());
    master.stored(*master.proposal());
  }
  file_.poll();
  const std::uint64_t epoch = context_.epoch().number();
  // Of two masters with one epoch, which share a brokerName by mistake, the higher id stays.
  const auto beats = [&](const v1::Replica& other) {
    return other.epoch() > epoch ||
           (other.master() && other.epoch() == epoch && other.id() > context_.identity.id());
  };
  return !std::exchange(handedOver_, false) && heardOf_ <= epoch &&
         std::ranges::none_of(others_, beats);
}

void StaticLeader::handOver(Master& master, std::uint64_t successor) {
  masterAddress_ = master.appoint(successor);
  yieldingUntilMs_ = context_.nowMs() + kSuccessorPatienceMs;
  handedOver_ = true;
}

Status StaticLeader::force() {
  if (const v1::Replica* other = elector()) {
    return Error(ErrorCode::kConflict, mixedGroup(other->address(), /*elects=*/false));
  }
  forced_ = true;
  return {};
}

std::vector<std::string> StaticLeader::replicas() const {
  std::vector<std::string> addresses(others_.size());
  std::ranges::transform(others_, addresses.begin(), [](auto& other) { return other.address(); });
  return addresses;
}

std::string StaticLeader::obstacle() const {
  if (const v1::Replica* other = elector()) return mixedGroup(other->address(), /*elects=*/false);
  const auto outrun = [](const std::string& address, std::string_view how) {
    return fmt::format("the replica at {} {} run `gantry cluster promote` on the replica",
                       wire::quoted(address), how);
  };
  if (const std::string* ahead = inquiry_ ? inquiry_->ahead() : nullptr) {
    return outrun(*ahead, "has records that this master has lost. If they cannot be copied back,");
  }
  constexpr std::string_view kLater =
      "has seen a later master than this log has. Bring that master back, or";
  if (const v1::Replica* other = entitled() ? rival(context_.epoch().number()) : nullptr) {
    return other->master() ? "" : outrun(other->address(), kLater);
  }
  if (!inquiry_) return uninformedSinceMs_ ? "no name server has answered" : "";
  if (const std::string* later = inquiry_->later()) return outrun(*later, kLater);
  if (lacksTail()) {
    return fmt::format(
        "this master has lost log offsets {} to {}, which it may have acknowledged, and no slave "
        "that was in sync has shown its log. Bring such a slave back with its log, or accept the "
        "loss with `gantry cluster promote {}`",
        raw(context_.log().end()), raw(lostEnd_), context_.address);
  }
  if (const v1::Roster::Member* slave = awaitedSlave()) {
    return fmt::format(
        "this master stopped uncleanly, and may have lost the end of its log. Bring back its slave "
        "at {} to compare with, or trust its disk with `gantry cluster promote {}`",
        wire::quoted(slave->address()), context_.address);
  }
  if (informed()) return "";
  return fmt::format(
      "no name server or slave has answered, so this master may have been replaced. If it has not, "
      "run `gantry cluster promote --force {}`",
      context_.address);
}

}  // namespace gantry::ha
