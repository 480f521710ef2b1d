// The client commands, against a real broker.
#include <fcntl.h>
#include <gantry/gantry.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <sstream>

#include "test/integration/cli/client_commands.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;
using ::testing::UnorderedElementsAre;

/// A pseudo-terminal for a program's three standard streams.
class Terminal {
 public:
  Terminal() : master_(posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC)) {
    EXPECT_TRUE(master_ >= 0 && grantpt(master_) == 0 && unlockpt(master_) == 0);
  }
  ~Terminal() { close(master_); }

  [[nodiscard]] Words attach(const Words& command, const std::string& redirect = "") const {
    return Words{"/bin/sh", "-c", R"(exec "$@" <"$0" >"$0" 2>"$0" )" + redirect, ptsname(master_)} +
           command;
  }
  void type(std::string_view text) const {
    EXPECT_EQ(write(master_, text.data(), text.size()), text.size());
  }
  ::testing::AssertionResult shows(std::string_view text) {
    const bool shown = eventually([&] {
      std::array<char, 4096> piece{};
      screen_.append(piece.data(), std::max<ssize_t>(read(master_, piece.data(), piece.size()), 0));
      return screen_.find(text) != std::string::npos;
    });
    return ::testing::AssertionResult(shown) << ::testing::PrintToString(screen_);
  }

 private:
  int master_;
  std::string screen_;
};

class CommandsTest : public ClientCommandTest {
 protected:
  [[nodiscard]] std::string endpoint() const override { return broker_.endpoint(); }

  void createOneQueue() { text({"topic", "create", "t", "--queues", "1"}); }
  Json send(const Words& arguments) { return object(Words{"send", "-t", "t"} + arguments); }
  static Words consuming(const std::string& group) {
    return {"consume", "-t", "t", "-g", group, "--from", "first"};
  }
  std::vector<Json> consume(int count, const std::string& group = "g", const Words& more = {}) {
    return objects(consuming(group) + Words{"--max", std::to_string(count)} + more);
  }
  Words stored() { return bodies(objects({"query", "-t", "t", "--since", "0"})); }
  Json group() { return object({"group", "show", "g"}); }

  DefaultMQPushConsumer member() {
    ConsumerOptions options;
    options.endpoint = broker_.endpoint();
    options.group = "g";
    options.startPosition = StartPosition::first();
    DefaultMQPushConsumer consumer(options);
    consumer.subscribe("t");
    return consumer;
  }

  BrokerProcess broker_{{.manualClock = true}};
};

TEST_F(CommandsTest, ATopicIsCreatedChangedShownAndDeleted) {
  EXPECT_THAT(objects({"topic", "list"}), IsEmpty());
  const Words create = {"topic", "create", "list", "--queues", "2", "--ordered"};
  EXPECT_EQ(object(create), object(create));
  EXPECT_TRUE(failed(attempt({"topic", "create", "list", "--queues", "3"}), 1, "list"));
  EXPECT_TRUE(failed(attempt({"topic", "create", "a/b"}), 1, "contains \"/\""));
  text({"topic", "update", "list", "--queues", "3", "--no-ordered", "--dedup-window", "1h"});
  text({"send", "-t", "list", "x"});
  const Json topic = object({"topic", "show", "list"});
  EXPECT_EQ(topic["queues"], 3);
  EXPECT_EQ(topic["ordered"], false);
  EXPECT_EQ(topic["dedup_window_ms"], 3600000);
  EXPECT_EQ(topic["offsets"].size(), 3);
  EXPECT_THAT(text({"topic", "list"}), ContainsRegex("list +3 +no +- +1h +1 "));
  EXPECT_THAT(text({"topic", "show", "list"}), HasSubstr("QUEUE  FIRST  END"));

  EXPECT_TRUE(failed(attempt({"topic", "delete", "list"}, "y\n"), 2, "1 message"));
  EXPECT_EQ(text({"topic", "delete", "list", "--yes"}), "deleted topic list\n");
  EXPECT_TRUE(failed(attempt({"topic", "show", "list"}), 1, "list"));
}

