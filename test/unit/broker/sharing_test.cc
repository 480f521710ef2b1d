// What lets teams share a broker: ownership, quotas, limits, and a disk that fills.

#include "server/broker/journal/journal.h"
#include "server/broker/produce/quotas.h"
#include "test/unit/broker/simulated_broker.h"
#include "wire/compression.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr v1::Code kOk = v1::CODE_UNSPECIFIED;
constexpr v1::Code kDenied = v1::CODE_PERMISSION_DENIED;

MATCHER_P(Exhausted, text, "") {
  *result_listener << arg.error().message();
  return arg.error().code() == v1::CODE_RESOURCE_EXHAUSTED &&
         arg.error().message().find(text) != std::string::npos;
}

Actor account(std::string name, bool publishes = true) {
  return {.account = std::move(name), .admin = false, .mayPublish = [publishes](std::string_view) {
            return publishes;
          }};
}

v1::SendRequest plain(std::size_t count = 1, const std::string& topic = "t") {
  v1::SendRequest request = sendRequest(std::vector(count, message("m")));
  request.set_topic(topic);
  return request;
}

v1::SendRequest half(const std::string& topic = "t") {
  v1::SendRequest request = plain(1, topic);
  request.mutable_transaction()->set_producer_group("payments");
  request.mutable_transaction()->set_producer("sender");
  return request;
}

v1::SendRequest delayed(Milliseconds delay, std::size_t bodyBytes = 1) {
  v1::SendRequest request = plain();
  request.mutable_messages(0)->set_delay_ms(delay.count());
  request.mutable_messages(0)->set_body(std::string(bodyBytes, 'x'));
  return request;
}

v1::SendRequest numbered(std::uint64_t producer, std::uint64_t number) {
  v1::SendRequest request = plain();
  request.mutable_sequence()->set_producer_id(producer);
  request.mutable_sequence()->set_number(number);
  request.mutable_sequence()->set_oldest_unanswered(number);
  return request;
}

class SharingTest : public ::testing::Test {
 protected:
  void start() {
    ASSERT_TRUE(sim_.start());
    sim_.createTopic(1);
  }
  void rebuild() {
    sim_.kill();
    sim_.deleteViews();
    ASSERT_TRUE(sim_.start());
  }
  v1::SendResponse send(const v1::SendRequest& request, const Actor& actor = {}) {
    return sim_.call(&Broker::send, request, actor);
  }
  v1::Code decide(const v1::Receipt& receipt, v1::Decision decision, const Actor& actor) {
    v1::EndTransactionsRequest request;
    request.add_decisions()->set_transaction_id(receipt.transaction_id());
    request.mutable_decisions(0)->set_decision(decision);
    return sim_.call(&Broker::endTransactions, request, actor).results(0).error().code();
  }
  v1::RecallResponse recall(const v1::Receipt& receipt, const Actor& actor,
                            const std::string& topic = "t") {
    v1::RecallRequest request;
    request.set_topic(topic);
    request.set_recall_handle(receipt.recall_handle());
    return sim_.call(&Broker::recall, request, actor);
  }
  v1::TopicResponse putTopic(const std::string& name, std::uint32_t queues,
                             v1::PutMode mode = v1::PUT_MODE_CREATE) {
    v1::PutTopicRequest request;
    request.set_name(name);
    request.set_mode(mode);
    request.mutable_settings()->set_queues(queues);
    return sim_.call(&Broker::putTopic, request);
  }
  void setQuota(std::uint64_t messages, std::uint64_t bytes) {
    v1::PutTopicRequest request;
    request.set_name("t");
    request.set_mode(v1::PUT_MODE_UPDATE);
    request.mutable_settings()->set_messages_per_second(messages);
    request.mutable_settings()->set_bytes_per_second(bytes);
    EXPECT_FALSE(sim_.call(&Broker::putTopic, request).has_error());
  }
  v1::ReceiveResponse join(const std::string& group, const std::string& topic = "t",
                           const std::string& member = "m", const std::string& broadcast = "") {
    v1::ReceiveRequest request;
    *request.mutable_membership() = membership(group, member);
    request.mutable_membership()->set_topic(topic);
    if (!broadcast.empty()) request.mutable_membership()->mutable_broadcast()->set_name(broadcast);
    const auto response = std::make_shared<v1::ReceiveResponse>();
    sim_.broker().receive(
        request, [] { return false; }, [response](auto given) { *response = std::move(given); });
    sim_.settle();
    return *response;
  }
  void remove(void (Broker::*method)(const v1::NameRequest&, Reply<v1::Done>),
              const std::string& name) {
    v1::HeartbeatRequest leave;  // A group is not deleted under its member.
    leave.set_group(name);
    leave.set_member("m");
    leave.set_leave(true);
    sim_.call(&Broker::heartbeat, leave);
    v1::NameRequest request;
    request.set_name(name);
    EXPECT_FALSE(sim_.call(method, request).has_error());
  }
  bool exists(const std::string& topic) { return sim_.broker().topicSettings(topic) != nullptr; }
  void setFree(std::uint64_t bytes) {
    sim_.files.setFreeBytes(bytes);
    sim_.advanceSteady(1s);
  }

