// A name server's decisions, with scripted brokers and a clock that the test moves.
#include "server/namesrv/directory.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include "server/model/placement.h"
#include "test/support/process/proto_text.h"

namespace gantry::namesrv {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

template <typename Proto>
Proto parse(const std::string& text) {
  Proto proto;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &proto)) << text;
  return proto;
}

struct SteppedClock final : Clock {
  [[nodiscard]] std::chrono::microseconds calendar() const override {
    return std::chrono::milliseconds(ms);
  }
  [[nodiscard]] std::int64_t steadyMs() const override { return ms; }
  std::int64_t ms = 1'000'000;
};

template <typename Response>
struct Recorder final : StreamWriter<Response> {
  void write(Response response) override { heard.push_back(std::move(response)); }
  [[nodiscard]] bool backlogged() const override { return full; }
  void close() override { closed = true; }

  std::vector<Response> heard;
  bool full = false;
  bool closed = false;
};

/// A broker's stream.
struct Member {
  void say(const std::string& request) const { stream->read(parse<v1::RegisterRequest>(request)); }
  [[nodiscard]] Order lastOrder() const { return peer->heard.back().order(); }
  /// As a master does that carries it out.
  void obey() const {
    const Order order = lastOrder();
    v1::RegisterRequest request;
    if (order.has_create()) *request.add_topics() = order.create();
    request.mutable_outcome()->set_order(order.id());
    stream->read(request);
  }

  std::shared_ptr<Recorder<v1::RegisterResponse>> peer;
  std::unique_ptr<StreamHandler<v1::RegisterRequest>> stream;
};

std::string replica(const std::string& group, const std::string& address, bool master, int epoch) {
  return "replica {broker: '" + group + "' address: '" + address +
         "' master: " + (master ? "true" : "false") + " epoch: " + std::to_string(epoch) +
         "} terms {max_body_bytes: 1000 default_queues: 4 creates_topics: true} ";
}

std::string orders(const std::string& placement = "brokers: ['a', 'b'] initial_brokers: 2",
                   int queues = 4) {
  return "topics {name: 'orders' initial_queues: 4 settings {queues: " + std::to_string(queues) +
         " placement {" + placement + "}}} ";
}

class DirectoryTest : public ::testing::Test {
 protected:
  /// Unset until the directory has answered.
  using Pending = std::shared_ptr<std::optional<v1::GetRouteResponse>>;

  DirectoryTest() { directory.open(); }

  void pass(std::int64_t ms) {
    clock.ms += ms;
    directory.poll();
  }
  void warmUp() { pass(Directory::kWarmUpMs); }

  Member join(const std::string& request) {
    const auto peer = std::make_shared<Recorder<v1::RegisterResponse>>();
    Member member{peer, directory.enrol(peer)};
    member.say(request + "topics_complete: true");
    return member;
  }
  Member master(const std::string& group, const std::string& topics = orders()) {
    return join(replica(group, group + ":1", true, 1) + topics);
  }

  Pending ask(const std::string& request) {
    auto pending = std::make_shared<Pending::element_type>();
    directory.getRoute(
        parse<v1::GetRouteRequest>(request),
        [pending](v1::GetRouteResponse response) { *pending = std::move(response); });
    return pending;
  }
  /// As in "a=a:1*4 b=-*4+": group, master and queues, with + if the group was added.
  static std::string textOf(const Pending& pending) {
    if (!*pending) return "no answer";
    if ((*pending)->has_error()) return v1::Code_Name((*pending)->error().code());
    std::string text;
    for (const v1::Route& route : (*pending)->routes()) {
      text += (text.empty() ? "" : " ") + route.broker() + "=" +
              (route.masterless() ? "-" : route.address()) + "*" + std::to_string(route.queues()) +
              (route.added() ? "+" : "");
    }
    return text;
  }
  std::string routes() { return textOf(ask("topic: 'orders'")); }

  SteppedClock clock;
  Directory directory{clock};
};

TEST_F(DirectoryTest, TheHighestEpochWinsInAnyOrder) {
  warmUp();
  const std::string topic = orders("brokers: 'a' initial_brokers: 1");
  const Member frozen = join(replica("a", "old:1", true, 1) + topic);
  const Member next = join(replica("a", "new:1", false, 1) + topic);
  EXPECT_EQ(routes(), "a=old:1*4");
  next.say(replica("a", "new:1", false, 2));
  EXPECT_EQ(routes(), "a=-*4") << "a slave knows that the master has been deposed";
  next.say(replica("a", "new:1", true, 2));
  EXPECT_EQ(routes(), "a=new:1*4");
  const Member thawed = join(replica("a", "old:1", true, 1) + topic);
  EXPECT_EQ(routes(), "a=new:1*4");
  EXPECT_EQ(thawed.peer->heard.back().replicas_size(), 2);
}