TEST_F(CommandsTest, EveryPartOfAMessageArrives) {
  const Json receipt = send({"--tag", "paid", "--message-group", "m", "--key", "k1", "--property",
                             "a=x=y", "--property", "b=", "--key", "[k,2]", "订单\n\"1\""});
  const Json message = consume(1).at(0);
  for (const char* field : {"id", "topic", "queue", "offset"}) {
    EXPECT_EQ(message.at(field), receipt.at(field));
  }
  EXPECT_EQ(message["body"], "订单\n\"1\"");
  EXPECT_EQ(message["tag"], "paid");
  EXPECT_EQ(message["keys"], Json({"k1", "[k,2]"}));
  EXPECT_EQ(message["properties"], Json::parse(R"({"a": "x=y", "b": ""})"));
  EXPECT_EQ(message["message_group"], "m");
  EXPECT_EQ(message["attempt"], 1);
  EXPECT_EQ(group()["lag"], 0);
}

TEST_F(CommandsTest, ABodyThatLooksLikeSyntaxStaysABody) {
  createOneQueue();
  const Words awkward = {"", "{}", "[a,b]", "topic", "--json", "-5", "a=b"};
  for (const std::string& body : awkward) {
    EXPECT_EQ(run(command({"send", "-t", "t"}) + Words{"--", body}, "unread").exitCode, 0) << body;
  }
  EXPECT_EQ(stored(), awkward);
}

TEST_F(CommandsTest, AnEmptyValueDoesNotTakeTheNextArgument) {
  EXPECT_TRUE(send({"--tag=", "body"}).contains("id"));
  EXPECT_THAT(stored(), ElementsAre("body"));
}

TEST_F(CommandsTest, AClosedStreamIsAFailure) {
  send({"x"});
  const auto closing = [](const std::string& stream) {
    return Words{"/bin/sh", "-c", R"(exec "$@" )" + stream, "sh"};
  };
  EXPECT_TRUE(failed(run(closing("<&-") + command({"send", "-t", "t"})), 1, "standard input"));
  EXPECT_TRUE(failed(run(closing(">&-") + command(consuming("g"))), 1, "standard output"));
}

TEST_F(CommandsTest, BinaryBodiesRoundTripThroughJson) {
  send({"--tag", "raw", "\xff\x01"});
  const std::string exported = text(consuming("g") + Words{"--max", "1", "--json"});
  EXPECT_EQ(Json::parse(exported)["body_base64"], "/wE=");
  EXPECT_FALSE(Json::parse(exported).contains("body"));
  text({"send", "-t", "t", "--jsonl"}, exported);
  EXPECT_EQ(text(consuming("g") + Words{"--max", "1", "--tag", "raw"}), "\xff\x01\n");
}

TEST_F(CommandsTest, EachLineIsAnsweredBeforeTheNextArrives) {
  createOneQueue();
  ChildProcess sender(command({"send", "-t", "t", "--json"}));
  for (int offset = 0; offset < 3; ++offset) {
    ASSERT_TRUE(sender.write("line\n"));
    EXPECT_EQ(Json::parse(sender.readLine().value_or(""))["offset"], offset);
  }
  sender.closeInput();
  EXPECT_EQ(sender.wait(), 0);
}

TEST_F(CommandsTest, ManyLinesAreAnsweredAndConsumedInOrder) {
  constexpr int kLines = 12000;
  std::string input;
  for (int line = 0; line < kLines; ++line) input += std::to_string(line) + " padding\n";
  std::istringstream receipts(text({"send", "-t", "t", "--message-group", "m"}, input));
  int count = 0;
  for (std::string line; std::getline(receipts, line); ++count) {
    ASSERT_TRUE(line.ends_with(" offset " + std::to_string(count))) << line;
  }
  EXPECT_EQ(count, kLines);
  EXPECT_TRUE(text(consuming("g") + Words{"--orderly", "--max", std::to_string(kLines)}) == input);
}

TEST_F(CommandsTest, FilesAreReadAsPeopleSaveThem) {
  createOneQueue();
  text({"send", "-t", "t"}, "\xef\xbb\xbfone\r\n\r\ntwo");
  const auto receipts = objects({"send", "-t", "t", "--jsonl"},
                                "\xef\xbb\xbf{\"body\":\"three\"}\r\n\r\n \t\n{\"body\":\"four\"}");
  EXPECT_EQ(receipts.at(1)["line"], 4);
  EXPECT_TRUE(failed(attempt({"send", "-t", "t"}, "\xff\xfex\0"s), 1, "UTF-16"));
  EXPECT_THAT(stored(), ElementsAre("one", "", "two", "three", "four"));
}

