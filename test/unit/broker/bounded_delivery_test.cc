// Delivery takes the state thread only for slices, and the broker's memory only up to a bound.

#include <fmt/core.h>

#include <array>
#include <functional>
#include <map>
#include <set>

#include "server/broker/admin/metrics_snapshot.h"
#include "server/broker/journal/journal.h"
#include "test/unit/broker/operator_log.h"
#include "test/unit/broker/simulated_broker.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

class BoundedDeliveryTest : public ::testing::Test {
 protected:
  using Consumer = SimulatedBroker::Stream;
  static constexpr std::size_t kPropertyBytes = 16'000;
  static constexpr int kClauses = 600;
  /// At least so many slices pass while slowFilter() reads one message to the end.
  static constexpr int kSlicesPerTest = 16;

  /// What happened until the broker came to rest.
  struct Work {
    int polls = 0;
    std::uint64_t mostLoggedAtOnce = 0;
  };

  void start(std::uint32_t queues = 1) {
    ASSERT_TRUE(sim_.start());
    sim_.createTopic(queues);
  }

  std::uint64_t logEnd() { return raw(sim_.broker().journal().log().end()); }
  Work observe(const std::function<void()>& begin) {
    Work work;
    std::uint64_t before = logEnd();
    begin();
    for (bool more = true;; ++work.polls) {
      work.mostLoggedAtOnce = std::max(work.mostLoggedAtOnce, logEnd() - before);
      before = logEnd();
      if (!more) return work;
      more = sim_.step();
    }
  }

  /// It reads the whole property once for each clause, and only the last can match.
  static v1::Filter slowFilter(const std::string& wanted) {
    v1::Filter filter;
    for (int i = 0; i < kClauses; ++i) *filter.mutable_sql() += "p LIKE '%zz%' OR ";
    *filter.mutable_sql() += fmt::format("TAGS = '{}'", wanted);
    return filter;
  }
  static v1::Membership slowMember(const std::string& wanted, const std::string& group = "g") {
    v1::Membership made = membership(group, wanted);
    *made.mutable_filter() = slowFilter(wanted);
    return made;
  }
  /// Each has its id as its tag.
  void sendWithLongProperty(const std::vector<std::string>& ids) {
    for (const std::string& id : ids) {
      v1::Message made = message(id);
      made.set_tag(id);
      v1::Property& property = *made.add_properties();
      property.set_name("p");
      property.set_value(std::string(kPropertyBytes, 'a'));
      sim_.send({made});
    }
  }
  void askFor(const v1::Membership& member, std::vector<std::string>& ids) {
    v1::ReceiveRequest request;
    *request.mutable_membership() = member;
    request.set_wait_ms(5000);
    sim_.broker().receive(
        request, [] { return false; },
        [&ids](const v1::ReceiveResponse& response) {
          for (const auto& got : response.messages()) ids.push_back(got.stored().message().id());
        });
  }