TEST_F(DirectoryTest, ABrokenStreamWithdrawsTheMasterAndKeepsTheQueues) {
  warmUp();
  const Member a = master("a");
  Member b = master("b");
  EXPECT_EQ(routes(), "a=a:1*4 b=b:1*4");
  b.stream.reset();
  EXPECT_EQ(routes(), "a=a:1*4 b=-*4");
  EXPECT_EQ(textOf(ask("")), "a=a:1*0");
  pass(RouteTable::kMemoryMs / 60);
  a.say("");
  EXPECT_EQ(routes(), "a=a:1*4 b=-*4");
}

TEST_F(DirectoryTest, SilenceEndsARegistrationAndHeartbeatsPreventThat) {
  const Member a = master("a");
  const Member b = master("b");
  pass(Directory::kSilenceMs - 1);
  a.say("");
  EXPECT_EQ(routes(), "a=a:1*4 b=b:1*4");
  pass(1);
  EXPECT_EQ(routes(), "a=a:1*4 b=-*4");
  EXPECT_TRUE(b.peer->closed);
  EXPECT_THAT(b.peer->heard.back().error().message(), HasSubstr("120 s"));
  EXPECT_FALSE(a.peer->closed);
}

TEST_F(DirectoryTest, TheEndOfAnOlderStreamFromTheSameAddressChangesNothing) {
  warmUp();
  Member beforeReboot = master("a");
  const Member afterReboot = master("a");
  beforeReboot.stream.reset();
  EXPECT_EQ(routes(), "a=a:1*4 b=-*4");
}

TEST_F(DirectoryTest, ANewServerWaitsForBrokersBeforeItPlacesATopic) {
  const Member a = master("a", "");
  const Pending early = ask("topic: 'orders' create: true");
  const Member b = master("b", "");
  EXPECT_EQ(textOf(early), "no answer");
  warmUp();
  EXPECT_THAT(a.lastOrder().create().settings().placement().brokers(), ElementsAre("a", "b"));
  a.obey();
  EXPECT_EQ(textOf(early), "no answer");
  b.obey();
  EXPECT_EQ(textOf(early), "a=a:1*4 b=b:1*4");
}

TEST_F(DirectoryTest, ANewServerGivesAWholeRouteAtOnce) {
  const Member a = master("a");
  EXPECT_EQ(routes(), "no answer");
  const Member b = master("b");
  EXPECT_EQ(routes(), "a=a:1*4 b=b:1*4");
}

TEST_F(DirectoryTest, AFrozenMasterDelaysOnlyTheFirstLookup) {
  warmUp();
  const Member a = master("a", "");
  const Member b = master("b", "");
  const Pending first = ask("topic: 'orders' create: true");
  a.obey();
  pass(Registrant::kPatienceMs);
  EXPECT_EQ(textOf(first), "a=a:1*4 b=-*4");
  EXPECT_EQ(routes(), "a=a:1*4 b=-*4");
  b.obey();
  EXPECT_EQ(routes(), "a=a:1*4 b=b:1*4");
}

TEST_F(DirectoryTest, AGroupThatMissedTheCreationGetsTheTopicAndOneThatDeletedItDoesNot) {
  warmUp();
  const Member a = master("a");
  const Member b = master("b", "");
  const Pending completed = ask("topic: 'orders'");
  b.obey();
  EXPECT_EQ(textOf(completed), "a=a:1*4 b=b:1*4");

  b.say("deleted_topics: 'orders'");
  EXPECT_EQ(routes(), "a=a:1*4 b=-*4");
  a.say("deleted_topics: 'orders'");
  const Pending missing = ask("topic: 'orders'");
  a.obey();
  b.obey();
  EXPECT_EQ(textOf(missing), "CODE_TOPIC_NOT_FOUND");
}

TEST_F(DirectoryTest, KeysFollowTheOldestPlacement) {
  warmUp();
  const Member a = master("a", orders("brokers: 'a' initial_brokers: 1 create_time_ms: 20"));
  const Member b = master("b", orders("brokers: 'b' initial_brokers: 1 create_time_ms: 10", 6));
  EXPECT_EQ(routes(), "b=b:1*6 a=a:1*4+");
}

TEST_F(DirectoryTest, KeysStayWhenTheFirstGroupMakesItsTopicAnew) {
  warmUp();
  const Member a = master("a",
                          "topics {name: 'orders' initial_queues: 2 settings {queues: 2 placement "
                          "{brokers: 'a' initial_brokers: 1 create_time_ms: 20}}}");
  const Member b = master("b", orders("brokers: ['a', 'b'] initial_brokers: 2 create_time_ms: 10"));
  EXPECT_EQ((*ask("topic: 'orders'"))->routes(0).initial_queues(), 4);
}