TEST_F(CommandsTest, ABadLineEndsTheInputAndWhatCameBeforeIsReported) {
  createOneQueue();
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{body}", "not JSON"},
      {R"({"body": "x", "tag": "a|b"})", "the tag"},
      {R"({"body": "x", "properties": {"p": ")" + std::string(16384, 'v') + "\"}}", "16384"},
      {R"({"body": ")" + std::string((4 << 20) + 1, 'x') + "\"}", "4194304"},
  };
  for (const auto& [line, cause] : cases) {
    const RunResult result = attempt({"send", "-t", "t", "--jsonl", "--json"},
                                     "{\"body\":\"before\"}\n" + line + "\n{\"body\":\"after\"}\n");
    EXPECT_TRUE(failed(result, 1, "line 2: "));
    EXPECT_THAT(result.errors, HasSubstr(cause));
    EXPECT_THAT(parseLines(result.output), SizeIs(1));
  }
  EXPECT_EQ(stored(), Words(cases.size(), "before"));
}

TEST_F(CommandsTest, ADedupKeyGivesTheFirstReceiptAgain) {
  const Json first = send({"--dedup-key", "d", "one"});
  const Json second = send({"--dedup-key", "d", "two"});
  EXPECT_EQ(second["id"], first["id"]);
  EXPECT_EQ(second["duplicate"], true);
  EXPECT_THAT(stored(), ElementsAre("one"));
}

TEST_F(CommandsTest, AHigherPriorityIsConsumedFirst) {
  text({"topic", "create", "t", "--priority-levels", "3"});
  send({"--priority", "0", "low"});
  send({"--priority", "2", "high"});
  EXPECT_THAT(bodies(consume(1)), ElementsAre("high"));
}

TEST_F(CommandsTest, MaxLeavesTheRestUntriedAndIdleEndsAnEmptyWait) {
  createOneQueue();
  text({"send", "-t", "t"}, "a\nb\nc\n");
  EXPECT_THAT(bodies(consume(2)), ElementsAre("a", "b"));
  const Json rest = consume(1).at(0);
  EXPECT_EQ(rest["body"], "c");
  EXPECT_EQ(rest["attempt"], 1);

  EXPECT_EQ(text({"consume", "-t", "t", "-g", "new", "--idle", "50ms"}), "");
  broker_.advanceClock(1h);
  send({"d"});
  EXPECT_THAT(bodies(consume(1, "new")), ElementsAre("d"));
  const std::string since = consume(1).at(0)["store_time_ms"].dump();
  EXPECT_EQ(text({"consume", "-t", "t", "-g", "timed", "--from", since, "--max", "1"}), "d\n");
}

TEST_F(CommandsTest, FiltersChooseMessagesAndABadOneShowsItsPosition) {
  createOneQueue();
  text({"send", "-t", "t", "--jsonl"}, R"({"body": "a", "tag": "new", "properties": {"n": 5}}
                                          {"body": "b", "tag": "paid", "properties": {"n": 50}}
                                          {"body": "c", "tag": "new", "properties": {"n": 500}})");
  EXPECT_THAT(bodies(consume(1, "tags", {"--tag", "paid || sent"})), ElementsAre("b"));
  EXPECT_THAT(bodies(consume(1, "sql", {"--sql", "n > 9 AND TAGS = 'new'"})), ElementsAre("c"));
  EXPECT_TRUE(failed(attempt(consuming("g") + Words{"--sql", "n >> 1"}), 1, "position 4"));
}

TEST_F(CommandsTest, ASignalEndsConsumeWithWhatItPrintedAcknowledged) {
  send({"x"});
  ChildProcess consumer(command(consuming("g") + Words{"--tag", "*"}));
  EXPECT_EQ(consumer.readLine(), "x");
  EXPECT_EQ(group()["subscriptions"][0]["members"].size(), 1);
  consumer.signal(SIGTERM);
  EXPECT_EQ(consumer.wait(), 0) << consumer.errors();
  EXPECT_EQ(group()["lag"], 0);
}

