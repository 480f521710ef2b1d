#include <fmt/format.h>

#include <map>
#include <set>

#include "server/cli/client.h"
#include "server/cli/output.h"
#include "server/reports/dead_letters.h"
#include "wire/rules.h"

namespace gantry::cli {
namespace {

std::string stateOf(const FoundMessage& found) {
  if (found.resent) return "resent";
  if (found.dismissed) return "dismissed";
  return found.consumed ? "consumed" : "awaiting";
}

/// The letters of a deleted group are in no group's report, so they are counted one by one.
Result<std::map<std::string, std::uint64_t>> countAwaiting(AdminClient& admin, Coverage& coverage) {
  const auto groups = admin.listGroups(&coverage);
  if (!groups) return groups.error();
  std::map<std::string, std::uint64_t> counts;
  for (const GroupInfo& group : *groups) counts[group.name] = group.deadLetters;
  Coverage same;  // Discarded: `coverage` already names the missing broker groups.
  const auto topics = admin.listTopics(&same);
  if (!topics) return topics.error();
  for (const TopicInfo& topic : *topics) {
    if (!topic.name.starts_with(wire::kDeadLetterPrefix) || topic.messages == 0) continue;
    const auto [entry, deleted] =
        counts.emplace(topic.name.substr(wire::kDeadLetterPrefix.size()), 0);
    if (!deleted) continue;
    const auto count = [&letters = entry->second](const FoundMessage&) { return ++letters > 0; };
    const Status visited =
        visitDeadLetters(admin, entry->first, "", count, same, /*awaitingOnly=*/true);
    if (!visited) return visited.error();
  }
  return counts;
}

Status listCounts(const Arguments& arguments) {
  AdminClient admin = connectAdmin(arguments);
  Coverage coverage;
  const auto counts = countAwaiting(admin, coverage);
  if (!counts) return counts.error();
  Listing listing(arguments, {"GROUP", "DEAD LETTERS"});
  for (const auto& [group, letters] : *counts) {
    if (letters == 0) continue;
    JsonObject object;
    object.add("group", group).add("dead_letters", letters);
    listing.add(addMissing(coverage, object), {group, std::to_string(letters)});
  }
  return listing.finish(checkCoverage(coverage), "no group has dead letters that await handling");
}

Status list(const Arguments& arguments) {
  if (!arguments.has("--group")) return listCounts(arguments);
  AdminClient admin = connectAdmin(arguments);
  const auto column = BrokerColumn::of(admin);
  if (!column) return column.error();
  Listing listing(arguments, column->headings({"ID", "TOPIC", "KEYS", "DIED", "ATTEMPTS", "STATE",
                                               "LAST ERROR"}));
  const auto add = [&](const FoundMessage& found) {
    if (found.dismissed && !arguments.has("--all")) return true;
    const ReceivedMessage& message = found.message;
    const auto origin = message.origin().value_or(ReceivedMessage::Origin());
    return listing.add(
        deadLetterJson(found),
        column->row(
            message.broker(),
            {std::string(message.id()), std::string(origin.topic), joinedKeys(message),
             formatTime(found.deadTime.value_or(message.storeTime())),
             std::to_string(origin.attempts), stateOf(found), std::string(origin.lastError)}));
  };
  Coverage coverage;
  const Status listed = visitDeadLetters(admin, arguments.text("--group"), "", add, coverage);
  return listing.finish(checkCoverage(coverage, listed), "the group has no dead letters");
}

void printDeadLetter(const FoundMessage& found) {
  const auto origin = found.message.origin().value_or(ReceivedMessage::Origin());
  Table table = describeMessage(found.message);
  table.add({"origin", fmt::format("topic {} queue {} offset {}", origin.topic, origin.queue,
                                   origin.offset)});
  table.add({"attempts", std::to_string(origin.attempts)});
  table.add({"last error", std::string(origin.lastError)});
  table.add({"state", stateOf(found)});
  table.add({"body", std::string(found.message.body())});
  if (!found.bodyError.empty()) table.add({"body error", found.bodyError});
  table.printAll();
}

/// A message that died again after a resend has a letter for each time.
Status show(const Arguments& arguments) {
  const std::string group = arguments.text("--group");
  const std::string id = arguments.nonEmptyText("ID");
  bool any = false;
  const auto print = [&](const FoundMessage& found) {
    if (arguments.json()) {
      printLine(deadLetterJson(found));
    } else {
      if (any) printLine("");
      printDeadLetter(found);
    }
    any = true;
    return true;
  };
  AdminClient admin = connectAdmin(arguments);
  Coverage coverage;
  const Status listed = visitDeadLetters(admin, group, id, print, coverage);
  if (Status whole = checkCoverage(coverage, listed); !whole || any) return whole;
  return Error(ErrorCode::kNotFound, fmt::format("group {} has no dead letter {}",
                                                 wire::quoted(group), wire::quoted(id)));
}

Status exportAll(const Arguments& arguments) {
  AdminClient admin = connectAdmin(arguments);
  Progress progress(!outputIsTerminal());
  std::uint64_t count = 0;
  Status readable;
  const auto print = [&](const FoundMessage& found) {
    if (!found.bodyError.empty()) {  // An export could be resent without the body.
      readable = Error(ErrorCode::kCorruption, found.bodyError + ". It was not exported");
      return true;
    }
    printLine(deadLetterJson(found));
    ++count;
    if (progress.due()) progress.show(countOf(count, "dead letter") + " exported");
    return flushOutput().ok();
  };
  Coverage coverage;
  const Status listed = visitDeadLetters(admin, arguments.text("--group"), "", print, coverage,
                                         /*awaitingOnly=*/!arguments.has("--all"));
  return checkCoverage(coverage, listed ? readable : listed);
}

/// What differs between resending and dismissing.
struct Handling {
  Result<DeadLetterCounts> (AdminClient::*call)(std::string_view, const std::vector<QueueOffset>&);
  /// `action` and `result` are format strings that take the count of dead letters and the group.
  const char* action;
  const char* result;
  const char* field;
};

Status handle(const Arguments& arguments, const Handling& handling) {
  arguments.requireOneOf({"--id", "--all"});
  const std::string group = arguments.text("--group");
  const std::vector<std::string> given = arguments.list("--id");
  const std::set<std::string> ids(given.begin(), given.end());
  if (ids.contains("")) throw UsageError("--id is empty");
  const auto describe = [&](const char* format, std::uint64_t letters) {
    return fmt::format(fmt::runtime(format), countOf(letters, "dead letter"), group);
  };

  AdminClient admin = connectAdmin(arguments);
  Coverage coverage;
  const Result<Unresent> found = findUnresent(admin, group, ids, coverage);
  if (!found) return found.error();
  if (ids.empty() && !found->places.empty()) {
    const std::string action = describe(handling.action, found->places.size());
    if (Status confirmed = confirm(arguments, action + notCounting(coverage)); !confirmed) {
      return confirmed;
    }
  }
  const Result<DeadLetterCounts> counts = (admin.*handling.call)(group, found->places);
  if (!counts) return checkCoverage(coverage, counts.error());
  if (const std::uint64_t passedOver = found->passedOver + counts->passedOver; passedOver > 0) {
    printNotice(fmt::format("passed over {} handled before", countOf(passedOver, "dead letter")));
  }
  printResult(arguments, JsonObject().add("group", group).add(handling.field, counts->handled),
              describe(handling.result, counts->handled));
  if (counts->stranded == 0) return checkCoverage(coverage);
  return checkCoverage(
      coverage,
      Error(ErrorCode::kConflict,
            describe("{} could not be resent, because group {} no longer consumes their topic. "
                     "`gantry dlq export` saves them, and `gantry dlq dismiss` gives them up",
                     counts->stranded)));
}

Status resend(const Arguments& arguments) {
  return handle(arguments, {&AdminClient::resendDeadLetters, "deliver {} to group {} again",
                            "resent {} to group {}", "resent"});
}

Status dismiss(const Arguments& arguments) {
  return handle(arguments, {&AdminClient::dismissDeadLetters,
                            "give up {} of group {}, which retention may then remove",
                            "dismissed {} of group {}", "dismissed"});
}

}  // namespace

Command dlqCommand() {
  const Option group = {"-g,--group", "GROUP", "Whose dead letters", Option::kRequired};
  const Option anyGroup = {"-g,--group", "GROUP",
                           "Whose dead letters. Without it, count them by group"};
  const Option id = {"--id", "ID", "This message. May be repeated", Option::kRepeated};
  const Option shown = {"ID", "", "The message, from dlq list", Option::kRequired};
  const Option all = {"--all", "", "All that await handling"};
  const Option dismissed = {"--all", "", "The dismissed ones too"};
  const Option handled = {"--all", "", "Also those that have been handled"};
  return {.name = "dlq",
          .summary = "List, export, resend and dismiss dead letters",
          .verbs = {
              adminCommand({"list", "List dead letters", {anyGroup, dismissed}, list}),
              adminCommand({"show", "Show a dead letter with its body", {shown, group}, show}),
              adminCommand({"export",
                            "Print those that await handling, as send --jsonl reads them",
                            {group, handled},
                            exportAll}),
              adminCommand({"resend",
                            "Deliver dead letters again, to their group only",
                            {group, id, all, kYesOption},
                            resend}),
              adminCommand({"dismiss",
                            "Mark dead letters as handled, so that retention may remove them",
                            {group, id, all, kYesOption},
                            dismiss}),
          }};
}

}  // namespace gantry::cli
