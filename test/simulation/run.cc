#include "test/simulation/run.h"

#include <list>
#include <optional>

#include "test/simulation/consumers.h"
#include "test/simulation/nemesis.h"
#include "test/simulation/prober.h"
#include "test/simulation/producer.h"
#include "test/simulation/replay_check.h"
#include "test/simulation/sdk_application.h"
#include "test/simulation/verdict.h"

namespace gantry::simulation {
namespace {

using namespace std::chrono_literals;
using broker::Broker;

constexpr int kRounds = 14;

std::vector<GroupRules> groupsOf(const Selection& selection) {
  std::vector<GroupRules> groups = {{.name = "plain"},
                                    {.name = "ordered", .ordered = true},
                                    {.name = "paid", .tag = "paid"},
                                    {.name = "split", .split = true},
                                    {.name = "split-ordered", .ordered = true, .split = true}};
  if (selection.sdk) groups.push_back({.name = "sdk", .ordered = true});
  return groups;
}

/// The rules of each kind of member that the group has.
std::vector<GroupRules> membersOf(const GroupRules& group) {
  if (!group.split) return {group};
  std::vector members(2, group);
  members[0].tag = "paid";
  members[1].tag = "unpaid";
  return members;
}

template <typename Request, typename Response>
Response mustSucceed(Replica& master, void (Broker::*method)(const Request&, Reply<Response>),
                     const Request& request) {
  Response response = master.call(method, request);
  require(!response.has_error(), "with no fault, a call has failed: {}",
          response.error().message());
  return response;
}

class Run {
 public:
  Run(std::uint64_t seed, const Selection& selection)
      : world_(seed, selection), group_(world_.group), groups_(groupsOf(selection)) {
    narrate(0, fmt::format("{}, {}, retention of {} ms", world_.setup.layout.name,
                           world_.setup.asyncFlush ? "ASYNC_FLUSH" : "SYNC_FLUSH",
                           world_.setup.retentionMs));
    configure();
    group_.startAll();
    define(group_.awaitMaster(group_.size() - 1));
    nemesis_.emplace(world_, admin_, selection);
    prober_.emplace(world_);
    producers_.emplace_back(world_, 1, Producer::Guard::kSequence);
    producers_.emplace_back(world_, 2, Producer::Guard::kDedupKey);
    streaming_.emplace_back(world_, groups_[0], "first");
    streaming_.emplace_back(world_, groups_[0], "second");
    streaming_.emplace_back(world_, groups_[1], "first");
    polling_.emplace_back(world_, groups_[1], "second");
    polling_.emplace_back(world_, groups_[2], "first");
    for (const GroupRules& split : {groups_[3], groups_[4]}) {
      const std::vector<GroupRules> members = membersOf(split);
      const std::size_t streams = world_.below(2);
      streaming_.emplace_back(world_, members[streams], "first");
      polling_.emplace_back(world_, members[1 - streams], "second");
    }
    keepReading(world_);
    if (selection.sdk) application_.emplace(world_, groups_.back());
  }

  void suffer() {
    for (int round = 0; round < kRounds; ++round) {
      group_.run(Milliseconds(world_.below(world_.chance(30) ? 300 : 3500)));
      // Until something is under way, as a rule.
      const std::size_t sent = world_.history.size();
      for (int steps = 0; steps < 200 && world_.history.size() == sent; ++steps) group_.step();
      for (auto steps = world_.below(30); steps > 0; --steps) group_.step();
      Replica& replica = world_.anyReplica();
      if (world_.chance(10) && replica.running()) {
        checkViewsEqualReplay(replica, world_.history, world_.auditor);
      }
      if (round == kRounds / 2) addQueue();
      nemesis_->strike();
    }
  }

  void drain() {
    world_.calm = true;
    if (application_) application_->stopSending();
    admin_.awaitWhole();
    world_.calendars.agree();
    // It outlasts the doubt of a step, and what a downtime that passed for one has postponed.
    if (world_.calendars.steppedBack()) world_.calendars.skip(Milliseconds(3h).count());
    // First without the long waits: those of timers, retries and abandoned transactions.
    awaitRest(/*holdsLeft=*/true);
    // After a full disk that rest overlooks leases, and a late call may yet ask for a long retry.
    if (world_.diskWasFull) group_.run(4s);
    compareViews();
    world_.calendars.skip(kLongWaitMs);
    awaitRest(/*holdsLeft=*/false);
    if (application_) application_->shutDown();
    world_.history.checkPublished();
    world_.auditor.checkHoldsReleased();
    compareViews();
  }

  void finish() {
    nemesis_->strikeLast();
    compareViews();
  }

 private:
  void configure() {
    broker::Options options = group_[0].brokerOptions;
    options.segmentBytes = 4096 << world_.below(4);
    options.checkpointBytes = 2000 << world_.below(7);
    options.retention = Milliseconds(world_.setup.retentionMs);
    if (world_.setup.asyncFlush) options.flushMode = broker::FlushMode::kAsync;
    // To free a full disk, a sixty-fourth of it must hold a few snapshots and acknowledgements.
    options.diskReservedBytes = world_.setup.expires() ? 1 << 20 : 64 << (10 + world_.below(5));
    options.transactionTimeout = 1s;
    options.transactionCheckInterval = 2s;
    options.transactionCheckMax = 3;
    for (std::size_t i = 0; i < group_.size(); ++i) group_[i].brokerOptions = options;
    if (!world_.setup.layout.masterHasRole) group_[0].options.role.reset();
  }