TEST_F(CommandsTest, WhatCannotBePrintedIsNotAcknowledged) {
  send({"x"});
  const Words toFullDisk = {"/bin/sh", "-c", R"(exec "$@" >/dev/full)", "sh"};
  EXPECT_TRUE(failed(run(toFullDisk + command(consuming("g"))), 1, "No space left"));
  EXPECT_TRUE(failed(run(toFullDisk + command({"topic", "list"})), 1, "No space left"));
  EXPECT_THAT(bodies(consume(1)), ElementsAre("x"));
}

TEST_F(CommandsTest, WhatCannotBeSyncedStaysWithTheGroup) {
  send({"x"});
  const Words toNoPipe = {"/bin/sh", "-c", R"(exec "$@" >/dev/null)", "sh"};
  const RunResult result =
      run(toNoPipe + command(consuming("g")), "", {{{"LD_PRELOAD", GANTRY_FAILING_SYNC}}});
  EXPECT_TRUE(failed(result, 1, "cannot sync standard output"));
  EXPECT_THAT(bodies(consume(1)), ElementsAre("x"));
}

TEST_F(CommandsTest, WithoutABrokerEveryCommandFailsAndNamesIt) {
  broker_.stop();
  for (const Words& arguments : {Words{"topic", "list"}, Words{"send", "-t", "t", "x"},
                                 Words{"send", "-t", "t"}, consuming("g")}) {
    const RunResult result = run(program(arguments + Words{"--timeout", "100ms"}), "a\nb\n",
                                 {{{"NAMESRV_ADDR", broker_.endpoint()}}});
    EXPECT_TRUE(failed(result, 1, broker_.endpoint())) << arguments[0];
    EXPECT_EQ(result.output, "");
  }
}

TEST_F(CommandsTest, QueryFindsByKeyIdAndTimeAndResendsToOneGroup) {
  const std::string id = send({"--key", "k1", "a"})["id"];
  broker_.advanceClock(1h);
  send({"--key", "k2", "b"});
  const auto find = [&](const Words& by) { return objects(Words{"query", "-t", "t"} + by); };
  const std::string later = find({"-k", "k2"}).at(0)["store_time_ms"].dump();
  EXPECT_THAT(bodies(find({"--id", id})), ElementsAre("a"));
  EXPECT_THAT(bodies(find({"--since", later})), ElementsAre("b"));
  EXPECT_THAT(bodies(find({"--since", "0", "--until", std::to_string(std::stoll(later) - 1)})),
              ElementsAre("a"));
  EXPECT_THAT(find({"--since", "0", "--max", "1"}), SizeIs(1));
  EXPECT_THAT(find({"-k", "k3"}), IsEmpty());
  EXPECT_THAT(text({"query", "-t", "t", "-k", "k1"}), AllOf(HasSubstr(id), HasSubstr("\"a\"")));

  consume(2);
  EXPECT_EQ(find({"-k", "k1", "--resend-to", "g", "--yes"}).at(0)["resent"], 1);
  EXPECT_EQ(consume(1).at(0)["id"], id);
}

TEST_F(CommandsTest, AGroupIsCreatedChangedResetAndDeleted) {
  createOneQueue();
  text({"group", "create", "g", "--orderly", "--max-retries", "2", "--retry-delays", "1s,1m"});
  EXPECT_TRUE(failed(attempt(consuming("g")), 1, "order"));
  const Json changed = object({"group", "update", "g", "--no-orderly"});
  EXPECT_EQ(changed["orderly"], false);
  EXPECT_EQ(changed["max_retries"], 2);
  EXPECT_EQ(changed["retry_delays_ms"], Json({1000, 60000}));
  text({"send", "-t", "t"}, "a\nb\nc\n");
  consume(2);
  EXPECT_EQ(object({"group", "list"})["lag"], 1);
  EXPECT_THAT(text({"group", "show", "g"}), HasSubstr("topic t: lag 1, in flight 0"));

  const Words reset = {"group", "reset", "g", "-t", "t"};
  EXPECT_EQ(object(reset + Words{"--to", "first", "--dry-run"}), Json::parse(R"({
      "broker": "broker-a", "queue": 0, "from": 2, "to": 0, "redelivered": 2, "skipped": 0,
      "dry_run": true,
      "total": {"redelivered": 2, "skipped": 0, "upper_bound": false, "retries": 0,
                "drops_retries": false, "dropped_filters": [], "subscribes": false}})"));
  EXPECT_TRUE(failed(attempt(reset + Words{"--to", "first"}), 2, "back over 2 messages"));
  EXPECT_EQ(group()["lag"], 1);
  text(reset + Words{"--offset", "0=1", "--yes"});
  EXPECT_THAT(bodies(consume(1)), ElementsAre("b"));
  text(reset + Words{"--to", "last", "--yes"});
  EXPECT_EQ(group()["lag"], 0);

  EXPECT_TRUE(failed(attempt({"group", "delete", "g"}), 2, "--yes"));
  text({"group", "delete", "g", "--yes"});
  EXPECT_TRUE(failed(attempt({"group", "show", "g"}), 1, "\"g\""));
}

