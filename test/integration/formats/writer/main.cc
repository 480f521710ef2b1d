// Writes a fixture with this version's broker and SDK: write_format_fixture NEW_DIRECTORY
// See test/integration/formats/README.md.

#include <iostream>

#include "server/broker/state/view_key.h"
#include "test/integration/formats/fixture.h"
#include "test/integration/formats/writer/clock_steps.h"
#include "test/support/process/cluster.h"
#include "wire/compression.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using std::filesystem::path;

constexpr std::int64_t kBeginMs = 1'767'225'600'000;  // 2026-01-01T00:00:00Z

void require(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error("expected that " + what);
}
void require(const Status& status) {
  if (!status) throw std::runtime_error(status.error().message());
}

/// What happens at one master. Each body says what becomes of its message.
class Story {
 public:
  Story(BrokerProcess& master, Facts& facts)
      : master_(master), facts_(facts), admin_(adminOf(master)), client_(master) {}

  void tell() {
    define();
    beforeRetention();
    master_.advanceClock(2h);
    require(eventually([&] { return must(admin_.describeTopic("orders")).messages == 0; }),
            "retention trims the log");
    filter();
    send();
    consume();
    hold();
    order();
    follow();
  }

 private:
  v1::Receipt send(const std::string& topic, const std::string& body,
                   const std::function<void(v1::Message&)>& change = {}) {
    v1::SendRequest request = PlainClient::sending(topic, body);
    if (change) change(*request.mutable_messages(0));
    return client_.send(request);
  }

  std::string sendHalf(const std::string& body, const std::string& producerGroup = "absent") {
    v1::SendRequest request = PlainClient::sending("orders", body);
    request.mutable_transaction()->set_producer_group(producerGroup);
    request.mutable_transaction()->set_producer("producer");
    return facts_[body] = client_.send(request).transaction_id();
  }

  std::string receiveOne(const v1::ReceiveRequest& request) {
    return client_.receive(request).at(0).receipt();
  }

  void define() {
    must(admin_.createTopic("orders", {.queues = 1,
                                       .dedupWindow = 30 * 24h,
                                       .messagesPerSecond = 1'000'000,
                                       .bytesPerSecond = 2'000'000'000,
                                       .expireUnfinished = true}));
    must(admin_.createTopic("levels", {.priorityLevels = 3}));
    must(admin_.createTopic("steps", {.queues = 1, .ordered = true}));
    must(admin_.createTopic("mended", {.queues = 1}));
    must(admin_.createTopic("refunds", {.queues = 1}));
    must(admin_.createTopic("tagged", {.queues = 1}));
    must(admin_.createTopic("resends", {.queues = 1}));
    must(admin_.createGroup("billing", {.maxRetries = 5, .retryDelays = {1min, 1h}}));
    must(admin_.createGroup("ledger",
                            {.orderly = true, .queueOrder = true, .deadLetterOrdered = true}));
  }

  /// What is left of this lies in a snapshot, or is carried forward.
  void beforeRetention() {
    // These put what filter() shelves on a later page than the first.
    v1::SendRequest fillers = PlainClient::sending("tagged", "filler");
    while (fillers.messages_size() < 1024) *fillers.add_messages() = fillers.messages(0);
    client_.send(fillers);
    send("orders", "consumed-and-expired");
    send("orders", "expired", [](v1::Message& message) { message.set_dedup_key("old-key"); });
    client_.settle("billing", "orders", receiveOne(PlainClient::receiving("billing", "orders", 1)));
    v1::SendRequest brief = PlainClient::sending("resends", "expired", /*producer=*/6, 0);
    brief.mutable_messages(0)->set_dedup_key("forgotten-key");
    client_.send(brief);
    facts_["old-timer"] = send("orders", "old-timer", [](v1::Message& message) {
                            message.set_delay_ms(10 * 24 * 3'600'000L);
                          }).recall_handle();
    sendHalf("old-half");
    require(admin_.rollbackTransaction(sendHalf("old-rolled-back")));
    send("refunds", "carried");
    client_.settle("clerks", "refunds", receiveOne(PlainClient::receiving("clerks", "refunds", 1)),
                   v1::OUTCOME_DEAD_LETTER, "no receipt");
  }

