#include "test/unit/broker/filter_model.h"

#include <array>
#include <list>

#include "test/unit/broker/model_seeds.h"
#include "test/unit/broker/simulated_broker.h"

namespace gantry::testing {
namespace {

/// Members come, go and change their filters, while time passes and the broker crashes. Two groups
/// must get what FilterModel says: each message once, and in order where they asked for it.
class FilterRun {
 public:
  explicit FilterRun(std::uint64_t seed) : sim_(seed), random_(seed) {
    sim_.options.segmentBytes = 4096 << below(3);
    sim_.options.checkpointBytes = 1000 << below(6);
    sim_.files.setCold(chance(30));
    EXPECT_TRUE(sim_.start());
    const std::uint32_t queues = 1 + below(2);
    sim_.createTopic(queues);
    // These expire unread, so that the run crosses from one page of the shelves to the next.
    for (std::uint32_t queue = 0; queue < queues; ++queue) {
      v1::Message filler = message("filler");
      filler.set_queue(queue);
      sim_.send(std::vector(1020 - below(100), filler));
    }
    for (int day = 0; day < 5; ++day) sim_.advance(std::chrono::hours(24));
    v1::GroupSettings settings;
    settings.set_max_retries(1000);
    settings.add_retry_delays_ms(kRetryMs);
    sim_.createGroup("unordered", settings);
    for (Group& group : groups_) join(group, anyFilter());
  }

  void step() {
    Group& group = groups_[below(groups_.size())];
    const std::size_t dice = below(100);
    if (dice < 25) {
      send();
    } else if (dice < 35) {
      join(group, anyFilter());
    } else if (dice < 48) {
      leave(group);
    } else if (dice < 70) {
      for (Consumer& member : group.members) work(group, member, /*faultless=*/false);
    } else if (dice < 73) {
      poll(group, anyFilter());
    } else if (dice < 85) {
      advance(std::array<std::int64_t, 5>{1000, 60'000, 300'000, 599'999, 600'000}[below(5)]);
    } else if (dice < 87) {
      advance(3 * 86'400'000 + 1);
    } else if (dice < 96) {
      drain(group);
    } else {
      restart();
    }
    for (const Group& each : groups_) {
      const v1::Subscription reported = sim_.subscription(each.name);
      ASSERT_GE(reported.lag() + reported.retrying(), each.model.waiting()) << each.name;
      ASSERT_EQ(reported.expired(), 0) << each.name;
    }
  }

  /// Every filter returns, so nothing may be left.
  void finish() {
    for (Group& group : groups_) {
      for (const char* letters : kFilters) join(group, letters);
      drain(group);
      const v1::Subscription reported = sim_.subscription(group.name);
      EXPECT_EQ(reported.lag() + reported.retrying(), 0) << group.name;
      EXPECT_EQ(group.model.waiting(), 0) << group.name;
    }
  }

 private:
  static constexpr std::array kFilters = {"A", "B", "AB", "C", "BC", "ABCD"};
  static constexpr std::int64_t kRetryMs = 1000;
  static constexpr std::int64_t kTimeoutMs = 600'000;

  struct Consumer {
    std::string letters;
    std::unique_ptr<SimulatedBroker::Stream> stream;
  };
  struct Group {
    std::string name;
    v1::Order order;
    FilterModel model{order != v1::ORDER_NONE};
    std::list<Consumer> members;
    std::string polling;  ///< The filter of the member that calls Receive, if there is one.
  };

  std::size_t below(std::size_t bound) { return random_() % bound; }
  bool chance(std::size_t percent) { return below(100) < percent; }
  std::string anyFilter() { return kFilters[below(kFilters.size())]; }

  static v1::Membership memberOf(const Group& group, const std::string& name,
                                 const std::string& letters) {
    v1::Membership made = membership(group.name, name, group.order);
    made.set_timeout_ms(kTimeoutMs);
    if (letters == "C" || letters == "BC") {
      made.mutable_filter()->set_sql(letters == "C" ? "TAGS = 'C'" : "TAGS IN ('B', 'C')");
    } else if (letters != "ABCD") {
      made.mutable_filter()->set_tags(letters == "AB" ? "A || B" : letters);
    }
    return made;
  }

  void send() {
    std::vector<v1::Message> messages;
    for (std::size_t n = 1 + below(6); n > 0; --n) {
      messages.push_back(message(std::to_string(++sent_), "key" + std::to_string(below(6))));
      messages.back().set_tag(std::string(1, "ABCD"[below(4)]));
    }
    sim_.send(messages);
    for (Group& group : groups_) {
      for (const v1::Message& one : messages) {
        group.model.publish(one.id(), one.message_group(), one.tag().front());
      }
    }
  }

