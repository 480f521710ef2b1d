#include <fmt/format.h>
#include <fmt/ranges.h>

#include "server/cli/client.h"
#include "server/cli/output.h"

namespace gantry::cli {
namespace {

using std::to_string;

TopicSettings settingsFrom(const Arguments& arguments) {
  return {.queues = arguments.integer("--queues", 1, 65536),
          .ordered = arguments.toggle("--ordered"),
          .priorityLevels = arguments.integer("--priority-levels", 2, 32),
          .dedupWindow = arguments.duration("--dedup-window"),
          .brokers = arguments.list("--broker"),
          .messagesPerSecond = arguments.integer("--messages-per-second", 0, INT64_MAX),
          .bytesPerSecond = arguments.integer("--bytes-per-second", 0, INT64_MAX),
          .expireUnfinished = arguments.toggle("--expire-unfinished")};
}

std::chrono::milliseconds dedupWindow(const TopicInfo& topic) {
  return topic.settings.dedupWindow.value_or(std::chrono::milliseconds(0));
}

std::string describeQuota(const TopicSettings& settings) {
  std::vector<std::string> rates;
  if (const std::uint64_t rate = settings.messagesPerSecond.value_or(0); rate > 0) {
    rates.push_back(fmt::format("{} msg/s", rate));
  }
  if (const std::uint64_t rate = settings.bytesPerSecond.value_or(0); rate > 0) {
    rates.push_back(fmt::format("{} B/s", rate));
  }
  return fmt::format("{}", fmt::join(rates, ", "));
}

std::vector<std::string> topicHeadings(const BrokerColumn& column) {
  std::vector<std::string> headings = {"TOPIC",        "QUEUES",   "ORDERED", "PRIORITIES",
                                       "DEDUP WINDOW", "MESSAGES", "TIMERS",  "TRANSACTIONS"};
  if (column.shown()) headings.emplace_back("BROKERS");
  headings.emplace_back("QUOTA");
  return headings;
}

std::vector<std::string> topicRow(const TopicInfo& topic, const BrokerColumn& column) {
  const std::uint32_t levels = topic.settings.priorityLevels.value_or(0);
  std::vector<std::string> cells = {topic.name,
                                    to_string(topic.settings.queues.value_or(0)),
                                    yesOrNo(topic.settings.ordered.value_or(false)),
                                    levels > 0 ? to_string(levels) : "",
                                    formatDuration(dedupWindow(topic)),
                                    to_string(topic.messages),
                                    to_string(topic.timers),
                                    to_string(topic.openTransactions)};
  if (column.shown()) cells.push_back(fmt::format("{}", fmt::join(topic.settings.brokers, ",")));
  cells.push_back(describeQuota(topic.settings));
  return cells;
}

void printWarnings(const TopicInfo& topic) {
  if (!topic.absentFrom.empty()) {
    printNotice(fmt::format("topic {0} is absent from {1}. `gantry topic create {0}` restores it",
                            topic.name, fmt::join(topic.absentFrom, ", ")));
  }
  if (topic.settingsDiffer) {
    printNotice(fmt::format("the broker groups of topic {} have different settings", topic.name));
  }
}

Status printTopics(const Arguments& arguments, AdminClient& admin,
                   const std::vector<TopicInfo>& topics, const Coverage& coverage = {}) {
  const auto column = BrokerColumn::of(admin);
  if (!column) return column.error();
  Listing listing(arguments, topicHeadings(*column));
  for (const TopicInfo& topic : topics) {
    listing.add(addMissing(coverage, topicJson(topic)), topicRow(topic, *column));
    printWarnings(topic);
  }
  return listing.finish(checkCoverage(coverage), "there are no topics");
}

Status create(const Arguments& arguments) {
  const TopicSettings settings = settingsFrom(arguments);
  AdminClient admin = connectAdmin(arguments);
  const auto topic = admin.createTopic(arguments.text("NAME"), settings);
  return topic ? printTopics(arguments, admin, {*topic}) : topic.error();
}

Status update(const Arguments& arguments) {
  const TopicSettings settings = settingsFrom(arguments);
  if (!settings.queues && !settings.ordered && !settings.dedupWindow && settings.brokers.empty() &&
      !settings.messagesPerSecond && !settings.bytesPerSecond && !settings.expireUnfinished) {
    throw UsageError("no setting to change was given");
  }
  AdminClient admin = connectAdmin(arguments);
  const auto topic = admin.updateTopic(arguments.text("NAME"), settings);
  return topic ? printTopics(arguments, admin, {*topic}) : topic.error();
}

Status list(const Arguments& arguments) {
  AdminClient admin = connectAdmin(arguments);
  Coverage coverage;
  const auto topics = admin.listTopics(&coverage);
  return topics ? printTopics(arguments, admin, *topics, coverage) : topics.error();
}

Status show(const Arguments& arguments) {
  AdminClient admin = connectAdmin(arguments);
  Coverage coverage;
  const auto topic = admin.describeTopic(arguments.text("NAME"), &coverage);
  if (!topic) return topic.error();
  const auto column = BrokerColumn::of(admin);
  if (!column) return column.error();
  std::vector<JsonObject> offsets;
  Table queues(column->headings({"QUEUE", "FIRST", "END", "MESSAGES"}));
  for (const TopicInfo::Queue& queue : topic->queues) {
    const auto& [first, end, id, broker] = queue;
    offsets.push_back(queueJson(queue));
    queues.add(column->row(
        broker, {to_string(id), to_string(first), to_string(end), to_string(end - first)}));
  }
  if (arguments.json()) {
    printLine(addMissing(coverage, topicJson(*topic)).add("offsets", offsets));
  } else {
    Table summary(topicHeadings(*column));
    summary.add(topicRow(*topic, *column));
    summary.print();
    if (const std::optional<bool> expires = topic->settings.expireUnfinished) {
      printLine(*expires ? "unfinished messages: dropped at their age"
                         : "unfinished messages: kept until they are finished");
    }
    printLine("");
    queues.print();
  }
  printWarnings(*topic);
  return checkCoverage(coverage);
}

Status remove(const Arguments& arguments) {
  AdminClient admin = connectAdmin(arguments);
  Coverage coverage;
  const auto topic = admin.describeTopic(arguments.text("NAME"), &coverage);
  if (!topic) return topic.error();
  const std::string action =
      fmt::format("delete topic {} with its {}, {} and {}{}", topic->name,
                  countOf(topic->messages, "message"), countOf(topic->timers, "timer"),
                  countOf(topic->openTransactions, "open transaction"), notCounting(coverage));
  if (Status confirmed = confirm(arguments, action); !confirmed) return confirmed;
  if (Status deleted = admin.deleteTopic(topic->name); !deleted) return deleted;
  printResult(arguments, JsonObject().add("name", topic->name).add("deleted", true),
              "deleted topic " + topic->name);
  return {};
}

}  // namespace

Command topicCommand() {
  const Option name = {"NAME", "", "The topic", Option::kRequired};
  const Option queues = {"--queues", "N",
                         "Queues on each broker group (default 8). They can only grow"};
  const Option ordered = {"--ordered", "", "Groups that state no order consume it in order"};
  const Option window = {"--dedup-window", "DURATION",
                         "How long a dedup key is remembered (default 10m)"};
  const Option levels = {"--priority-levels", "N", "Make a priority topic with 2 to 32 levels"};
  const Option messages = {"--messages-per-second", "N",
                           "A quota on sends, at each broker group. 0 leaves it to the broker"};
  const Option bytes = {"--bytes-per-second", "N", "The same, for the bytes that are stored"};
  const Option unordered = {"--no-ordered", "", "Undo --ordered"};
  const Option expiring = {"--expire-unfinished", "",
                           "Drop unfinished messages and unhandled dead letters at their age"};
  const Option keeping = {"--no-expire-unfinished", "",
                          "Keep messages until every group has finished them"};
  const Option placed = {"--broker", "NAME", "Only on this broker group. May be repeated",
                         Option::kRepeated};
  const Option added = {"--broker", "NAME", "Also on this broker group. May be repeated",
                        Option::kRepeated};
  return {
      .name = "topic",
      .summary = "Create, change, list and delete topics",
      .verbs = {
          adminCommand(
              {"create",
               "Create a topic, unless it exists with these settings",
               {name, queues, ordered, window, levels, messages, bytes, placed, expiring, keeping},
               create}),
          adminCommand({"update",
                        "Change the settings given",
                        {name, queues, ordered, unordered, window, messages, bytes, added, expiring,
                         keeping},
                        update}),
          adminCommand({"list", "List the topics", {}, list}),
          adminCommand({"show", "Show a topic and its queues", {name}, show}),
          adminCommand({"delete", "Delete a topic and its messages", {name, kYesOption}, remove}),
      }};
}

}  // namespace gantry::cli