TEST_F(CommandsTest, GroupShowNamesBlockedKeys) {
  text({"send", "-t", "t", "--message-group", "order-7"}, "a\nb\n");
  DefaultMQPushConsumer consumer = member();
  consumer.registerMessageListener(orderly([](const ReceivedMessage&, ConsumeContext& context) {
    context.setFailureReason("no\x1b[2J stock");
    return OrderlyStatus::kSuspendQueue;
  }));
  ASSERT_TRUE(consumer.start().ok());
  ASSERT_TRUE(consumer.waitUntilLive(kPatience).ok());
  ASSERT_TRUE(eventually([&] { return !group()["subscriptions"][0]["blocked_keys"].empty(); }));
  EXPECT_EQ(group()["subscriptions"][0]["blocked_keys"][0]["message_group"], "order-7");
  EXPECT_THAT(text({"group", "show", "g"}),
              AllOf(HasSubstr("order-7"), HasSubstr("no\\u001b[2J stock")));
}

TEST_F(CommandsTest, GroupShowCountsWhatExpiredUnread) {
  broker_.set("mappedFileSizeCommitLog", "4096");
  broker_.set("expireUnfinished", "true");
  broker_.restart();
  createOneQueue();
  text(consuming("g") + Words{"--idle", "0"});
  for (int count = 0; count < 4; ++count) send({std::string(3000, 'x')});
  broker_.advanceClock(100h);
  ASSERT_TRUE(eventually([&] { return group()["expired"] > 0; }));
  const Json counts = group();
  EXPECT_EQ(counts["expired"].get<int>() + counts["lag"].get<int>(), 4);
}

TEST_F(CommandsTest, DeadLettersAreListedExportedAndResentOnce) {
  const Words list = {"dlq", "list", "-g", "g"};
  EXPECT_TRUE(failed(attempt(list), 1, "\"g\""));
  text({"group", "create", "g"});
  EXPECT_THAT(objects(list), IsEmpty());
  const std::string id = send({"a"})["id"];
  send({"b"});
  DefaultMQPushConsumer consumer = member();
  consumer.registerMessageListener(
      concurrently([](const ReceivedMessage&, ConsumeContext& context) {
        context.setFailureReason("no such account");
        context.setDeadLetter();
        return ConsumeStatus::kReconsumeLater;
      }));
  ASSERT_TRUE(consumer.start().ok());
  ASSERT_TRUE(eventually([&] { return group()["dead_letters"] == 2; }));
  consumer.shutdown();

  EXPECT_EQ(object({"dlq", "list"}), Json::parse(R"({"group": "g", "dead_letters": 2})"));
  EXPECT_THAT(text(list), AllOf(HasSubstr(id), HasSubstr("no such account")));
  const auto exported = parseLines(text({"dlq", "export", "-g", "g"}));
  EXPECT_THAT(bodies(exported), UnorderedElementsAre("a", "b"));
  EXPECT_EQ(exported.at(0)["origin"]["topic"], "t");
  EXPECT_THAT(objects({"send", "-t", "copy", "--jsonl"}, text({"dlq", "export", "-g", "g"})),
              SizeIs(2));

  const Words resend = {"dlq", "resend", "-g", "g"};
  EXPECT_TRUE(
      failed(attempt(resend + Words{"--id", id, "--id", "other"}), 1, "Nothing was changed"));
  EXPECT_EQ(object(resend + Words{"--id", id})["resent"], 1);
  EXPECT_THAT(bodies(consume(1)), ElementsAre("a"));
  EXPECT_TRUE(failed(attempt(resend + Words{"--all"}), 2, "1 dead letter "));
  EXPECT_EQ(object(resend + Words{"--all", "--yes"})["resent"], 1);
  EXPECT_THAT(bodies(consume(1)), ElementsAre("b"));
  EXPECT_EQ(object(resend + Words{"--all"})["resent"], 0);
}