TEST_F(DirectoryTest, ASlaveThatLacksATopicDoesNotDeleteIt) {
  warmUp();
  Member a = master("a", orders("brokers: 'a' initial_brokers: 1"));
  const Member wiped = join(replica("a", "slave:1", false, 1));
  a.stream.reset();
  EXPECT_EQ(routes(), "a=-*4");
  EXPECT_THAT((*ask("topic: 'orders'"))->routes(0).slaves(), ElementsAre("slave:1"));
}

TEST_F(DirectoryTest, AWatcherHearsOfBrokersTopicsAndItsPingsUntilItFallsBehind) {
  const Member a = master("a");
  warmUp();
  const auto peer = std::make_shared<Recorder<v1::WatchRoutesResponse>>();
  const auto watch = directory.watchRoutes(peer);
  EXPECT_EQ(peer->heard.back().brokers_size(), 1);
  watch->read(parse<v1::WatchRoutesRequest>("ping: 7"));
  EXPECT_EQ(peer->heard.back().pong(), 7);

  const Member b = master("b", "");
  directory.poll();
  EXPECT_EQ(peer->heard.back().brokers_size(), 2);
  a.say(orders("brokers: ['a', 'b'] initial_brokers: 2", 8));
  directory.poll();
  EXPECT_THAT(peer->heard.back().changed_topics(), ElementsAre("orders"));

  peer->heard.clear();
  a.say("");
  directory.poll();
  EXPECT_THAT(peer->heard, IsEmpty());
  peer->full = true;
  a.say("deleted_topics: 'orders'");
  directory.poll();
  EXPECT_TRUE(peer->closed);
}

TEST_F(DirectoryTest, ARecallGoesToTheMasterThatItsHandleNames) {
  warmUp();
  const Member a = master("a");
  Member b = master("b");
  std::vector<v1::RecallResponse> answers;
  const auto recall = [&](const std::string& handle) {
    directory.recall(parse<v1::RecallRequest>("recall_handle: '" + handle + "'"),
                     [&](v1::RecallResponse response) { answers.push_back(std::move(response)); });
  };
  recall("1@b");
  b.say("outcome {order: " + std::to_string(b.lastOrder().id()) + " recall {recalled: true}}");
  recall("2@b");
  b.stream.reset();
  recall("3@b");
  recall("4");
  ASSERT_EQ(answers.size(), 4);
  EXPECT_TRUE(answers[0].recalled());
  EXPECT_THAT(answers[1].error().message(), HasSubstr("does not answer"));
  EXPECT_THAT(answers[2].error().message(), HasSubstr("has no master"));
  EXPECT_EQ(answers[3].error().code(), v1::CODE_INVALID_ARGUMENT);
}

TEST_F(DirectoryTest, ABadRegistrationIsEndedWithItsCause) {
  warmUp();
  const std::vector<std::pair<std::string, std::string>> cases = {
      {replica("a b", "a:1", true, 1), "letters, digits"},
      {replica("a", "nowhere", true, 1), "HOST:PORT"},
      {orders("brokers: ['a', 'a'] initial_brokers: 1"), "lists a twice"},
      {orders("brokers: 'a' initial_brokers: 2"), "lists only 1"},
      {orders(""), "no placement"},
      {orders("brokers: 'a' initial_brokers: 1", 3), "cannot have 3 queues"}};
  for (const auto& [request, cause] : cases) {
    const Member member = join(request);
    EXPECT_TRUE(member.peer->closed) << request;
    EXPECT_THAT(member.peer->heard.back().error().message(), HasSubstr(cause));
  }
  const Member renamed = master("a");
  renamed.say(replica("b", "a:1", true, 1));
  EXPECT_THAT(renamed.peer->heard.back().error().message(), HasSubstr("cannot change"));
  EXPECT_EQ(textOf(ask("")), "CODE_UNAVAILABLE");
}

TEST(PlacementTest, AnUpdateOnlyAppendsOrAdoptsAnOlderPlacement) {
  const auto update = [](const std::string& given) {
    const auto updated = updatePlacement(
        parse<v1::Placement>("brokers: ['a', 'b'] initial_brokers: 2 create_time_ms: 10"),
        parse<v1::Placement>(given));
    return updated ? testing::protoText(*updated) : updated.error().message();
  };
  EXPECT_EQ(update("brokers: ['a', 'b', 'c'] initial_brokers: 3"),
            R"(brokers: "a" brokers: "b" brokers: "c" initial_brokers: 2 create_time_ms: 10)");
  EXPECT_EQ(update("brokers: ['b', 'a'] initial_brokers: 1 create_time_ms: 5"),
            R"(brokers: "b" brokers: "a" initial_brokers: 1 create_time_ms: 5)");
  EXPECT_THAT(update("brokers: ['b', 'a']"), HasSubstr("keys must not move"));
  EXPECT_THAT(update("brokers: 'a'"), HasSubstr("keys must not move"));
}

}  // namespace
}  // namespace gantry::namesrv