  SimulatedBroker sim_;
  const Actor ann_ = account("ann");
  const Actor bob_ = account("bob");
};

TEST_F(SharingTest, OnlyItsOwnerOrAnAdminDecidesOrRecallsAMessage) {
  start();
  sim_.createTopic(1, "other");
  const v1::Receipt transaction = send(half(), ann_).receipts(0);
  const v1::Receipt timer = send(delayed(1h), ann_).receipts(0);
  const v1::Receipt nobodys = send(half()).receipts(0);
  for (const bool settled : {false, true}) {
    rebuild();
    for (const Actor& actor : {bob_, account(""), account("ann", /*publishes=*/false)}) {
      for (const auto decision :
           {v1::DECISION_COMMIT, v1::DECISION_ROLLBACK, v1::DECISION_UNKNOWN}) {
        EXPECT_EQ(decide(transaction, decision, actor), kDenied) << settled;
      }
      const v1::RecallResponse refused = recall(timer, actor);
      EXPECT_EQ(refused.error().code(), kDenied);
      EXPECT_THAT(refused.message_id(), IsEmpty());
    }
    EXPECT_EQ(recall(timer, ann_, "other").error().code(), v1::CODE_NOT_FOUND);
    const Actor entitled = settled ? ann_ : Actor{.account = "root"};
    EXPECT_EQ(decide(transaction, v1::DECISION_COMMIT, entitled), kOk);
    EXPECT_TRUE(recall(timer, entitled).recalled());
  }
  EXPECT_EQ(decide(nobodys, v1::DECISION_COMMIT, account("bob", false)), kDenied);
  EXPECT_EQ(decide(nobodys, v1::DECISION_COMMIT, bob_), kOk);
  EXPECT_THAT(sim_.storedIds(), SizeIs(2));
}

TEST_F(SharingTest, TeamsWithOneProducerGroupGetOnlyTheirOwnChecks) {
  start();
  std::vector<std::string> asked;
  const auto enlist = [&](const std::string& producer, const Actor& actor) {
    return sim_.broker().enlist({.group = "payments",
                                 .producer = producer,
                                 .silentWhenUnsure = true,
                                 .ready = [] { return true; },
                                 .ask =
                                     [&, producer](const v1::Check& check) {
                                       asked.push_back(producer + std::to_string(check.number()));
                                     },
                                 .actor = actor});
  };
  send(half(), ann_);
  const std::vector strangers = {enlist("sender", bob_), enlist("admin", {.account = "root"}),
                                 enlist("revoked", account("ann", false))};
  for (int i = 0; i < 20; ++i) sim_.advance(31s);
  EXPECT_THAT(asked, IsEmpty());
  const broker::Enlistment colleague = enlist("colleague", ann_);
  sim_.advance(31s);
  EXPECT_THAT(asked, ElementsAre("colleague1"));
}