TEST_F(CommandsTest, TimersAreListedAndRecalledUntilTheyFallDue) {
  const std::string late = send({"--delay", "30d", "late"})["recall_handle"];
  const std::string soon = send({"--delay-level", "3", "soon"})["recall_handle"];
  EXPECT_TRUE(failed(attempt({"send", "-t", "t", "--delay", "401d", "x"}), 1, "400 days"));
  const auto timers = objects({"timer", "list", "-t", "t"});
  ASSERT_THAT(timers, SizeIs(2));
  EXPECT_EQ(timers[0]["recall_handle"], soon);
  EXPECT_THAT(text({"timer", "list"}), HasSubstr(late));

  const Words recall = {"timer", "recall", "-t", "t", "--yes"};
  EXPECT_EQ(text(recall + Words{late}), "recalled\n");
  broker_.advanceClock(10s);
  const RunResult tooLate = attempt(recall + Words{soon});
  EXPECT_EQ(tooLate.exitCode, 1);
  EXPECT_EQ(tooLate.output, "already delivered\n");
  EXPECT_THAT(stored(), ElementsAre("soon"));
  EXPECT_THAT(objects({"timer", "list"}), IsEmpty());
}

TEST_F(CommandsTest, TransactionsAreListedAndDecidedOnce) {
  ProducerOptions options;
  options.endpoint = broker_.endpoint();
  options.group = "payments";
  options.sendTimeout = kPatience;
  const auto undecided = [](const auto& /*message*/) { return TransactionState::kUnknown; };
  TransactionMQProducer producer(options, TransactionChecker(undecided));
  ASSERT_TRUE(producer.start().ok());
  const auto open = [&](const char* body) {
    return producer.sendMessageInTransaction(Message("t", body), undecided)->transactionId;
  };
  const std::string kept = open("kept");
  const std::string dropped = open("dropped");
  EXPECT_EQ(object({"txn", "list", "-t", "t"})["producer_group"], "payments");
  EXPECT_THAT(text({"txn", "list"}), AllOf(HasSubstr(kept), HasSubstr(dropped)));

  EXPECT_EQ(text({"txn", "commit", kept, "--yes"}), "committed\n");
  EXPECT_EQ(text({"txn", "rollback", dropped, "--yes"}), "rolled back\n");
  EXPECT_EQ(text({"txn", "commit", kept, "--yes"}), "committed\n");
  EXPECT_EQ(attempt({"txn", "commit", dropped, "--yes"}).exitCode, 1);
  EXPECT_EQ(attempt({"txn", "commit", "unknown", "--yes"}).exitCode, 1);
  EXPECT_THAT(stored(), ElementsAre("kept"));
  EXPECT_THAT(objects({"txn", "list"}), IsEmpty());
}

TEST_F(CommandsTest, ATerminalIsAskedBeforeADeletion) {
  createOneQueue();
  for (const auto& [answer, exitCode] : {std::pair("\n", 1), std::pair("yes\n", 0)}) {
    EXPECT_THAT(objects({"topic", "list"}), Not(IsEmpty()));
    Terminal terminal;
    ChildProcess deletion(terminal.attach(command({"topic", "delete", "t"})));
    ASSERT_TRUE(terminal.shows("Continue? [y/N]"));
    terminal.type(answer);
    EXPECT_EQ(deletion.wait(), exitCode);
  }
  EXPECT_THAT(objects({"topic", "list"}), IsEmpty());
}

TEST_F(CommandsTest, ATerminalGetsEscapedTextAndProgress) {
  send({"\x1b[2J\xc2\x9b!"});
  Terminal terminal;
  const ChildProcess plain(terminal.attach(command(consuming("plain"))));
  EXPECT_TRUE(terminal.shows("\\u001b[2J\\u009b!\r\n"));
  const ChildProcess json(terminal.attach(command(consuming("json") + Words{"--json"})));
  EXPECT_TRUE(terminal.shows(R"("body":"\u001b[2J\u009b!")"));
  const ChildProcess piped(terminal.attach(command(consuming("piped")), ">/dev/null"));
  EXPECT_TRUE(terminal.shows("1 message received"));
}

}  // namespace
}  // namespace gantry::testing
