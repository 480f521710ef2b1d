#include "test/simulation/operator.h"

#include <algorithm>
#include <utility>

#include "test/simulation/verdict.h"

namespace gantry::simulation {
namespace {

constexpr std::int64_t kRecoveryLimitMs = 120'000;
constexpr std::int64_t kLookIntervalMs = 430;
/// How long a group is left to find a master by itself.
constexpr std::int64_t kPatienceMs = 5000;

const store::CommitLog& logOf(Replica& replica) { return replica.broker().journal().log(); }
const v1::Epoch& epochOf(Replica& replica) { return replica.broker().journal().state().epoch(); }

}  // namespace

void Operator::relent() {
  narrate(world_.group.steadyMs(), "all faults end");
  world_.endFaults();
  world_.group.startAll();
}

void Operator::await(std::string_view expectation, const Check& check, Licence licence) {
  testing::SimulatedGroup& group = world_.group;
  const std::int64_t deadlineMs = group.steadyMs() + kRecoveryLimitMs;
  std::int64_t ledMs = group.steadyMs();
  for (std::string cause = "?"; !cause.empty(); cause = check()) {
    require(group.steadyMs() < deadlineMs, "{}: {}", expectation, cause);
    if (group.master() != nullptr) ledMs = group.steadyMs();
    attend(licence, group.steadyMs() - ledMs >= kPatienceMs);
    group.run(Milliseconds(kLookIntervalMs));
  }
}

void Operator::attend(Licence licence, bool leaderlessForLong) {
  world_.endFaults();
  world_.group.startAll();  // As a supervisor would, also one that has met an old fault.
  const bool mayPromote = licence != Licence::kNone;
  // A master that has led with no log to compare with cannot vouch for what a slave has more.
  const bool mayRejoin = licence == Licence::kRejoin || !world_.setup.alwaysTwoCopies();
  // Nor can a slave tell what it had there, if its log is damaged at that place.
  const auto inDoubt = [this](Replica& replica) {
    Replica* master = world_.group.master();
    return replica.logDamaged() && master != nullptr &&
           std::ranges::any_of(master->broker().journal().state().epochs(), &v1::Epoch::unproven);
  };
  if (mayPromote && leaderlessForLong) promoteFurthest();
  for (Replica* replica : world_.replicas) {
    if (!replica->up()) {
      // A fixed master refuses its damaged log, and heals as a slave of its successor.
      if (mayPromote && replica->logDamaged() && world_.group.master() != nullptr) {
        replica->options.role = ha::Role::kSlave;
      }
    } else if ((mayRejoin || inDoubt(*replica)) && replica->describe().diverged()) {
      narrate(world_.group.steadyMs(), "the operator lets " + replica->address + " rejoin");
      count("rejoins");
      replica->begin(&ha::Node::rejoin, {});
    }
  }
}

void Operator::promoteFurthest() {
  const auto reach = [](Replica& replica) {
    return std::pair(epochOf(replica).number(), logOf(replica).end());
  };
  Replica* furthest = nullptr;
  for (Replica* replica : world_.replicas) {
    if (!replica->running() || logOf(*replica).damage() != nullptr) continue;
    if (furthest == nullptr || reach(*replica) > reach(*furthest)) furthest = replica;
  }
  if (furthest == nullptr) return;
  const auto answer = furthest->begin(&ha::Node::promote, {});
  if (*answer && (*answer)->has_error()) return;
  narrate(world_.group.steadyMs(), "the operator promotes " + furthest->address);
  count("promotions");
}

void Operator::transferTo(Replica& successor) {
  v1::TransferRequest request;
  request.set_to(successor.address);
  const auto answer = world_.group.master()->begin(&ha::Node::transfer, request);
  world_.group.runUntil([&] { return answer->has_value(); });
  awaitWhole();
}

void Operator::awaitWhole(Licence licence) {
  narrate(world_.group.steadyMs(), "all faults end, until the group is whole");
  await(
      "the faults have stopped, and the group is not whole", [this] { return flaw(); }, licence);
  narrate(world_.group.steadyMs(), "the group is whole");
}

bool Operator::awaitSteady() {
  awaitWhole();
  return std::ranges::none_of(world_.replicas, &Replica::viewsDamaged);
}

std::string Operator::flawOf(Replica& replica) {
  if (!replica.running()) return "is down";
  if (!replica.logDamaged()) return "";
  // As its next scrub would, this makes it notice.
  const store::CommitLog& log = logOf(replica);
  const auto read = log.scan(log.begin(), log.written(), [](auto&) { return Status(); });
  if (!read || log.damage() != nullptr) return "has not healed: " + replica.describe().trouble();
  return log.begin() > world_.auditor.trimmedTo() ? "lacks a segment that was never trimmed" : "";
}

std::string Operator::flaw() {
  std::string found;
  for (Replica* replica : world_.replicas) {
    const std::string own = flawOf(*replica);
    if (!own.empty()) found = replica->address + " " + own;
  }
  if (!found.empty()) return found;
  Replica* master = world_.group.master();
  if (master == nullptr) return "there is no master: " + world_.group[0].describe().trouble();
  const v1::Epoch& epoch = epochOf(*master);
  for (Replica* replica : world_.replicas) {
    if (epochOf(*replica).id() != epoch.id() ||
        raw(logOf(*replica).synced()) <= epoch.log_offset()) {
      return "one lacks its master's epoch: " + replica->describe().ShortDebugString();
    }
  }
  const v1::DescribeReplicaResponse description = master->describe();
  const auto inSync =
      std::ranges::count_if(description.slaves(), [](auto& slave) { return slave.in_sync(); });
  if (std::cmp_not_equal(inSync + 1, world_.group.size())) return description.ShortDebugString();
  // The master may have yet to learn that its proposal to drop a slave was stored.
  const bool recorded = !world_.setup.elects() || world_.group.etcdHasAllInSync();
  return recorded ? "" : "etcd does not have all replicas as in sync";
}

bool Operator::slavesHaveAll() {
  Replica* master = world_.group.master();
  if (master == nullptr) return false;
  const auto complete = std::ranges::count_if(master->describe().slaves(), [](auto& slave) {
    return slave.in_sync() && slave.lag_bytes() == 0;
  });
  return std::cmp_equal(complete + 1, world_.group.size());
}

}  // namespace gantry::simulation
