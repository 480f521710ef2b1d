#include "server/ha/master.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <utility>

#include "server/base/logging.h"
#include "server/base/same_proto.h"
#include "wire/errors.h"
#include "wire/rules.h"

namespace gantry::ha {
namespace {

using Member = v1::Roster::Member;

constexpr std::size_t kMaxSlaves = 32;
constexpr std::size_t kMaxAddressBytes = 300;
/// Time to store the removal of a slave that lags, before clients are turned away.
constexpr std::int64_t kRemovalMs = 500;
/// A master that is stalled for this long lets a slave try, which may reach the others.
constexpr std::int64_t kResignMs = 3000;
/// A master that has stood still for this long may have been replaced. It waits as long again for
/// that news, before it commits anything without a slave.
constexpr std::int64_t kOwnStallMs = 1000;
/// How often a master with a fixed role asks the name servers while a slave is silent.
constexpr std::int64_t kRenewalMs = 1000;
/// With fixed roles a master that starts may not know all its slaves. They get this long to
/// connect.
constexpr std::int64_t kGatheringMs = 30'000;
/// A slave that is out of sync and has been away for this long no longer holds the format level
/// back.
constexpr std::int64_t kGivenUpMs = 3'600'000;

bool vouchesFor(const v1::Roster& roster, std::uint64_t id) {
  return std::ranges::any_of(roster.members(), [id](const Member& member) {
    return member.id() == id && member.in_sync();
  });
}

void numberMembers(v1::Roster& roster) {
  for (Member& member : *roster.mutable_members()) {
    for (std::uint32_t number = 1; member.broker_id() == 0; ++number) {
      if (std::ranges::count(roster.members(), number, &Member::broker_id) == 0) {
        member.set_broker_id(number);
      }
    }
  }
}

v1::FollowResponse farewell(std::string why) {
  return wire::refusal<v1::FollowResponse>({ErrorCode::kUnavailable, std::move(why)});
}

}  // namespace

Master::Master(const Context& context, v1::Roster roster)
    : context_(context),
      gatheringUntilMs_(context.elects || context.journal().state().changedEnd() == LogOffset{}
                            ? kLongAgo
                            : context.nowMs() + kGatheringMs),
      diskAliveMs_(context.nowMs()),
      reviewedMs_(context.nowMs()) {
  for (const Member& member : roster.members()) {
    if (member.id() == context.identity.id()) continue;
    slaves_[member.id()] = {.address = member.address(),
                            .caughtUpMs = member.in_sync() ? context.nowMs() : kLongAgo,
                            .seenMs = context.nowMs(),
                            .heardMs = context.nowMs(),
                            .inSync = member.in_sync()};
  }
  stored(std::move(roster));
}

Master::~Master() {
  for (auto& [id, slave] : slaves_) {
    if (slave.feed) slave.feed->end(farewell("it has stepped down"));
  }
  context_.broker.replica().redirectReads("", 0);
  context_.journal().space().keepWithin("", {});
}

Result<std::shared_ptr<Feed>> Master::admit(const v1::FollowRequest::Hello& hello,
                                            std::shared_ptr<Feed::Writer> peer) {
  const auto known = slaves_.find(hello.replica());
  if (hello.replica() == context_.identity.id() ||
      (known != slaves_.end() && known->second.connected() && keepsUp(known->second) &&
       known->second.address != hello.address())) {
    return Error(ErrorCode::kConflict,
                 "another replica has the same id. If the data directory is a copy, delete "
                 "commitlog/replica in it");
  }
  if (hello.replica() == 0 || hello.address().empty() ||
      hello.address().size() > kMaxAddressBytes) {
    return Error(ErrorCode::kInvalidArgument, "a slave needs an id and an address");
  }
  const std::uint32_t formatLevel = std::max(hello.format_level(), 1U);
  if (const std::uint32_t needed = context_.journal().state().formatLevel(); formatLevel < needed) {
    return Error(ErrorCode::kUnsupported,
                 fmt::format("its log is at format level {}, and this slave reads only level {}. "
                             "Upgrade the slave to version {} or later",
                             needed, formatLevel, GANTRY_VERSION));
  }
  if (known == slaves_.end() && slaves_.size() >= kMaxSlaves) {
    const auto gone = std::ranges::find_if(slaves_, [](const auto& entry) {
      return !entry.second.connected() && !entry.second.awaited && !entry.second.inSync;
    });
    if (gone == slaves_.end()) {
      return Error(ErrorCode::kResourceExhausted,
                   fmt::format("a master has at most {} slaves", kMaxSlaves));
    }
    slaves_.erase(gone);
  }
  Slave& slave = slaves_[hello.replica()];
  if (slave.feed) slave.feed->end(farewell("the slave has connected again"));
  slave.address = hello.address();
  slave.forgotten = slave.trusted = false;
  slave.confirmed = {};  // The slave may have lost records since.
  slave.feed = std::make_shared<Feed>(context_, std::move(peer));
  slave.formatLevel = formatLevel;
  slave.seenMs = slave.heardMs = context_.nowMs();
  reviewFormat();
  reviewDueMs_ = kLongAgo;
  return slave.feed;
}

bool Master::keepsUp(const Slave& slave) const {
  return (slave.feed ? slave.feed->open() : slave.present) &&
         context_.nowMs() - slave.caughtUpMs <= context_.options.lagLimit.count();
}

bool Master::overdue(const Slave& slave) const {
  return slave.awaited &&
         context_.nowMs() - slave.caughtUpMs > context_.options.lagLimit.count() + kRemovalMs;
}

bool Master::suspect(const Slave& slave) const {
  if (context_.elects || !context_.hasNameServers || slave.forgotten || slave.trusted) return false;
  const std::int64_t limitMs = std::min(kRenewalMs, context_.options.lagLimit.count() / 2);
  return !slave.connected() || context_.nowMs() - slave.heardMs > limitMs;
}

bool Master::pinned(const Slave& slave) const {
  return synchronous() && slave.inSync && suspect(slave) && nameServerMs_ < slave.heardMs;
}

bool Master::fences(const Slave& slave) const {
  return suspect(slave) && context_.nowMs() - std::max(slave.heardMs, nameServerMs_) >= kLeaseMs;
}

bool Master::needsNameServer() const {
  const bool due = context_.nowMs() - nameServerMs_ >= kRenewalMs;
  return std::ranges::any_of(slaves_, [&](const auto& entry) {
    const Slave& slave = entry.second;
    return pinned(slave) || (due && (slave.trusted || suspect(slave)));
  });
}

void Master::heardNameServer(std::int64_t askedMs) {
  nameServerMs_ = std::max(nameServerMs_, askedMs);
  for (auto& [id, slave] : slaves_) slave.trusted = false;
  reviewDueMs_ = kLongAgo;
}

void Master::trust() {
  for (auto& [id, slave] : slaves_) slave.trusted = slave.trusted || suspect(slave);
  reviewDueMs_ = kLongAgo;
}

void Master::listen(Slave& slave) const {
  if (!slave.feed) return;
  if (std::exchange(slave.heardMs, slave.feed->heardMs()) != slave.feed->heardMs()) {
    slave.trusted = false;
  }
  if (slave.connected()) slave.seenMs = context_.nowMs();
  slave.confirmed = slave.feed->confirmed().value_or(slave.confirmed);
  slave.caughtUpMs = std::max(slave.caughtUpMs, slave.feed->caughtUpMs());
  // The feed's own time: it shows that the slave has the start of this epoch, and so all that
  // earlier masters committed.
  const bool close =
      context_.nowMs() - slave.feed->caughtUpMs() <= context_.options.lagLimit.count() / 2;
  slave.joining = !slave.inSync && canStore_ && slave.connected() && close;
}

void Master::review() {
  bool urgent = successor_ != 0 && !proposal_;
  for (auto& [id, slave] : slaves_) {
    listen(slave);
    urgent |= !proposal_ && slave.joining;
  }
  if (!urgent && context_.nowMs() < reviewDueMs_) return;
  reviewDueMs_ = context_.nowMs() + kTickMs;
  if (context_.nowMs() - std::exchange(reviewedMs_, context_.nowMs()) >= kOwnStallMs) {
    waryUntilMs_ = reviewedMs_ + kOwnStallMs;
  }

  dropGone();
  countReplicas();
  if (!proposal_ && canStore_) {
    v1::Roster wished = wishedRoster();
    if (!sameProto(wished, roster_)) {
      wished.set_version(roster_.version() + 1);
      proposal_ = std::move(wished);
    }
  }
  successor_ = 0;
  chooseAwaited();
  reviewStall();
  reviewDisk();
  reviewFormat();
}

void Master::dropGone() {
  std::erase_if(slaves_, [this](const auto& entry) {
    const Slave& former = entry.second;
    if (former.connected() || former.inSync || former.awaited) return false;
    if (former.forgotten) {
      return !proposal_ && std::ranges::count(roster_.members(), entry.first, &Member::id) == 0;
    }
    // A replica that has started afresh replaces its former self.
    return former.address == context_.address || std::ranges::any_of(slaves_, [&](auto& other) {
             return other.second.connected() && other.second.address == former.address;
           });
  });
}

bool Master::knows(const std::string& address) const {
  return std::ranges::any_of(slaves_, [&](auto& entry) { return entry.second.address == address; });
}

Status Master::forget(const std::string& address) {
  const auto refusal = [&](ErrorCode code, std::string_view why) {
    return Error(code, fmt::format("{} was not forgotten: {}", wire::quoted(address), why));
  };
  bool up = address == context_.address || std::ranges::count(presentAddresses_, address) > 0;
  std::size_t inSync = inSync_;
  for (const auto& [id, slave] : slaves_) {
    if (slave.address != address) continue;
    up |= slave.connected() && slave.feed->heard();
    inSync -= slave.inSync ? 1 : 0;
  }
  if (!canStore_) return refusal(ErrorCode::kUnavailable, "its master cannot reach etcd");
  if (up) return refusal(ErrorCode::kConflict, "it is up. Stop it first");
  if (!knows(address)) {
    return refusal(ErrorCode::kNotFound,
                   fmt::format("broker group {} has no such slave", context_.group()));
  }
  if (context_.elects && inSync < inSync_ && inSync < context_.options.minInSync.value_or(1)) {
    return refusal(ErrorCode::kConflict,
                   "minInSyncReplicas keeps it in the in-sync set. Start its replacement first");
  }
  for (auto& [id, slave] : slaves_) {
    if (slave.address != address) continue;
    if (slave.feed) slave.feed->end(farewell("an operator has had the slave forgotten"));
    slave.forgotten = true;
    slave.present = false;
  }
  reviewDueMs_ = kLongAgo;
  return {};
}

void Master::reviewFormat() const {
  if (context_.journal().state().formatLevel() >= broker::kNewestFormatLevel) return;
  broker::FormatObstacle obstacle{olderPresent_, context_.nowMs() < gatheringUntilMs_};
  for (const auto& [id, slave] : slaves_) {
    // A slave that is away may be having its upgrade undone.
    const bool reads = slave.connected() && slave.formatLevel >= broker::kNewestFormatLevel;
    const bool givenUp = !slave.inSync && context_.nowMs() - slave.seenMs >= kGivenUpMs;
    if (reads || givenUp) continue;
    obstacle.replica = slave.address.empty() ? "an unknown address" : slave.address;
  }
  context_.replicatedLog().setFormatObstacle(std::move(obstacle));
}

void Master::countReplicas() {
  std::set<std::string_view> addresses(presentAddresses_.begin(), presentAddresses_.end());
  addresses.insert(context_.address);
  for (const auto& [id, slave] : slaves_) {
    if (!slave.forgotten) addresses.insert(slave.address);
  }
  const bool needsSlave =
      context_.elects ? addresses.size() >= 3 : !context_.epoch().slaves_optional();
  minInSync_ = synchronous() ? context_.options.minInSync.value_or(needsSlave ? 2 : 1) : 1;
}

v1::Roster Master::wishedRoster() const {
  const auto added = [&](const Slave& slave) {
    return slave.joining && (!synchronous() || slave.confirmed >= context_.journal().committed());
  };
  std::size_t count = inSync_;
  for (const auto& [id, slave] : slaves_) count += added(slave) ? 1 : 0;

  std::size_t least = context_.elects ? minInSync_ : 1;
  if (!context_.elects && synchronous() && context_.nowMs() < waryUntilMs_) {
    least = std::max<std::size_t>(minInSync_, 2);
  }

  v1::Roster wished = roster_;
  wished.clear_members();
  const auto add = [&](std::uint64_t id, const std::string& address, bool inSync) {
    Member& member = *wished.add_members();
    const auto known = std::ranges::find(roster_.members(), id, &Member::id);
    if (known != roster_.members().end()) member = *known;
    member.set_id(id);
    member.set_address(address);
    member.set_in_sync(inSync);
  };
  add(context_.identity.id(), context_.address, true);
  for (const auto& [id, slave] : slaves_) {
    const bool removed = slave.inSync && !keepsUp(slave) && !pinned(slave) && count > least;
    if (removed) --count;
    const bool inSync = slave.inSync ? !removed : added(slave);
    if (inSync || !slave.forgotten) add(id, slave.address, inSync);
  }
  numberMembers(wished);
  if (vouchesFor(roster_, successor_) && vouchesFor(wished, successor_)) {
    wished.set_master(successor_);
    wished.set_epoch_id(0);
  }
  return wished;
}

void Master::chooseAwaited() {
  for (auto& [id, slave] : slaves_) {
    slave.awaited = synchronous() &&
                    (slave.inSync || slave.joining || (proposal_ && vouchesFor(*proposal_, id)));
  }
}

void Master::reviewStall() {
  fenced_ = std::ranges::any_of(slaves_, [this](const auto& entry) {
    return fences(entry.second) || (pinned(entry.second) && overdue(entry.second));
  });
  if (std::ranges::none_of(slaves_, [this](auto& entry) { return overdue(entry.second); })) {
    return stalledSinceMs_.reset();
  }
  if (!stalledSinceMs_) stalledSinceMs_ = context_.nowMs();
  if (!context_.elects || !canStore_ || context_.nowMs() - *stalledSinceMs_ < kResignMs) return;
  for (const auto& [id, slave] : slaves_) {
    // A slave that is still working through the log is only slow.
    const bool heard = slave.connected() && slave.feed->heard();
    if (slave.inSync && slave.present && !heard && overdue(slave)) successor_ = id;
  }
}

void Master::reviewDisk() {
  const LogOffset flushed = context_.replicatedLog().flushed();
  if (std::exchange(flushed_, flushed) != flushed || flushed >= context_.log().end()) {
    diskAliveMs_ = context_.nowMs();
  }
  if (!context_.elects || context_.nowMs() - diskAliveMs_ < kHungMs) return;
  const Result<std::uint64_t> successor = chooseSuccessor("");
  if (!successor) return;
  logWarning(fmt::format("the disk has finished no write for {} s", kHungMs / 1000));
  successor_ = *successor;
  diskAliveMs_ = context_.nowMs();
}

void Master::redirectReads() const {
  if (!context_.options.slaveReads) return;
  const auto reader = std::ranges::find_if(slaves_, [this](const auto& entry) {
    return entry.second.inSync && entry.second.connected() && keepsUp(entry.second);
  });
  if (reader == slaves_.end()) return context_.broker.replica().redirectReads("", 0);
  context_.broker.replica().redirectReads(reader->second.address, raw(reader->second.confirmed));
}

void Master::keepWithinSlaves() const {
  const auto hasAtLeast = [](const Slave& slave, std::uint64_t bytes) {
    return slave.inSync && slave.connected() && slave.feed->room().withReserve >= bytes;
  };
  const std::size_t needed = alone_ ? 0 : minInSync_ - 1;
  // Of the `needed` slaves with the most room, the one with the least.
  std::string_view address;
  broker::Room limit;
  for (const auto& [id, slave] : slaves_) {
    if (needed == 0 || !hasAtLeast(slave, limit.withReserve)) continue;
    const broker::Room room = slave.feed->room();
    const auto roomier = [&](const auto& other) {
      return hasAtLeast(other.second, room.withReserve);
    };
    if (std::cmp_less(std::ranges::count_if(slaves_, roomier), needed)) continue;
    address = slave.address;
    limit = room;
  }
  context_.journal().space().keepWithin(address, limit);
}

void Master::advance() {
  LogOffset limit = broker::ReplicatedLog::kNoLimit;
  for (const auto& [id, slave] : slaves_) {
    if (slave.awaited) limit = std::min(limit, slave.confirmed);
  }
  redirectReads();
  keepWithinSlaves();
  context_.replicatedLog().limitCommits(limit);
  for (const auto& [id, slave] : slaves_) {
    if (slave.feed) slave.feed->poll(slave.inSync);
  }
}

void Master::stored(v1::Roster roster) {
  roster_ = std::move(roster);
  proposal_.reset();
  inSync_ = 1;
  for (auto& [id, slave] : slaves_) {
    const bool inSync = vouchesFor(roster_, id);
    if (inSync != slave.inSync) {
      const std::string address = wire::quoted(slave.address);
      inSync ? logInfo(fmt::format("the slave at {} is in sync", address))
             : logWarning(fmt::format("the slave at {} is no longer in sync", address));
    }
    slave.inSync = inSync;
    inSync_ += inSync ? 1 : 0;
  }
  countReplicas();
  alone_ &= inSync_ < minInSync_;
  chooseAwaited();
  reviewDueMs_ = kLongAgo;
}

void Master::sawPresent(const std::vector<v1::Presence>* present) {
  canStore_ = present != nullptr;
  reviewDueMs_ = kLongAgo;
  if (present == nullptr) return;
  presentAddresses_.clear();
  olderPresent_.clear();
  for (const v1::Presence& replica : *present) {
    presentAddresses_.push_back(replica.address());
    if (replica.format_level() < broker::kNewestFormatLevel) olderPresent_ = replica.address();
  }
  for (auto& [id, slave] : slaves_) {
    slave.present = std::ranges::count(*present, id, &v1::Presence::id) > 0;
  }
}

Result<std::uint64_t> Master::chooseSuccessor(const std::string& address) const {
  std::uint64_t best = 0;
  for (const auto& [id, slave] : slaves_) {
    if (!slave.inSync || !slave.connected() || !keepsUp(slave)) continue;
    if (!address.empty() && slave.address != address) continue;
    if (best == 0 || slave.confirmed > slaves_.at(best).confirmed) best = id;
  }
  if (best == 0) {
    return Error(ErrorCode::kConflict,
                 fmt::format("broker group {} has no in-sync slave{}", context_.group(),
                             address.empty() ? "" : " at " + wire::quoted(address)));
  }
  if (canStore_) return best;
  return Error(ErrorCode::kUnavailable,
               fmt::format("the master of broker group {} cannot reach etcd", context_.group()));
}

bool Master::slavesHaveAll() const {
  return std::ranges::all_of(slaves_, [this](const auto& entry) {
    return !entry.second.connected() || !keepsUp(entry.second) || hasAll(entry.first);
  });
}

bool Master::hasAll(std::uint64_t slave) const {
  const auto found = slaves_.find(slave);
  return found != slaves_.end() && found->second.connected() &&
         found->second.confirmed >= context_.log().end();
}

std::string Master::appoint(std::uint64_t successor) {
  v1::FollowResponse order;
  order.set_take_over(true);
  const Slave& slave = slaves_.at(successor);
  slave.feed->end(std::move(order));
  return slave.address;
}

std::string Master::trouble() const {
  if (const Status& written = context_.journal().space().lastWrite(); !written) {
    return fmt::format("the broker's disk is full, and its reserve is used up: {}. Free some space",
                       written.error().message());
  }
  if (stalled()) {
    std::vector<std::string> missing;
    for (const auto& [id, slave] : slaves_) {
      if (fenced_ ? !suspect(slave) : !overdue(slave)) continue;
      missing.push_back(slave.address.empty() ? "an unknown address" : wire::quoted(slave.address));
    }
    if (fenced_) {
      return fmt::format(
          "the master of broker group {} hears neither a name server nor its slave at {}, so it "
          "may have been replaced. If it has not, run `gantry cluster promote --force {}`",
          context_.group(), fmt::join(missing, " and "), context_.address);
    }
    return fmt::format("the master of broker group {} gets no answer from its slave at {}, and {}",
                       context_.group(), fmt::join(missing, " and "),
                       canStore_ ? fmt::format("needs {} in-sync replicas", minInSync_)
                                 : "cannot reach etcd to go on without it");
  }
  if (takesSends()) return "";
  return fmt::format(
      "the master of broker group {} has {} in-sync slave{} and needs {}, so it stores no message. "
      "Bring a slave back",
      context_.group(), inSync_ == 1 ? "no" : std::to_string(inSync_ - 1), inSync_ > 2 ? "s" : "",
      minInSync_ - 1);
}

void Master::describe(v1::DescribeReplicaResponse& response) const {
  const std::size_t least = alone_ ? 1 : minInSync_;
  response.set_min_in_sync(fenced_ ? slaves_.size() + 1 : least);
  for (const auto& [id, slave] : slaves_) {
    v1::DescribeReplicaResponse::Slave& described = *response.add_slaves();
    described.set_address(slave.address);
    described.set_connected(slave.connected());
    // A slave that is kept in the in-sync set only for want of another is no copy to rely on.
    described.set_in_sync(slave.inSync && slave.connected() && keepsUp(slave) &&
                          slave.feed->confirmed());
    if (slave.connected()) described.set_lag_bytes(context_.log().end() - slave.confirmed);
  }
}

}  // namespace gantry::ha
