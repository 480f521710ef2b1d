#include <fmt/format.h>

#include <algorithm>

#include "server/cli/client.h"
#include "server/cli/client_commands/group_report.h"
#include "server/cli/output.h"
#include "wire/rules.h"

namespace gantry::cli {
namespace {

using std::to_string;

GroupSettings settingsFrom(const Arguments& arguments) {
  GroupSettings settings{.orderly = arguments.toggle("--orderly"),
                         .queueOrder = arguments.toggle("--queue-order"),
                         .maxRetries = arguments.integer("--max-retries", 0, INT32_MAX),
                         .deadLetterOrdered = arguments.toggle("--dead-letter-ordered")};
  if (arguments.has("--retry-delays")) {
    settings.retryDelays =
        about("--retry-delays", [&] { return parseDurations(arguments.text("--retry-delays")); });
  }
  return settings;
}

/// A terminal shows only the first rows of a long table, so put the queues with most lag there.
void putLaggingQueuesFirst(GroupInfo& group) {
  for (SubscriptionInfo& subscription : group.subscriptions) {
    if (subscription.queues.size() <= Table::kMaxTerminalRows) continue;
    std::ranges::stable_sort(subscription.queues, std::greater(), &SubscriptionInfo::Queue::lag);
  }
}

Status print(const Arguments& arguments, AdminClient& admin, Result<GroupInfo> group,
             const Coverage& coverage = {}) {
  if (!group) return group.error();
  if (outputIsTerminal() && !arguments.json()) putLaggingQueuesFirst(*group);
  const auto column = BrokerColumn::of(admin);
  return column ? printGroup(arguments, *group, *column, coverage) : column.error();
}

Status create(const Arguments& arguments) {
  const GroupSettings settings = settingsFrom(arguments);
  const std::optional<StartPosition> from = arguments.position("--from");
  if (from && !arguments.has("--topic")) throw UsageError("--from needs --topic");
  const std::string name = arguments.text("NAME");
  AdminClient admin = connectAdmin(arguments);
  return print(arguments, admin,
               arguments.has("--topic")
                   ? admin.subscribeGroup(name, arguments.text("--topic"),
                                          from.value_or(StartPosition::last()), settings)
                   : admin.createGroup(name, settings));
}

Status update(const Arguments& arguments) {
  const GroupSettings settings = settingsFrom(arguments);
  if (!settings.orderly && !settings.queueOrder && !settings.maxRetries &&
      settings.retryDelays.empty() && !settings.deadLetterOrdered) {
    throw UsageError("no setting to change was given");
  }
  AdminClient admin = connectAdmin(arguments);
  return print(arguments, admin, admin.updateGroup(arguments.text("NAME"), settings));
}

Status show(const Arguments& arguments) {
  AdminClient admin = connectAdmin(arguments);
  Coverage coverage;
  return print(arguments, admin, admin.describeGroup(arguments.text("NAME"), &coverage), coverage);
}

Status list(const Arguments& arguments) {
  Coverage coverage;
  auto groups = connectAdmin(arguments).listGroups(&coverage);
  if (!groups) return groups.error();
  if (arguments.has("--topic")) {
    const std::string topic = arguments.text("--topic");
    for (GroupInfo& group : *groups) {
      std::erase_if(group.subscriptions, [&](const auto& each) { return each.topic != topic; });
      if (!group.subscriptions.empty()) group.memberCount = group.subscriptions[0].memberCount;
    }
    std::erase_if(*groups, [](const GroupInfo& group) { return group.subscriptions.empty(); });
  }
  return printGroups(arguments, *groups, coverage);
}

QueueOffset parsePlace(const std::string& text) {
  return about("--offset", [&] {
    const auto [queue, offset] = parseAssignment(text);
    return QueueOffset{static_cast<std::uint32_t>(parseInteger(queue, 0, UINT16_MAX)),
                       static_cast<std::uint64_t>(parseInteger(offset, 0, INT64_MAX))};
  });
}

GroupReset resetFrom(const Arguments& arguments) {
  arguments.requireOneOf({"--to", "--offset"});
  GroupReset reset{.position = arguments.position("--to").value_or(StartPosition()),
                   .broker = arguments.nonEmptyText("--broker")};
  for (const std::string& text : arguments.list("--offset")) {
    const QueueOffset place = parsePlace(text);
    if (std::ranges::count(reset.offsets, place.queue, &QueueOffset::queue) > 0) {
      throw UsageError(fmt::format("--offset: queue {} is given twice", place.queue));
    }
    reset.offsets.push_back(place);
  }
  return reset;
}

std::string describeEffect(const ResetPlan& plan) {
  const char* bound = plan.upperBound ? "at most " : "";
  std::string effect = fmt::format("back over {}{} and ahead over {}{}", bound,
                                   countOf(plan.redelivered, "message"), bound, plan.skipped);
  if (plan.retries > 0) {
    effect += fmt::format(", {} {} waiting {}", plan.dropsRetries ? "dropping" : "keeping",
                          plan.retries, plan.retries == 1 ? "retry" : "retries");
  }
  for (const AbsentFilter& filter : plan.droppedFilters) {
    effect += ", dropping the absent filter " + wire::quoted(textOf(filter));
  }
  return effect;
}

Status printMoves(const Arguments& arguments, AdminClient& admin, const ResetPlan& plan) {
  const auto column = BrokerColumn::of(admin);
  if (!column) return column.error();
  Listing listing(arguments, column->headings({"QUEUE", "FROM", "TO", "REDELIVERED", "SKIPPED"}));
  const JsonObject total = resetJson(plan);
  for (const ResetPlan::Move& move : plan.moves) {
    JsonObject object = moveJson(move, arguments.has("--dry-run"));
    if (plan.subscribes) object.add("subscribes", true);
    listing.add(
        object.add("total", total),
        column->row(move.broker,
                    {to_string(move.queue), plan.subscribes ? "" : to_string(move.from),
                     to_string(move.to), to_string(move.redelivered), to_string(move.skipped)}));
  }
  return listing.finish({}, "no queue moves");
}

Status reset(const Arguments& arguments) {
  const std::string group = arguments.text("NAME");
  const std::string topic = arguments.text("--topic");
  const bool dryRun = arguments.has("--dry-run");
  const GroupReset wanted = resetFrom(arguments);
  AdminClient admin = connectAdmin(arguments);
  Result<ResetPlan> plan = admin.planReset(group, topic, wanted);
  if (!plan) return plan.error();
  const std::string newcomer =
      fmt::format("group {} to topic {}, which it has never consumed", group, topic);
  if (!dryRun) {
    const std::string action = plan->subscribes ? "subscribe " + newcomer
                                                : fmt::format("move group {} in topic {} {}", group,
                                                              topic, describeEffect(*plan));
    if (Status confirmed = confirm(arguments, action); !confirmed) return confirmed;
    plan = admin.applyReset(group, topic, *plan);
    if (!plan) return plan.error();
  }
  Status listed = printMoves(arguments, admin, *plan);
  if (arguments.json()) return listed;
  if (plan->subscribes) {
    printLine((dryRun ? "dry run: would subscribe " : "subscribed ") + newcomer);
  } else {
    printLine((dryRun ? "dry run: would move " : "moved ") + describeEffect(*plan));
  }
  return listed;
}

/// --topic, or else all that the group consumes.
Result<std::vector<std::string>> topicsToSearch(const Arguments& arguments, AdminClient& admin) {
  Coverage ignored;  // The search names a broker group that is down.
  const auto group = admin.describeGroup(arguments.text("NAME"), &ignored);
  if (!group) return group.error();
  if (arguments.has("--topic")) return std::vector{arguments.text("--topic")};
  std::vector<std::string> topics(group->subscriptions.size());
  std::ranges::transform(group->subscriptions, topics.begin(), &SubscriptionInfo::topic);
  return topics;
}

Status skip(const Arguments& arguments) {
  const std::string group = arguments.text("NAME");
  const std::string id = arguments.nonEmptyText("--id");
  std::optional<QueueOffset> place;
  if (arguments.has("--offset")) {
    place = parsePlace(arguments.text("--offset"));
    place->broker = arguments.text("--broker");
    if (!arguments.has("--topic")) throw UsageError("--offset needs --topic");
  } else if (arguments.has("--broker")) {
    throw UsageError("--broker needs --offset");
  }
  AdminClient admin = connectAdmin(arguments);
  const auto topics = topicsToSearch(arguments, admin);
  if (!topics) return topics.error();
  const std::string subject =
      fmt::format("message {} a dead letter of group {}", wire::escaped(id), group);
  if (Status confirmed = confirm(arguments, "make " + subject); !confirmed) return confirmed;
  std::optional<Error> failure;
  for (const std::string& topic : *topics) {
    const Result<QueueOffset> skipped = admin.skipMessage(group, topic, id, place);
    if (skipped) {
      printResult(arguments, skipJson(group, topic, id, *skipped), "made " + subject);
      return {};
    }
    if (skipped.error().code() != ErrorCode::kNotFound) failure = skipped.error();
  }
  return failure.value_or(
      Error(ErrorCode::kNotFound,
            fmt::format("group {} has no unfinished message with the id {}. `gantry trace --id` "
                        "shows what became of it",
                        wire::quoted(group), wire::quoted(id))));
}

Status unsubscribe(const Arguments& arguments, AdminClient& admin, const GroupInfo& group,
                   const Coverage& coverage) {
  const std::string topic = arguments.text("--topic");
  const std::string subject =
      fmt::format("the subscription of group {} to topic {}", group.name, wire::escaped(topic));
  const auto own = std::ranges::find(group.subscriptions, topic, &SubscriptionInfo::topic);
  // A group without a subscription may still have broadcast members that have their own.
  const std::uint64_t unfinished = own == group.subscriptions.end() ? 0 : own->lag + own->retrying;
  const std::string action =
      fmt::format("delete {}, with {}{}", subject, countOf(unfinished, "unfinished message"),
                  notCounting(coverage));
  if (Status confirmed = confirm(arguments, action); !confirmed) return confirmed;
  if (Status deleted = admin.unsubscribeGroup(group.name, topic); !deleted) return deleted;
  printResult(arguments,
              JsonObject().add("name", group.name).add("topic", topic).add("deleted", true),
              "deleted " + subject);
  return {};
}

Status remove(const Arguments& arguments) {
  AdminClient admin = connectAdmin(arguments);
  Coverage coverage;
  const auto group = admin.describeGroup(arguments.text("NAME"), &coverage);
  if (!group) return group.error();
  if (arguments.has("--topic")) return unsubscribe(arguments, admin, *group, coverage);
  const std::string action = fmt::format(
      "delete group {} with its progress and retries in {}{}{}", group->name,
      countOf(group->subscriptions.size(), "topic"), notCounting(coverage),
      group->deadLetters == 0 ? ""
                              : fmt::format(", keeping {} until `gantry dlq dismiss`",
                                            countOf(group->deadLetters, "dead letter")));
  if (Status confirmed = confirm(arguments, action); !confirmed) return confirmed;
  if (Status deleted = admin.deleteGroup(group->name); !deleted) return deleted;
  printResult(arguments, JsonObject().add("name", group->name).add("deleted", true),
              "deleted group " + group->name);
  return {};
}

}  // namespace

Command groupCommand() {
  const Option name = {"NAME", "", "The consumer group", Option::kRequired};
  const Option consumed = {"-t,--topic", "TOPIC",
                           "Only those that consume it, with their lag in it"};
  std::vector<Option> creating = {
      name,
      {"--orderly", "", "Members must consume in order"},
      {"--queue-order", "", "Ordered members take whole queues in order, not message groups"},
      {"--max-retries", "N", "Retries before a message is dead-lettered (default 16)"},
      {"--retry-delays", "LIST",
       "The wait before each unordered retry, as 10s,1m,1h. The last repeats"},
      {"--dead-letter-ordered", "", "Apply --max-retries to ordered messages too"},
  };
  std::vector<Option> updating = creating;
  for (const std::string flag : {"orderly", "queue-order", "dead-letter-ordered"}) {
    updating.push_back({"--no-" + flag, "", "Undo --" + flag});
  }
  creating.push_back({"-t,--topic", "TOPIC", "Subscribe to it now, unless the group has before"});
  creating.push_back({"--from", "first|last|TIME", "Where it starts in --topic (default last)"});
  const std::vector<Option> skipping = {
      name,
      {"--id", "ID", "The message", Option::kRequired},
      {"-t,--topic", "TOPIC", "Look only in this topic"},
      {"--offset", "QUEUE=OFFSET", "Where it was first stored, if several messages have the id"},
      {"--broker", "NAME", "The broker group of --offset, if there are several"},
      kYesOption,
  };
  const std::vector<Option> deleting = {
      name, {"-t,--topic", "TOPIC", "End only its subscription to this topic"}, kYesOption};
  const std::vector<Option> resetting = {
      name,
      {"-t,--topic", "TOPIC", "The topic in which to move", Option::kRequired},
      {"--to", "first|last|TIME", "Move every queue there"},
      {"--offset", "QUEUE=OFFSET", "Move one queue. May be repeated", Option::kRepeated},
      {"--broker", "NAME", "Only on this broker group. --offset needs it if there are several"},
      {"--dry-run", "", "Show the moves without making them"},
      kYesOption,
  };
  return {.name = "group",
          .summary = "Manage consumer groups and see their lag",
          .verbs = {
              adminCommand({.name = "create",
                            .summary = "Create a group, unless it exists with these settings",
                            .options = creating,
                            .run = create,
                            .footer = kTimeHelp}),
              adminCommand({"update", "Change the settings given", updating, update}),
              adminCommand({"list", "List the groups with their lag", {consumed}, list}),
              adminCommand({"show", "Show a group's lag, members and blocked keys", {name}, show}),
              adminCommand({.name = "reset",
                            .summary = "Move a group's progress, even while its members run",
                            .options = resetting,
                            .run = reset,
                            .footer = kTimeHelp}),
              adminCommand({"skip", "Make one unfinished message a dead letter", skipping, skip}),
              adminCommand({"delete", "Delete a group's progress and retries", deleting, remove}),
          }};
}

}  // namespace gantry::cli