  /// Three groups lose the member that takes tag B. The filter is dropped in "dropped", dropped and
  /// back in "returned", and only absent in "absent".
  void filter() {
    const auto poll = [&](const std::string& group, const std::string& tag, std::int64_t waitMs) {
      v1::ReceiveRequest request = PlainClient::receiving(group, "tagged", 1);
      request.mutable_membership()->set_member(tag);
      request.mutable_membership()->set_timeout_ms(600'000);
      request.mutable_membership()->mutable_filter()->set_tags(tag);
      request.set_wait_ms(waitMs);
      return client_.receive(request);
    };
    const auto loseMember = [&](const std::string& group) {
      for (const char* tag : {"B", "A"}) {
        for (const auto& got : poll(group, tag, 0)) client_.settle(group, "tagged", got.receipt());
      }
      leave(group, "B");
    };
    const auto sendBoth = [&](const std::string& suffix, const std::vector<std::string>& groups) {
      for (const std::string tag : {"B", "A"}) {
        send("tagged", tag + suffix, [&](v1::Message& message) { message.set_tag(tag); });
      }
      for (const std::string& group : groups) {
        client_.settle(group, "tagged", poll(group, "A", 30'000).at(0).receipt());
      }
    };
    loseMember("dropped");
    loseMember("returned");
    sendBoth("1", {"dropped", "returned"});
    master_.advanceClock(11min);
    loseMember("absent");
    sendBoth("2", {"dropped", "returned", "absent"});
    master_.advanceClock(2min);
    require(poll("returned", "B", 30'000).size() == 1, "a filter that returns gets a message");
    for (const char* group : {"dropped", "returned", "absent"}) leave(group, "A");
    leave("returned", "B");
  }

  void send() {
    send("orders", "whole", [](v1::Message& message) {
      message.set_tag("paid");
      message.add_keys("order-17");
      message.add_keys("customer-4");
      v1::Property& amount = *message.add_properties();
      amount.set_name("amount");
      amount.set_value("12.50");
      message.set_message_group("order-17");
      message.set_born_time_ms(kBeginMs + 5);
      message.set_born_host("till-3");
      message.set_dedup_key("new-key");
      message.set_trace_context("00-0123456789abcdef0123456789abcdef-0123456789abcdef-01");
    });
    send("orders", "compressed", [](v1::Message& message) {
      message.set_body(wire::compressZstd(std::string(1000, 'c')));
      message.set_compression(v1::COMPRESSION_ZSTD);
    });
    for (const char* body : {"failed", "dead", "resent", "leased", "acknowledged", "waiting"}) {
      send("orders", body);
    }
    send("levels", "low", [](v1::Message& message) { message.set_priority(0); });
    v1::SendRequest urgent = PlainClient::sending("levels", "urgent", /*producer=*/9, 0);
    urgent.mutable_messages(0)->set_priority(2);
    client_.send(urgent);

    client_.send(PlainClient::sending("resends", "first", /*producer=*/7, 0));
    client_.send(PlainClient::sending("resends", "second", /*producer=*/7, 1));
    v1::SendRequest mixed = PlainClient::sending("resends", "third", /*producer=*/7, 2);
    mixed.mutable_messages(0)->set_dedup_key("twice");
    *mixed.add_messages() = v1::Message(mixed.messages(0));
    client_.send(mixed);
  }

  void consume() {
    const auto orders = client_.receive(PlainClient::receiving("billing", "orders", 7));
    for (const v1::LeasedMessage& order : orders) {
      const std::string& body = order.stored().message().body();
      if (body == "leased") {
        facts_["leased"] = order.receipt();
      } else if (body == "failed") {
        client_.settle("billing", "orders", order.receipt(), v1::OUTCOME_FAIL, "try later");
      } else if (body == "dead" || body == "resent") {
        client_.settle("billing", "orders", order.receipt(), v1::OUTCOME_DEAD_LETTER, "no card");
      } else {
        client_.settle("billing", "orders", order.receipt());
      }
    }
    require(admin_.resend(deadLetterTopic("billing"), {{.queue = 0, .offset = 1}}, "billing"));
    send("refunds", "dismissed");
    client_.settle("clerks", "refunds", receiveOne(PlainClient::receiving("clerks", "refunds", 1)),
                   v1::OUTCOME_DEAD_LETTER, "no receipt");
    must(admin_.dismissDeadLetters("clerks", {{.queue = 0, .offset = 2}}));
    client_.settle("billing", "levels", receiveOne(PlainClient::receiving("billing", "levels", 1)),
                   v1::OUTCOME_FAIL, "too urgent");
  }

  /// Answers "unknown" until the latest transaction has had a check, or else all of them.
  void check(bool untilAbandoned) {
    ProducerOptions options = optionsOf("shop-team", master_);
    options.group = "unsure";
    TransactionMQProducer unsure(
        options, [](const ReceivedMessage& /*half*/) { return TransactionState::kUnknown; });
    require(unsure.start());
    const std::string id = sendHalf(untilAbandoned ? "abandoned" : "checked", "unsure");
    const auto reached = [&](std::uint32_t checks) {
      bool found = false;
      require(admin_.listTransactions("orders", [&](const HeldMessage& half) {
        found |= half.transactionId == id && half.checks == checks;
        return true;
      }));
      return found;
    };
    for (std::uint32_t checks = 1; checks <= (untilAbandoned ? 2 : 1); ++checks) {
      const auto answered = [&] {  // A check that comes before the producer has enlisted is void.
        master_.advanceClock(30s);
        return eventually([&] { return reached(checks); }, 5s);
      };
      require(eventually(answered), "a check is answered");
    }
    master_.advanceClock(untilAbandoned ? 30s : 0s);
  }

  void hold() {
    const auto timer = [&](const std::string& body, const std::function<void(v1::Message&)>& when) {
      facts_[body] = send("orders", body, when).recall_handle();
    };
    timer("fired", [](v1::Message& message) { message.set_delay_level(1); });
    timer("timer",
          [](v1::Message& message) { message.set_deliver_time_ms(kBeginMs + 86'400'000); });
    timer("recalled", [](v1::Message& message) { message.set_delay_ms(3'600'000); });
    must(admin_.recall("orders", facts_["recalled"]));
    master_.advanceClock(1s);
    require(admin_.commitTransaction(sendHalf("committed")));
    require(admin_.rollbackTransaction(sendHalf("rolled-back")));
    check(/*untilAbandoned=*/true);
    check(/*untilAbandoned=*/false);

    // Its receipt, with all that a held message has, is kept for a resend.
    v1::SendRequest both = PlainClient::sending("resends", "delayed-half", /*producer=*/8, 0);
    both.mutable_messages(0)->set_delay_ms(20 * 24 * 3'600'000L);
    both.mutable_transaction()->set_producer_group("absent");
    facts_["delayed-half"] = client_.send(both).transaction_id();
  }

  /// A key that is blocked, before the barrier of a topic that has grown.
  void order() {
    const auto select = [&](const std::string& body, std::uint32_t queue) {
      v1::SendRequest request = PlainClient::sending("steps", body);
      request.mutable_messages(0)->set_queue(queue);
      request.set_selector_queues(queue + 1);
      client_.send(request);
    };
    select("blocked", 0);
    client_.settle("ledger", "steps", receiveOne(PlainClient::receiving("ledger", "steps", 1)),
                   v1::OUTCOME_RELEASE);
    client_.settle("ledger", "steps", receiveOne(PlainClient::receiving("ledger", "steps", 1)),
                   v1::OUTCOME_FAIL, "out of balance");
    must(admin_.updateTopic("steps", {.queues = 2}));
    select("behind-the-barrier", 1);
  }

  /// The other ways in which a group starts, moves and ends.
  void follow() {
    v1::ReceiveRequest audit = PlainClient::receiving("audit", "orders", 1);
    audit.mutable_membership()->mutable_start()->set_time_ms(kBeginMs + 1);
    audit.mutable_membership()->mutable_filter()->set_tags("paid");
    client_.settle("audit", "orders", receiveOne(audit));
    audit.mutable_membership()->mutable_filter()->set_sql("amount > 100");
    audit.set_wait_ms(0);
    client_.receive(audit);
    leave("audit");
    must(admin_.resetGroup("audit", "orders", {.offsets = {{.queue = 0, .offset = 8}}}));
    must(admin_.resetGroup("reader", "orders",
                           {.offsets = {{.queue = 0, .offset = 5}}, .createGroup = true}));

    must(admin_.resetGroup("newcomer", "orders", {.createGroup = true}));

    for (const bool temporary : {false, true}) {
      v1::ReceiveRequest broadcast = PlainClient::receiving("caches", "orders", 1);
      broadcast.mutable_membership()->mutable_broadcast()->set_name(temporary ? "brief" : "one");
      broadcast.mutable_membership()->mutable_broadcast()->set_temporary(temporary);
      if (temporary) broadcast.set_invisible_ms(0);
      const std::string receipt = receiveOne(broadcast);
      temporary ? leave("caches@brief") : client_.settle("caches@one", "orders", receipt);
    }

    must(admin_.subscribeGroup("unsubscribed", "orders"));
    require(admin_.unsubscribeGroup("unsubscribed", "orders"));
    must(admin_.createTopic("deleted", {.queues = 1}));
    must(admin_.createGroup("deleted"));
    send("deleted", "deleted");
    require(admin_.deleteTopic("deleted"));
    require(admin_.deleteGroup("deleted"));
  }

  void leave(const std::string& group, const std::string& member = "member") {
    v1::HeartbeatRequest request;
    request.set_group(group);
    request.set_member(member);
    request.set_leave(true);
    must(client_.call<v1::Done>("/gantry.v1.ConsumerService/Heartbeat", request));
  }

  BrokerProcess& master_;
  Facts& facts_;
  AdminClient admin_;
  PlainClient client_;
};

/// Tells the story to a synchronous pair, and leaves `lone` with the log of its promoted slave.
std::int64_t writeLog(const Settings& settings, BrokerProcess& lone, Facts& facts) {
  Cluster cluster;
  cluster.addGroup("a", {.layout = Layout::kSync, .replicas = 2, .settings = settings});
  cluster.addGroup("b");
  ReplicaProcess& master = cluster.replica("a", 0);
  ReplicaProcess& slave = cluster.replica("a", 1);
  Story(master, facts).tell();
  cluster.addGroup("c");  // Retention has left "b" only in the snapshots.
  const std::uint64_t end = must(master.describe()).log_end();
  require(eventually([&] { return must(master.describe()).log_end() > end; }),
          "an idle master notes how far the log is committed");

  master.stop();
  master.unset("brokerRole");
  master.start();
  cluster.awaitCaughtUp("a");
  // With its slave away, the master's next epoch is unproven.
  slave.stop();
  master.stop();
  master.set("brokerRole", "ASYNC_MASTER");
  master.start();
  require(eventually([&] { return must(master.describe()).replica().master(); }), "it leads");
  slave.start();
  cluster.awaitCaughtUp("a");
  master.stop();
  require(eventually([&] { return slave.promote().ok(); }), "the slave is promoted");
  require(slave.stop() == 0, "the slave stops cleanly");
  copyTree(slave.dataDirectory() / "commitlog", lone.dataDirectory() / "commitlog");
  return sdk::toEpochMs(master.now());
}

/// Damages one message, and has the repair leave a gap in its place. It comes last, because a
/// repair rewrites the records that follow.
void leaveGap(BrokerProcess& broker) {
  constexpr const char* kDoomedBody = "set-aside-by-a-repair";
  for (const char* body : {"before-the-gap", kDoomedBody, "after-the-gap"}) {
    PlainClient(broker).send(PlainClient::sending("mended", body));
  }
  broker.stop();
  const path data = broker.dataDirectory();
  for (const auto& segment : std::filesystem::directory_iterator(data / "commitlog")) {
    std::fstream file(segment.path(), std::ios::in | std::ios::out | std::ios::binary);
    const std::string bytes(std::istreambuf_iterator<char>(file), {});
    const std::size_t at = bytes.find(std::string("\x12\x15") + kDoomedBody);  // Message.body
    if (at != std::string::npos) file.seekp(at + 2).put('!');
  }
  const RunResult repair = run({gantryProgram(), "store", "repair", "--data", data, "--yes"});
  require(repair.exitCode == 0 && exists(data / "quarantine"),
          "a repair succeeds: " + repair.errors);
  broker.start();
}

/// One whose first send the broker has stored unheard, and one whose replay has begun.
void writeSpools(const BrokerProcess& broker, const path& spools, Facts& facts) {
  must(adminOf(broker).createTopic("spooled", {.queues = 2}));
  for (const std::string name : {"unanswered", "replaying"}) {
    Proxy link(broker.endpoint());
    ProducerOptions options = optionsOf("shop-team", link);
    options.sendTimeout = options.requestTimeout = options.drainTimeout = 2s;
    options.compression = Compression::kZstd;
    options.spool.directory = spools / name;
    DefaultMQProducer producer = startProducer(options);
    const auto spool = [&](const Message& message, const QueueSelector& selector) {
      const SendResult sent = must(producer.send(message, selector));
      require(sent.spooled, "a send is spooled");
      facts[message.body().substr(0, 20)] = sent.messageId;
    };
    const QueueSelector first = QueueSelector::byIndex(0);
    require(!must(producer.send(Message("spooled", "heard"), first)).spooled, "a send is heard");
    if (name == "unanswered") {
      link.blackholeAnswers();
      spool(Message("spooled", "unheard"), first);
      require(storedBodies(broker, "spooled").back() == "unheard", "the broker has stored it");
      spool(Message("spooled", "after-unheard"), first);
      continue;
    }
    link.cut();
    require(eventually([&] { return !producer.recall("spooled", "any").status().ok(); }),
            "it fails");
    spool(Message("spooled", "planned"), first);
    const path head = spools / name / "backlogs/a.log/head";
    require(eventually([&] { return exists(head) && file_size(head) > 100; }), "a replay begins");
    spool(Message("spooled", "hashed").setTag("paid").setKey("k").setProperty("a", "1"),
          QueueSelector::byHash("customer-4"));
    spool(Message("spooled", "grouped").setMessageGroup("order-17"), {});
    spool(Message("spooled", "delayed").setDelay(1h), {});
    spool(Message("spooled", std::string(5000, 'z')), first);
    spool(Message("orders", "duplicate").setDedupKey("new-key"), {});
    must(producer.sendBatch({Message("spooled", "batch-0"), Message("spooled", "batch-1")}, first));
  }
}

void writeFixture(const path& fixture) {
  require(!exists(fixture), fixture.string() + " is new: a fixture is never rewritten");
  const TemporaryDirectory home;
  Settings settings = accountsIn(home.path());
  settings.insert({{"brokerName", "a"},
                   {"mappedFileSizeCommitLog", "4096"},
                   {"fileReservedTime", "1"},
                   {"transactionCheckMax", "2"},
                   {"manualClock", std::to_string(kBeginMs)}});
  Facts facts = {{"views-version", std::to_string(broker::kViewsVersion)}};
  BrokerProcess scratch({.start = false});
  facts["time"] = settings["manualClock"] = std::to_string(writeLog(settings, scratch, facts));
  writeClockSteps(scratch.dataDirectory(), std::stoll(facts["time"]));

  BrokerProcess broker({.settings = settings, .start = false});
  copyTree(scratch.dataDirectory(), broker.dataDirectory());
  broker.start();
  v1::SendRequest byId = PlainClient::sending("resends", "by-id");
  byId.set_dedup_by_id(true);
  PlainClient(broker).send(byId);
  writeSpools(broker, fixture / "spools", facts);
  leaveGap(broker);
  require(broker.stop() == 0, "the broker stops cleanly");

  for (const char* part : {"commitlog", "views"}) {
    copyTree(broker.dataDirectory() / part, fixture / "data" / part);
  }
  std::ofstream file(fixture / "facts.txt");
  for (const auto& [name, value] : facts) file << name << '=' << value << '\n';
}

}  // namespace
}  // namespace gantry::testing

int main(int count, char** arguments) {
  if (count != 2) {
    std::cerr << "Usage: write_format_fixture NEW_DIRECTORY\n";
    return 2;
  }
  try {
    gantry::testing::writeFixture(arguments[1]);
  } catch (const std::exception& failure) {
    std::cerr << failure.what() << '\n';
    return 1;
  }
  return 0;
}