TEST_F(SharingTest, AProducerIdIsItsAccounts) {
  start();
  send(numbered(7, 0));
  EXPECT_FALSE(send(numbered(7, 0), ann_).has_error());  // Resent after ACL was turned on.
  send(numbered(7, 1), ann_);
  ASSERT_TRUE(sim_.stop());
  ASSERT_TRUE(sim_.start());
  v1::SendRequest usurping = numbered(7, 0);
  usurping.mutable_sequence()->set_epoch(9);
  for (const v1::SendRequest& request : {numbered(7, 1), numbered(7, 2), usurping}) {
    EXPECT_THAT(send(request, bob_).error().message(), HasSubstr("another account"));
  }
  for (std::uint64_t id = 0; id <= broker::Sequences::kMaxProducers; ++id) {
    v1::SendRequest flood = numbered(100 + id, 0);
    flood.set_topic("flood");
    sim_.broker().send(
        flood, [](const v1::SendResponse&) {}, bob_);
  }
  EXPECT_EQ(send(numbered(7, 1), ann_).receipts(0).offset(), 1);
  EXPECT_THAT(sim_.storedIds(), SizeIs(2));
}

TEST_F(SharingTest, AReceiptWorksOnlyWithItsGroupAndTopic) {
  start();
  send(plain());
  send(plain(1, "other"));
  const Got got = sim_.receive(membership("g"), 1h).at(0);
  sim_.receive(membership("h"), 1h);
  ASSERT_THAT(join("g", "other").messages(), SizeIs(1));
  EXPECT_EQ(sim_.settle("h", got, v1::OUTCOME_ACK), v1::CODE_STALE_LEASE);
  v1::SettleRequest request;
  request.set_group("g");
  request.set_topic("other");
  request.add_entries()->set_receipt(got.receipt);
  EXPECT_EQ(sim_.call(&Broker::settle, request).results(0).error().code(), v1::CODE_STALE_LEASE);
  EXPECT_EQ(sim_.subscription("g").in_flight(), 1);
}

TEST_F(SharingTest, AQuotaNamesItselfAndTheWaitAndSparesResends) {
  sim_.options.topicQuota.messages = 10;
  start();
  v1::SendRequest byId = sendRequest({message("resent")});
  byId.set_dedup_by_id(true);
  for (int i = 0; i < 20; ++i) {
    EXPECT_FALSE(send(numbered(1, 0)).has_error());
    EXPECT_FALSE(send(byId).has_error());
  }
  EXPECT_FALSE(send(plain(28)).has_error());
  const v1::SendResponse refused = send(plain());
  EXPECT_THAT(refused, Exhausted("topic \"t\" is over its quota of 10 messages a second"));
  EXPECT_EQ(refused.error().retry_after_ms(), 2001);
  EXPECT_FALSE(refused.has_refused_index());
  EXPECT_FALSE(send(numbered(1, 0)).has_error());
  EXPECT_TRUE(send(byId).receipts(0).duplicate());
  EXPECT_FALSE(send(plain(1, "other")).has_error());
  sim_.advance(1h);
  sim_.advanceSteady(2000ms);
  EXPECT_TRUE(send(plain()).has_error());
  sim_.advanceSteady(1ms);
  EXPECT_FALSE(send(plain()).has_error());

  setQuota(1000, 100);
  EXPECT_FALSE(send(plain(10)).has_error());
  EXPECT_THAT(send(plain()), Exhausted("100 bytes a second"));
}

TEST_F(SharingTest, AnAccountsQuotaCoversAllTopicsAndFollowsChanges) {
  start();
  Actor ann = ann_;
  ann.quota.messages = 5;
  send(plain(50), ann);
  EXPECT_THAT(send(plain(1, "new"), ann), Exhausted("account \"ann\" is over its quota of 5"));
  EXPECT_FALSE(exists("new"));
  EXPECT_FALSE(send(plain(), bob_).has_error());
  ann.quota.messages = 1000;
  EXPECT_FALSE(send(plain(500), ann).has_error());
  ann.quota.messages = 5;
  EXPECT_FALSE(send(plain(), ann).has_error());
}

TEST_F(SharingTest, LargeBatchesPassAmongSmallSendsAndTheRateHolds) {
  start();
  setQuota(100, 0);
  int large = 0;
  int small = 0;
  for (int step = 0; step < 3000; ++step) {
    if (step % 50 == 0 && !send(plain(300)).has_error()) ++large;
    if (!send(plain()).has_error()) ++small;
    sim_.advanceSteady(10ms);
  }
  EXPECT_GT(large, 2);
  EXPECT_THAT(300 * large + small, AllOf(::testing::Ge(3000), ::testing::Le(3000 + 100 + 300)));
}