  void join(Group& group, const std::string& letters) {
    const v1::Membership joining = memberOf(group, std::to_string(++joined_), letters);
    group.members.push_back(
        {letters, std::make_unique<SimulatedBroker::Stream>(sim_, joining, below(3) * below(5))});
    ASSERT_EQ(group.members.back().stream->error(), v1::CODE_UNSPECIFIED);
    group.model.join(letters);
  }

  void leave(Group& group) {
    if (!group.polling.empty() && chance(50)) {
      v1::HeartbeatRequest request;
      request.set_group(group.name);
      request.set_member("polling");
      request.set_leave(true);
      sim_.call(&Broker::heartbeat, request);
      group.model.leave(std::exchange(group.polling, ""));
    } else if (!group.members.empty()) {
      const auto member = std::next(group.members.begin(),
                                    static_cast<std::ptrdiff_t>(below(group.members.size())));
      if (chance(50)) member->stream->leave();
      group.model.leave(member->letters);
      group.members.erase(member);
      sim_.settle();
    }
  }

  static void expectDeliverable(const Group& group, const std::string& letters, const Got& got) {
    EXPECT_TRUE(group.model.unfinished(got.id)) << got.id << " came again to " << group.name;
    EXPECT_THAT(letters, ::testing::HasSubstr(got.stored.message().tag()));
  }
  static void acknowledged(Group& group, const Got& got) {
    if (!group.model.unfinished(got.id)) return;
    EXPECT_EQ(group.model.ack(got.id), "") << "was overtaken by " << got.id;
  }

  /// Returns whether the member had anything to do.
  bool work(Group& group, Consumer& member, bool faultless) {
    const std::vector<Got> delivered = member.stream->take();
    for (const Got& got : delivered) expectDeliverable(group, member.letters, got);
    for (const Got& got : delivered) {
      const v1::Outcome outcome = faultless || chance(75) ? v1::OUTCOME_ACK
                                  : chance(50)            ? v1::OUTCOME_FAIL
                                                          : v1::OUTCOME_RELEASE;
      // It is refused if an earlier message of its key has just gone back.
      if (member.stream->settle(got, outcome) && outcome == v1::OUTCOME_ACK) {
        acknowledged(group, got);
      }
    }
    return !delivered.empty();
  }

  bool poll(Group& group, const std::string& letters) {
    group.model.join(letters);
    if (!group.polling.empty()) group.model.leave(group.polling);
    group.polling = letters;
    const std::vector<Got> delivered =
        sim_.receive(memberOf(group, "polling", letters), std::chrono::minutes(1));
    for (const Got& got : delivered) {
      expectDeliverable(group, letters, got);
      EXPECT_EQ(sim_.settle(group.name, got, v1::OUTCOME_ACK), v1::CODE_UNSPECIFIED);
      acknowledged(group, got);
    }
    return !delivered.empty();
  }

  void advance(std::int64_t ms) {
    sim_.advance(Milliseconds(ms));
    for (Group& group : groups_) group.model.passTime(ms);
    noteRetention();
  }

  void noteRetention() {
    const std::vector<std::string> stored = sim_.storedIds();
    for (Group& group : groups_) group.model.keepOnly({stored.begin(), stored.end()});
  }

  void drain(Group& group) {
    advance(kRetryMs);
    if (group.model.mayGather() && chance(60)) {
      sim_.advanceSteady(std::chrono::seconds(10));
      for (Group& each : groups_) each.model.outlastGathering();
    }
    for (Consumer& member : group.members) member.stream->setCredit(1 + below(100));
    for (bool more = true; more && !::testing::Test::HasFailure();) {
      more = !group.polling.empty() && poll(group, std::string(group.polling));
      for (Consumer& member : group.members) more |= work(group, member, /*faultless=*/true);
    }
    noteRetention();
    ASSERT_THAT(group.model.due(), ::testing::IsEmpty()) << group.name;
  }

  void restart() {
    for (Group& group : groups_) {
      for (const Consumer& member : group.members) group.model.leave(member.letters);
      group.members.clear();
      if (!group.polling.empty()) group.model.leave(std::exchange(group.polling, ""));
      group.model.restart();
    }
    if (chance(30)) {
      ASSERT_TRUE(sim_.stop());
    } else if (chance(50)) {
      sim_.kill();
    } else {
      sim_.cutPower();
    }
    if (chance(30)) sim_.deleteViews();
    ASSERT_TRUE(sim_.start());
    sim_.advanceSteady(Milliseconds(kTimeoutMs));  // Ordered leases wait for their holders.
  }

  SimulatedBroker sim_;
  std::mt19937_64 random_;
  std::array<Group, 2> groups_{Group{.name = "unordered", .order = v1::ORDER_NONE},
                               Group{.name = "keyed", .order = v1::ORDER_KEY}};
  int sent_ = 0;
  int joined_ = 0;
};

TEST(DeliveryModelTest, ASubscribedGroupGetsEveryAcknowledgedMessage) { runSeeds<FilterRun>(); }

}  // namespace
}  // namespace gantry::testing
