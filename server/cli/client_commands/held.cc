// The commands for messages that the broker holds back: `timer` and `txn`.
#include <fmt/format.h>

#include "server/cli/client.h"
#include "server/cli/output.h"
#include "wire/rules.h"

namespace gantry::cli {
namespace {

const Option kAnyTopic = {"-t,--topic", "TOPIC", "Only those of this topic"};

Status listTimers(const Arguments& arguments) {
  Listing listing(arguments, {"DUE", "TOPIC", "ID", "KEYS", "HANDLE"});
  const auto add = [&](const HeldMessage& held) {
    return listing.add(
        heldJson(held),
        {held.dueTime ? formatTime(*held.dueTime) : "", std::string(held.message.topic()),
         std::string(held.message.id()), joinedKeys(held.message), held.recallHandle});
  };
  Coverage coverage;
  const Status listed =
      connectAdmin(arguments).listTimers(arguments.text("--topic"), add, &coverage);
  return listing.finish(checkCoverage(coverage, listed), "there are no delayed messages");
}

/// The held message in `list` whose `handle`, or else whose message id, is the operand ID.
Result<HeldMessage> findHeld(const Arguments& arguments, decltype(&AdminClient::listTimers) list,
                             std::string HeldMessage::*handle, std::string_view what) {
  constexpr std::size_t kMaxNamesakes = 10;
  const std::string id = arguments.nonEmptyText("ID");
  std::vector<HeldMessage> found;
  const auto look = [&](const HeldMessage& held) {
    if (held.*handle == id) {
      found = {held};
      return false;
    }
    if (held.message.id() == id) found.push_back(held);
    return found.size() < kMaxNamesakes;
  };
  AdminClient admin = connectAdmin(arguments);
  Coverage coverage;
  const Status listed = (admin.*list)(arguments.text("--topic"), look, &coverage);
  if (found.size() == 1) return std::move(found.front());
  if (found.size() > 1) {
    std::string handles;
    for (const HeldMessage& held : found) handles += "\n  " + held.*handle;
    return Error(ErrorCode::kConflict,
                 fmt::format("several messages have the id {}. Give one of these in its place:{}",
                             wire::quoted(id), handles));
  }
  if (const Status whole = checkCoverage(coverage, listed); !whole) return whole.error();
  return Error(ErrorCode::kNotFound,
               fmt::format("there is no {} {}. `gantry trace` tells what became of a message", what,
                           wire::quoted(id)));
}

Status showTimer(const Arguments& arguments) {
  const auto held =
      findHeld(arguments, &AdminClient::listTimers, &HeldMessage::recallHandle, "delayed message");
  if (!held) return held.error();
  if (arguments.json()) {
    printLine(heldJson(*held));
    return {};
  }
  Table table = describeMessage(held->message);
  table.add({"due", held->dueTime ? formatTime(*held->dueTime) : ""});
  table.add({"handle", held->recallHandle});
  table.printAll();
  return {};
}

Status recall(const Arguments& arguments) {
  const std::string handle = arguments.text("HANDLE");
  const std::string action =
      fmt::format("withdraw the delayed message {} for good", wire::quoted(handle));
  if (Status confirmed = confirm(arguments, action); !confirmed) return confirmed;
  const auto outcome = connectAdmin(arguments).recall(arguments.text("--topic"), handle);
  if (!outcome) return outcome.error();
  const bool recalled = *outcome == RecallOutcome::kRecalled;
  printResult(arguments, recallJson(handle, *outcome), recalled ? "recalled" : "already delivered");
  if (recalled) return {};
  return Error(ErrorCode::kConflict, "the message fell due before the recall");
}

Status listTransactions(const Arguments& arguments) {
  Listing listing(arguments,
                  {"TRANSACTION", "STATE", "TOPIC", "KEYS", "PRODUCER GROUP", "STORED", "CHECKS"});
  const auto add = [&](const HeldMessage& held) {
    return listing.add(
        transactionJson(held),
        {held.transactionId, transactionState(held), std::string(held.message.topic()),
         joinedKeys(held.message), held.producerGroup, formatTime(held.message.storeTime()),
         std::to_string(held.checks)});
  };
  Coverage coverage;
  const Status listed =
      connectAdmin(arguments).listTransactions(arguments.text("--topic"), add, &coverage);
  return listing.finish(checkCoverage(coverage, listed),
                        "there are no open or abandoned transactions");
}

Status showTransaction(const Arguments& arguments) {
  const auto held = findHeld(arguments, &AdminClient::listTransactions, &HeldMessage::transactionId,
                             "open or abandoned transaction");
  if (!held) return held.error();
  if (arguments.json()) {
    printLine(transactionJson(*held));
    return {};
  }
  Table table = describeMessage(held->message);
  table.add({"transaction", held->transactionId});
  table.add({"state", transactionState(*held)});
  table.add({"producer group", held->producerGroup});
  table.add({"checks", std::to_string(held->checks)});
  table.printAll();
  return {};
}

Status decide(const Arguments& arguments, bool commit) {
  const std::string id = arguments.text("ID");
  const std::string action = fmt::format("{} transaction {}, whatever its producer decides",
                                         commit ? "commit" : "roll back", wire::quoted(id));
  if (Status confirmed = confirm(arguments, action); !confirmed) return confirmed;
  AdminClient admin = connectAdmin(arguments);
  Status decided = commit ? admin.commitTransaction(id) : admin.rollbackTransaction(id);
  if (!decided) return decided;
  printResult(arguments, decisionJson(id, commit), commit ? "committed" : "rolled back");
  return {};
}

Status commit(const Arguments& arguments) { return decide(arguments, /*commit=*/true); }
Status rollback(const Arguments& arguments) { return decide(arguments, /*commit=*/false); }

}  // namespace

Command timerCommand() {
  const Option handle = {"HANDLE", "", "From send or timer list", Option::kRequired};
  const Option shown = {"ID", "", "The message's id, or its handle", Option::kRequired};
  const Option topic = {"-t,--topic", "TOPIC", "The message's topic", Option::kRequired};
  return {
      .name = "timer",
      .summary = "List and recall delayed messages",
      .verbs = {
          adminCommand({"list", "List delayed messages, soonest first", {kAnyTopic}, listTimers}),
          adminCommand({"show", "Show one delayed message", {shown, kAnyTopic}, showTimer}),
          adminCommand(
              {"recall", "Withdraw a delayed message", {handle, topic, kYesOption}, recall}),
      }};
}

Command txnCommand() {
  const Option shown = {"ID", "", "The transaction, or its message's id", Option::kRequired};
  const Option id = {"ID", "", "The transaction, from txn list", Option::kRequired};
  return {
      .name = "txn",
      .summary = "List undecided transactions, and decide them by hand",
      .verbs = {
          adminCommand(
              {"list", "List open and abandoned transactions", {kAnyTopic}, listTransactions}),
          adminCommand({"show", "Show one of them", {shown, kAnyTopic}, showTransaction}),
          adminCommand(
              {"commit", "Make a transaction's message visible", {id, kYesOption}, commit}),
          adminCommand({"rollback", "Discard a transaction's message", {id, kYesOption}, rollback}),
      }};
}

}  // namespace gantry::cli