  void define(Replica& master) {
    v1::PutTopicRequest topic;
    topic.set_name(kTopic);
    topic.mutable_settings()->set_queues(1 + world_.below(3));
    topic.mutable_settings()->set_dedup_window_ms(Milliseconds(24h).count());
    mustSucceed(master, &Broker::putTopic, topic);
    topic.set_name(kProbeTopic);
    topic.mutable_settings()->set_queues(1);
    topic.mutable_settings()->set_dedup_window_ms(DedupProber::kWindowMs);
    mustSucceed(master, &Broker::putTopic, topic);
    for (const GroupRules& rules : groups_) {
      v1::PutGroupRequest group;
      group.set_name(rules.name);
      group.mutable_settings()->set_max_retries(3);
      group.mutable_settings()->add_retry_delays_ms(500);
      mustSucceed(master, &Broker::putGroup, group);
      for (const GroupRules& member : membersOf(rules)) found(master, member);
    }
  }

  /// Stores the group's start position and the member's filter, so that it is owed every message.
  void found(Replica& master, const GroupRules& member) {
    v1::ReceiveRequest receive;
    *receive.mutable_membership() = membershipOf(member, "founder-" + member.tag);
    bool answered = false;
    master.broker().receive(
        receive, [] { return false; }, [&](const auto&) { answered = true; });
    master.poll();
    require(group_.runUntil([&] { return answered; }), "the first Receive is not answered");
  }

  void addQueue() {
    v1::PutTopicRequest request;
    request.set_name(kTopic);
    request.set_mode(v1::PUT_MODE_UPDATE);
    request.mutable_settings()->set_queues(4);
    world_.network.call<v1::TopicResponse>(
        world_.network.pick(),
        [request](Broker& broker, auto reply) { broker.putTopic(request, reply); },
        [](const auto&, History::Source) {});
  }

  /// Asks without waiting. There is an answer only if all that the master has is committed.
  template <typename Response>
  static std::optional<Response> peek(Replica& master,
                                      void (Broker::*method)(const v1::NameRequest&,
                                                             Reply<Response>),
                                      const std::string& name) {
    v1::NameRequest request;
    request.set_name(name);
    const auto answer = std::make_shared<std::optional<Response>>();
    (master.broker().*method)(request, [answer](Response given) { *answer = std::move(given); });
    return *answer && !(*answer)->has_error() ? *answer : std::nullopt;
  }

  /// What has yet to come to rest, or nothing. Then the groups' progress has been checked too.
  std::string unrest(bool holdsLeft) {
    if (std::string flaw = admin_.flaw(); !flaw.empty()) return flaw;
    Replica* master = group_.master();
    if (!admin_.slavesHaveAll()) return master->describe().ShortDebugString();
    if (!std::ranges::all_of(producers_, &Producer::idle)) return "a producer awaits an answer";
    if (application_ && !application_->sentAll()) return "the SDK has yet to send all";
    const auto topic = peek(*master, &Broker::describeTopic, kTopic);
    if (!topic) return "the master does not answer";
    const std::uint64_t abandoned = master->broker().journal().state().holds().abandoned();
    if (topic->topic().open_transactions() > (holdsLeft ? abandoned : 0) ||
        (!holdsLeft && topic->topic().timers() > 0)) {
      return topic->ShortDebugString();
    }
    for (const GroupRules& rules : groups_) {
      const auto group = peek(*master, &Broker::describeGroup, rules.name);
      if (!group) return "the master does not answer";
      const v1::Subscription& progress = group->group().subscriptions(0);
      // A message that has failed on a full disk waits out its retry's delay in its queue.
      if (holdsLeft && world_.diskWasFull && progress.lag() > 0) continue;
      if (progress.lag() > 0 || progress.in_flight() > 0 ||
          (!holdsLeft && progress.retrying() > 0)) {
        return group->ShortDebugString();
      }
      require(progress.expired() == 0, "retention has dropped messages of {}", rules.name);
      require(group->group().dead_letters() == world_.history.deadLetters(rules.name),
              "{} has lost a dead letter, or has one twice", rules.name);
      // A member that returns with a dropped filter takes a moment to find what was passed over.
      std::string owed = world_.history.owedTo(rules, progress.retrying());
      if (!owed.empty()) return owed;
    }
    return "";
  }

  void awaitRest(bool holdsLeft) {
    admin_.await("the faults have stopped, and it does not drain",
                 [&] { return unrest(holdsLeft); });
  }

  void compareViews() {
    for (std::size_t i = 0; i < group_.size(); ++i) {
      if (group_[i].running()) checkViewsEqualReplay(group_[i], world_.history, world_.auditor);
    }
  }

  World world_;
  testing::SimulatedGroup& group_;
  const std::vector<GroupRules> groups_;
  Operator admin_{world_};
  std::optional<Nemesis> nemesis_;
  std::optional<DedupProber> prober_;
  std::list<Producer> producers_;
  std::list<StreamConsumer> streaming_;
  std::list<PollingConsumer> polling_;
  std::optional<SdkApplication> application_;
};

}  // namespace

void runSeed(std::uint64_t seed, const Selection& selection) {
  Run run(seed, selection);
  run.suffer();
  run.drain();
  run.finish();
}

}  // namespace gantry::simulation