TEST(QuotasTest, OnlyBucketsInUseAreKept) {
  broker::Quotas quotas;
  const std::string debtor = "debtor";
  quotas.charge({debtor, {.messages = 1}, debtor, {}}, 1'000'000, 0, 0);
  for (int ms = 0; ms < 100'000; ++ms) {
    const std::string name = std::to_string(ms);
    const broker::Quotas::Payers payers{name, {.messages = 10}, name, {.bytes = 10}};
    ASSERT_TRUE(quotas.admit(payers, ms));
    quotas.charge(payers, 1, 1, ms);
  }
  EXPECT_LT(quotas.size(), 2000);
  EXPECT_FALSE(quotas.admit({debtor, {.messages = 1}, debtor, {}}, 100'000));
}

TEST_F(SharingTest, LimitsRefuseWhatIsNewAndNeverARetryOrADeadLetter) {
  sim_.options.maxTopics = 2;
  sim_.options.maxQueues = 6;
  sim_.options.maxGroups = 1;
  start();
  EXPECT_THAT(send(plain(1, "eight")), Exhausted("maxQueues"));
  EXPECT_FALSE(putTopic("u", 5).has_error());
  v1::GroupSettings once;
  once.set_max_retries(1);
  sim_.createGroup("g", once);
  ASSERT_TRUE(sim_.stop());
  ASSERT_TRUE(sim_.start());

  send(plain());
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_EQ(sim_.settle("g", sim_.receive(membership("g"), 1s).at(0), v1::OUTCOME_FAIL), kOk);
    sim_.advance(1min);
  }
  EXPECT_THAT(sim_.storedIds("%DLQ%g"), SizeIs(1));
  rebuild();
  EXPECT_THAT(putTopic("v", 1), Exhausted("maxTopics"));
  EXPECT_THAT(join("g", "v"), Exhausted("maxTopics"));
  EXPECT_THAT(join("g", "%DLQ%nobody"), Exhausted("dead letters"));
  EXPECT_THAT(putTopic("u", 6, v1::PUT_MODE_UPDATE), Exhausted("maxQueues"));
  EXPECT_FALSE(putTopic("u", 5).has_error());
  EXPECT_THAT(join("h"), Exhausted("maxGroups"));
  EXPECT_THAT(join("g", "t", "m", "host"), Exhausted("g@host"));
  v1::PutGroupRequest group;
  group.set_name("h");
  EXPECT_THAT(sim_.call(&Broker::putGroup, group), Exhausted("maxGroups"));

  remove(&Broker::deleteTopic, "u");
  remove(&Broker::deleteGroup, "g");
  EXPECT_FALSE(putTopic("v", 5).has_error());
  EXPECT_FALSE(join("h").has_error());
}

TEST_F(SharingTest, SubscriptionsMembersAndWaitingReadsAreBounded) {
  sim_.options.maxSubscriptions = 2;
  sim_.options.maxSubscribedQueues = 4;
  sim_.options.maxPollingMembers = 3;
  sim_.options.maxWaitingReadBytes = 2048;
  start();
  EXPECT_THAT(join("a", "eight"), Exhausted("subscribed queues"));
  EXPECT_FALSE(exists("eight"));
  EXPECT_FALSE(join("a").has_error() || join("b").has_error());
  EXPECT_THAT(join("c"), Exhausted("subscriptions"));
  EXPECT_EQ(sim_.broker().groupSettings("c"), nullptr);
  EXPECT_THAT(putTopic("t", 3, v1::PUT_MODE_UPDATE), Exhausted("subscribed queues"));
  EXPECT_FALSE(putTopic("t", 2, v1::PUT_MODE_UPDATE).has_error());
  remove(&Broker::deleteGroup, "b");
  EXPECT_FALSE(join("c").has_error() || join("c", "t", "second").has_error());
  EXPECT_THAT(join("c", "t", "third"), Exhausted("members"));
  EXPECT_FALSE(join("c").has_error());

  bool gone = false;
  std::string refusal;
  const auto wait = [&](auto method, const auto& request) {
    refusal.clear();
    (sim_.broker().*method)(
        request, [&] { return gone; }, [&](const auto& got) { refusal = got.error().message(); });
    sim_.settle();
    return refusal;
  };
  v1::ReceiveRequest receive;
  *receive.mutable_membership() = membership("c");
  receive.set_wait_ms(60'000);
  for (int i = 0; i < 1024; ++i) ASSERT_EQ(wait(&Broker::receive, receive), "");
  EXPECT_THAT(wait(&Broker::receive, receive), HasSubstr("1024 Receive calls"));
  v1::ReadRequest read;
  read.set_topic("t");
  read.set_wait_ms(60'000);
  EXPECT_EQ(wait(&Broker::read, read) + wait(&Broker::read, read), "");
  EXPECT_THAT(wait(&Broker::read, read), HasSubstr("reads that wait"));
  gone = true;
  sim_.advanceSteady(1s);
  EXPECT_EQ(wait(&Broker::read, read) + wait(&Broker::receive, receive), "");
}

TEST_F(SharingTest, OpenTransactionsAreCountedAcrossRestarts) {
  sim_.options.maxOpenTransactions = 2;
  start();
  const v1::Receipt first = send(half()).receipts(0);
  ASSERT_TRUE(sim_.stop());
  ASSERT_TRUE(sim_.start());
  send(half());
  EXPECT_THAT(send(half("new")), Exhausted("maxOpenTransactions"));
  EXPECT_FALSE(exists("new") || send(delayed(1h)).has_error());
  EXPECT_EQ(sim_.decide(first, v1::DECISION_COMMIT), kOk);
  EXPECT_FALSE(send(half()).has_error());
}

TEST_F(SharingTest, ARefusedSendCreatesNoTopic) {
  sim_.options.maxBodyBytes = 1000;
  start();
  const auto refusalOf = [&](const std::function<void(v1::Message&)>& spoil) {
    v1::SendRequest request = plain(2, "new");
    spoil(*request.mutable_messages(1));
    const v1::SendResponse response = send(request);
    EXPECT_EQ(exists("new"), !response.has_error());
    return response.error().message();
  };
  const auto packed = [](std::size_t bytes) {
    return [bytes](v1::Message& made) {
      made.set_compression(v1::COMPRESSION_ZSTD);
      made.set_body(wire::compressZstd(std::string(bytes, 'x')));
    };
  };
  EXPECT_THAT(refusalOf([](v1::Message& made) { made.set_queue(8); }), HasSubstr("no queue 8"));
  EXPECT_THAT(refusalOf([](v1::Message& made) { made.set_priority(1); }), HasSubstr("priorities"));
  EXPECT_THAT(refusalOf([](v1::Message& made) { made.set_deliver_time_ms(INT64_MAX); }),
              HasSubstr("400 days"));
  EXPECT_THAT(refusalOf(packed(1001)), HasSubstr("expands to more than 1000 bytes"));
  EXPECT_EQ(refusalOf(packed(1000)), "");
}

TEST_F(SharingTest, AFillingDiskStopsSendsThenTimersThenCommits) {
  sim_.options.diskReservedBytes = 4 << 20;
  start();
  send(delayed(1s));
  send(delayed(1min));
  const v1::Receipt small = send(half()).receipts(0);
  v1::SendRequest request = half();
  request.mutable_messages(0)->set_body(std::string(1 << 20, 'x'));
  const v1::Receipt large = send(request).receipts(0);

  setFree(3 << 20);
  EXPECT_THAT(send(plain()), Exhausted("disk is full"));
  sim_.advance(2s);
  EXPECT_THAT(sim_.storedIds(), SizeIs(1));
  setFree(0);
  sim_.advance(1min);
  EXPECT_THAT(sim_.storedIds(), SizeIs(1));
  EXPECT_EQ(sim_.decide(small, v1::DECISION_COMMIT), kOk);
  EXPECT_EQ(sim_.decide(large, v1::DECISION_COMMIT), v1::CODE_RESOURCE_EXHAUSTED);

  setFree(1 << 30);
  EXPECT_EQ(sim_.decide(large, v1::DECISION_COMMIT), kOk);
  EXPECT_THAT(sim_.storedIds(), SizeIs(4));
}

}  // namespace
}  // namespace gantry::testing