  void sendLarge(int count) {
    for (int i = 0; i < count; ++i) {
      v1::Message made = message(std::to_string(i));
      made.set_body(std::string(1 << 20, 'x'));
      sim_.send({made});
    }
  }
  /// Their ids count up from 0, and their keys take turns.
  void sendKeyed(int count, int keys) {
    std::vector<v1::Message> batch;
    for (int i = 0; i < count; ++i) {
      batch.push_back(message(std::to_string(i), "k" + std::to_string(i % keys)));
      if (batch.size() == 1000 || i + 1 == count) sim_.send(std::exchange(batch, {}));
    }
  }
  static v1::Membership orderly(const std::string& group) {
    return membership(group, "m", v1::ORDER_KEY);
  }
  /// It holds the first message of each key, and the group looks as far ahead as it may.
  void getStuck(const std::string& group) {
    v1::ReceiveRequest request;
    *request.mutable_membership() = orderly(group);
    request.mutable_membership()->set_timeout_ms(600'000);
    request.set_one_per_key(true);
    request.set_max_messages(1024);
    for (int call = 0; call < 2; ++call) {
      sim_.broker().receive(
          request, [] { return false; }, [](const auto&) {});
      sim_.settle();
      sim_.advanceSteady(1ms);
    }
  }
  void leave(const std::string& group) {
    v1::HeartbeatRequest request;
    request.set_group(group);
    request.set_member("m");
    request.set_leave(true);
    sim_.call(&Broker::heartbeat, request);
  }
  /// Acknowledges all, and checks that each of sendKeyed()'s keys comes whole and in order.
  void expectAllInOrder(const std::string& group, int count, int keys) {
    Consumer member(sim_, orderly(group), 500);
    std::map<int, int> seen;
    int total = 0;
    for (std::vector<Got> got = member.take(); !got.empty(); got = member.take()) {
      for (const Got& one : got) {
        const int number = std::stoi(one.id);
        ASSERT_EQ(number / keys, seen[number % keys]++) << group;
        ++total;
      }
      ASSERT_TRUE(member.acknowledge(got));
    }
    member.leave();
    EXPECT_EQ(total, count) << group;
  }
  broker::MetricsSnapshot::Figures figures() {
    broker::MetricsSnapshot survey({});
    while (!sim_.broker().advance(survey)) {
    }
    return survey.figures();
  }

  SimulatedBroker sim_;
};

TEST_F(BoundedDeliveryTest, ASlowFilterTakesManySlicesForOneMessage) {
  start();
  sendWithLongProperty({"a", "b", "c"});
  std::vector<std::string> ids;
  EXPECT_GE(observe([&] { askFor(slowMember("c"), ids); }).polls, 3 * kSlicesPerTest);
  EXPECT_THAT(ids, ElementsAre("c"));
  EXPECT_EQ(sim_.subscription("g").passed_over(), 2);
}

TEST_F(BoundedDeliveryTest, RememberedFiltersAndOtherGroupsShareTheSlices) {
  constexpr int kAbsent = 6;
  constexpr int kGroups = 4;
  start();
  for (int i = 1; i <= kAbsent; ++i) Consumer(sim_, slowMember("m" + std::to_string(i)), 0).leave();
  sendWithLongProperty({"m6", "mine"});
  std::vector<std::string> ids;
  EXPECT_GE(observe([&] { askFor(slowMember("mine"), ids); }).polls, kAbsent * kSlicesPerTest);
  EXPECT_THAT(ids, ElementsAre("mine"));
  EXPECT_THAT(idsOf(Consumer(sim_, slowMember("m6"), 10).take()), ElementsAre("m6"));

  ids.clear();
  const Work work = observe([&] {
    for (int i = 0; i < kGroups; ++i) askFor(slowMember("m6", "g" + std::to_string(i)), ids);
  });
  EXPECT_GE(work.polls, kGroups * kSlicesPerTest);
  EXPECT_THAT(ids, SizeIs(kGroups));
}

TEST_F(BoundedDeliveryTest, AFilterThatJoinsHalfwayThroughATestIsHeard) {
  start();
  sendWithLongProperty({"late"});
  std::vector<std::string> first;
  std::vector<std::string> second;
  askFor(slowMember("first"), first);
  for (int i = 0; i < kSlicesPerTest / 2; ++i) sim_.step();
  askFor(slowMember("late"), second);
  sim_.settle();
  EXPECT_THAT(first, IsEmpty());
  EXPECT_THAT(second, ElementsAre("late"));
  sim_.kill();
}

TEST_F(BoundedDeliveryTest, AReadWithASlowFilterYieldsAndReportsItsProgress) {
  start();
  sendWithLongProperty({"a", "b", "c"});
  v1::ReadRequest request;
  request.set_topic("t");
  request.add_from();
  *request.mutable_filter() = slowFilter("b");
  for (std::uint64_t offset = 0; offset < 3; ++offset) {
    v1::ReadResponse response;
    const Work work = observe([&] {
      sim_.broker().read(
          request, [] { return false; }, [&](auto given) { response = std::move(given); });
    });
    EXPECT_GE(work.polls, kSlicesPerTest);
    ASSERT_THAT(response.next(), SizeIs(1));
    EXPECT_EQ(response.next(0).offset(), offset + 1);
    EXPECT_EQ(response.batch().empty(), offset != 1);
    *request.mutable_from() = response.next();
  }
}

TEST_F(BoundedDeliveryTest, ATraceAndAResetSayWhatTheyHadNoTimeToTest) {
  start();
  Consumer(sim_, slowMember("none"), 0).leave();
  sendWithLongProperty({"a", "b", "c", "d", "e", "f", "g", "h", "i"});
  v1::QueryRequest query;
  query.set_topic("t");
  const v1::TraceResponse trace = sim_.call(&Broker::trace, query);
  ASSERT_THAT(trace.messages(), SizeIs(1));
  EXPECT_NE(trace.next_page_token(), "");
  EXPECT_THAT(trace.messages(0).groups(0).reason(), HasSubstr("assumes"));

  v1::ResetGroupRequest reset;
  reset.set_group("g");
  reset.set_topic("t");
  reset.set_dry_run(true);
  reset.mutable_position()->set_last(true);
  const v1::ResetGroupResponse preview = sim_.call(&Broker::resetGroup, reset);
  ASSERT_THAT(preview.moves(), SizeIs(1)) << preview.error().message();
  EXPECT_TRUE(preview.upper_bound());
  EXPECT_THAT(preview.moves(0).skipped(), ::testing::AllOf(::testing::Gt(0), ::testing::Lt(9)));
}

TEST_F(BoundedDeliveryTest, FiltersHaveABoundOnTheirMemoryThatSparesKnownOnes) {
  sim_.options.maxFilterBytes = 1 << 20;
  start();
  int groups = 0;
  const auto join = [&](int group) {
    return Consumer(sim_, slowMember("m", "g" + std::to_string(group)), 0).error();
  };
  while (groups < 100 && join(groups) == v1::CODE_UNSPECIFIED) ++groups;
  EXPECT_EQ(join(groups), v1::CODE_RESOURCE_EXHAUSTED);
  EXPECT_EQ(sim_.broker().groupSettings("g" + std::to_string(groups)), nullptr);
  EXPECT_LE(figures().filterBytes, sim_.options.maxFilterBytes);
  EXPECT_EQ(join(0), v1::CODE_UNSPECIFIED);
  EXPECT_EQ(Consumer(sim_, membership("plain"), 0).error(), v1::CODE_UNSPECIFIED);

  v1::NameRequest name;
  name.set_name("g0");
  sim_.call(&Broker::deleteGroup, name);
  EXPECT_EQ(join(groups), v1::CODE_UNSPECIFIED);
}

TEST_F(BoundedDeliveryTest, ManyLargeMessagesFailASliceAtATime) {
  start();
  sendLarge(20);
  v1::SettleRequest request;
  request.set_group("g");
  request.set_topic("t");
  request.add_entries()->set_receipt("not a receipt");
  for (const Got& got : sim_.receive(membership("g"), 1min)) {
    v1::SettleRequest::Entry& entry = *request.add_entries();
    entry.set_receipt(got.receipt);
    entry.set_outcome(v1::OUTCOME_DEAD_LETTER);
  }
  v1::SettleResponse response;
  const Work work = observe([&] {
    sim_.broker().settle(request, [&](auto given) { response = std::move(given); });
    sim_.skip(2min);  // The request came in time, however long it then takes.
  });
  EXPECT_LE(work.mostLoggedAtOnce, Slice::kBytes + (2 << 20));
  ASSERT_THAT(response.results(), SizeIs(21));
  for (int i = 0; i <= 20; ++i) EXPECT_EQ(response.results(i).has_error(), i == 0) << i;
  EXPECT_THAT(sim_.storedIds("%DLQ%g"), SizeIs(20));
}

TEST_F(BoundedDeliveryTest, ManyGroupsLargeMessagesExpireASliceAtATime) {
  start();
  sendLarge(8);
  v1::GroupSettings settings;
  settings.set_max_retries(0);
  for (const char* group : {"a", "b", "c"}) {
    sim_.createGroup(group, settings);
    ASSERT_THAT(sim_.receive(membership(group), 1min), SizeIs(8));
  }
  EXPECT_LE(observe([&] { sim_.skip(2min); }).mostLoggedAtOnce, Slice::kBytes + (2 << 20));
  for (const char* topic : {"%DLQ%a", "%DLQ%b", "%DLQ%c"}) {
    EXPECT_THAT(sim_.storedIds(topic), SizeIs(8));
  }
}

TEST_F(BoundedDeliveryTest, AStreamJoinsAndLeavesOnlyAfterItsSettlements) {
  struct Transcript : StreamWriter<v1::SubscribeResponse> {
    void write(v1::SubscribeResponse response) override {
      if (response.has_joined()) events.emplace_back("joined");
      if (response.has_settled())
        events.push_back(fmt::format("{} stale", response.settled().stale()));
      if (response.has_delivery()) events.emplace_back("delivery");
    }
    [[nodiscard]] bool backlogged() const override { return false; }
    void close() override { events.emplace_back("closed"); }
    std::vector<std::string> events;
  };
  start();
  sendLarge(20);
  std::vector<Got> held = Consumer(sim_, membership("g"), 20).take();
  ASSERT_THAT(held, SizeIs(20));
  v1::SubscribeRequest join;
  v1::SubscribeRequest settle;
  v1::SubscribeRequest leave;
  *join.mutable_join()->mutable_membership() = membership("g");
  join.mutable_join()->mutable_credit()->set_messages(20);
  settle.mutable_settle()->set_id(1);
  leave.set_leave(true);
  for (std::size_t i = 0; i < held.size(); ++i) {
    held[i].settlement.set_outcome(v1::OUTCOME_DEAD_LETTER);
    *(i < 10 ? join.mutable_join()->add_settlements()
             : settle.mutable_settle()->add_settlements()) = held[i].settlement;
  }
  const auto transcript = std::make_shared<Transcript>();
  const auto stream = sim_.broker().subscribe(transcript);
  const Work work = observe([&] {
    for (const v1::SubscribeRequest& request : {join, settle, leave}) stream->read(request);
    stream->drained();
  });
  EXPECT_LE(work.mostLoggedAtOnce, Slice::kBytes + (2 << 20));
  EXPECT_THAT(transcript->events, ElementsAre("joined", "0 stale", "closed"));
  EXPECT_THAT(sim_.storedIds("%DLQ%g"), SizeIs(20));
}

TEST_F(BoundedDeliveryTest, TheLeasesOfAMemberThatHeldManyEndInSlices) {
  constexpr int kCount = 20'000;
  start();
  sendKeyed(kCount, kCount);
  auto hoarder = std::make_unique<Consumer>(sim_, membership("g"), kCount);
  ASSERT_THAT(hoarder->take(), SizeIs(kCount));
  hoarder.reset();
  sim_.step();
  const std::uint64_t inFlight = figures().groups.at(0).backlog.inFlight;
  EXPECT_THAT(inFlight, ::testing::AllOf(::testing::Gt(0), ::testing::Lt(kCount)));
  EXPECT_THAT(Consumer(sim_, membership("g", "heir"), kCount).take(), SizeIs(kCount));
}

TEST_F(BoundedDeliveryTest, ManyIdleBroadcastMembersAreDeletedInSlices) {
  constexpr int kMembers = 600;
  start();
  for (int i = 0; i < kMembers; ++i) {
    v1::Membership member = membership("g");
    member.mutable_broadcast()->set_name("b" + std::to_string(i));
    member.mutable_broadcast()->set_temporary(true);
    const Consumer vanishing(sim_, member, 0);
  }
  sim_.skip(2h);
  sim_.step();
  const auto& groups = sim_.broker().journal().state().groups();
  EXPECT_THAT(groups, SizeIs(::testing::AllOf(::testing::Gt(1), ::testing::Lt(kMembers))));
  sim_.settle();
  EXPECT_THAT(groups, SizeIs(1));
}

TEST_F(BoundedDeliveryTest, StuckOrderlyGroupsShareABoundAndAllGoOn) {
  constexpr int kCount = 3000;
  constexpr int kGroups = 8;
  sim_.options.maxWindowBytes = 1 << 20;
  start();
  sendKeyed(kCount, 4);
  for (int i = 0; i < kGroups; ++i) {
    getStuck("g" + std::to_string(i));
    sim_.advanceSteady(1s);
    EXPECT_LE(figures().windowBytes, sim_.options.maxWindowBytes);
  }
  expectAllInOrder("fresh", kCount, 4);
  for (int i = 0; i < kGroups; ++i) {
    leave("g" + std::to_string(i));
    expectAllInOrder("g" + std::to_string(i), kCount, 4);
  }
  EXPECT_EQ(figures().windowBytes, 0);
}

TEST_F(BoundedDeliveryTest, AGroupWithoutMembersGivesItsWindowBack) {
  constexpr int kCount = 5000;
  start();
  sendKeyed(kCount, 4);
  for (const char* group : {"idle", "restarted"}) {
    getStuck(group);
    leave(group);
    const std::uint64_t whole = figures().windowBytes;
    EXPECT_GT(whole, kCount * 100);
    if (group == std::string("idle")) {
      sim_.advanceSteady(10min);
    } else {
      sim_.kill();
      ASSERT_TRUE(sim_.start());
    }
    EXPECT_LT(figures().windowBytes, whole / 100);
    EXPECT_EQ(sim_.subscription(group).lag(), kCount);
    expectAllInOrder(group, kCount, 4);
  }
}

TEST_F(BoundedDeliveryTest, WithNoMemoryToSpareAGroupStillFinishesAndTheLogSaysWhy) {
  sim_.options.maxWindowBytes = 1;
  start(2);
  sendKeyed(1000, 7);
  const OperatorLog log;
  expectAllInOrder("g", 1000, 7);
  EXPECT_THAT(OperatorLog::warnings(), HasSubstr("maxWindowBytes"));
}

/// Members of two filters come and go, and fail messages, while windows fold and the broker
/// restarts.
TEST(FoldedWindowTest, EachKeyComesWholeAndInOrder) {
  constexpr int kCount = 900;
  constexpr int kKeys = 12;
  for (std::uint64_t seed = 1; seed <= 12; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    SimulatedBroker sim(seed);
    ASSERT_TRUE(sim.start());
    sim.createTopic(2);
    std::array<v1::Membership, 2> members;
    for (int i = 0; i < 2; ++i) {
      members[i] = membership("g", std::to_string(i), v1::ORDER_KEY);
      members[i].mutable_filter()->set_sql(fmt::format("TAGS = '{}'", i));
      SimulatedBroker::Stream(sim, members[i], 0).leave();
    }
    std::vector<v1::Message> messages;
    for (int i = 0; i < kCount; ++i) {
      messages.push_back(message(std::to_string(i), "k" + std::to_string(i % kKeys)));
      messages.back().set_tag(random() % 8 == 0 ? "1" : "0");
    }
    sim.send(messages);

    std::map<int, int> finished;
    int total = 0;
    std::array<std::unique_ptr<SimulatedBroker::Stream>, 2> streams;
    for (int round = 0; round < 2000 && total < kCount; ++round) {
      const std::size_t who = random() % 2;
      if (random() % 25 == 0) {
        for (auto& stream : streams) stream.reset();
        sim.kill();
        sim.options.maxWindowBytes = std::uint64_t{1} << (8 + random() % 14);
        ASSERT_TRUE(sim.start());
      } else if (streams[who] && random() % 6 == 0) {
        std::exchange(streams[who], nullptr)->leave();
      } else if (!streams[who]) {
        streams[who] = std::make_unique<SimulatedBroker::Stream>(sim, members[who], 20);
      }
      std::set<int> failed;
      for (std::size_t each = 0; each < 2; ++each, failed.clear()) {
        for (const Got& got : streams[each] ? streams[each]->take() : std::vector<Got>()) {
          const int key = std::stoi(got.id) % kKeys;
          if (failed.contains(key)) continue;
          ASSERT_EQ(std::stoi(got.id) / kKeys, finished[key]) << "key " << key;
          const bool fails = random() % 20 == 0;
          ASSERT_TRUE(streams[each]->settle(got, fails ? v1::OUTCOME_FAIL : v1::OUTCOME_ACK));
          if (fails) failed.insert(key);
          finished[key] += fails ? 0 : 1;
          total += fails ? 0 : 1;
        }
        if (streams[each]) streams[each]->setCredit(20);
      }
      sim.advance(600ms);
      sim.advanceSteady(1100ms);
    }
    EXPECT_EQ(total, kCount);
  }
}

}  // namespace
}  // namespace gantry::testing
