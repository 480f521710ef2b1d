#include "server/cli/client_commands/group_report.h"

#include <fmt/format.h>

#include "server/cli/output.h"
#include "wire/rules.h"

namespace gantry::cli {
namespace {

using std::to_string;

constexpr std::string_view kIndent = "  ";
const std::vector<std::string> kHeadings = {"GROUP",        "ORDERLY",     "TOPICS",   "MEMBERS",
                                            "LAG",          "IN FLIGHT",   "RETRYING", "EXPIRED",
                                            "DEAD LETTERS", "PASSED OVER", "HOLDS LOG"};

std::vector<std::string> groupRow(const GroupInfo& group) {
  const SubscriptionInfo total = totalOf(group);
  return {group.name,
          yesOrNo(group.settings.orderly.value_or(false)),
          to_string(group.subscriptions.size()),
          to_string(total.memberCount),
          to_string(total.lag),
          to_string(total.inFlight),
          to_string(total.retrying),
          to_string(total.expired),
          to_string(group.deadLetters),
          to_string(total.passedOver),
          yesOrNo(total.holdsLog)};
}

void printSettings(const GroupSettings& settings) {
  printLine(fmt::format("retries: at most {}, after {}", settings.maxRetries.value_or(0),
                        formatDurations(settings.retryDelays)));
  printLine(fmt::format("when ordered: by {}, at the consumer's own interval, {}",
                        settings.queueOrder.value_or(false) ? "queue" : "message group",
                        settings.deadLetterOrdered.value_or(false)
                            ? "dead-lettered after the retries"
                            : "retried without limit"));
}

void printMembers(const SubscriptionInfo& subscription) {
  if (subscription.members.empty()) return;
  Table table({"MEMBER", "IN FLIGHT", "FILTER"});
  for (const SubscriptionInfo::Member& member : subscription.members) {
    table.add({member.name, to_string(member.inFlight), member.tags + member.sql});
  }
  printLine("");
  table.print(kIndent);
  if (subscription.filtersDiffer) {
    printLine(fmt::format("{}warning: the members' filters differ", kIndent));
  }
}

void printAbsentFilters(const SubscriptionInfo& subscription) {
  if (subscription.absentFilters.empty()) return;
  Table table({"ABSENT FILTER", "STATE"});
  for (const AbsentFilter& filter : subscription.absentFilters) {
    table.add({textOf(filter), filter.droppedTime ? "dropped " + formatTime(*filter.droppedTime)
                                                  : "its messages wait for a member"});
  }
  printLine("");
  table.print(kIndent);
}

void printBlockedKeys(const SubscriptionInfo& subscription, const BrokerColumn& column) {
  if (subscription.blockedKeys.empty()) return;
  Table table(column.headings(
      {"BLOCKED KEY", "QUEUE", "OFFSET", "ID", "ATTEMPTS", "WAITING", "LAST ERROR"}));
  for (const SubscriptionInfo::BlockedKey& key : subscription.blockedKeys) {
    table.add(
        column.row(key.broker, {key.messageGroup.empty() ? "(the queue)" : key.messageGroup,
                                to_string(key.queue), to_string(key.offset), key.messageId,
                                to_string(key.attempts), to_string(key.waiting), key.lastError}));
  }
  printLine("");
  table.print(kIndent);
}

void printSubscription(const SubscriptionInfo& subscription, const BrokerColumn& column) {
  std::string line =
      fmt::format("topic {}: lag {}, in flight {}, retrying {}, expired unread {}, passed over {}",
                  wire::escaped(subscription.topic), subscription.lag, subscription.inFlight,
                  subscription.retrying, subscription.expired, subscription.passedOver);
  if (subscription.oldestTime) line += ", oldest " + formatTime(*subscription.oldestTime);
  printLine("");
  printLine(line);
  if (subscription.holdsLog) {
    printLine(
        fmt::format("{}warning: it keeps the commit log past its age. Consume, reset or "
                    "delete the subscription",
                    kIndent));
  }
  Table table(column.headings({"QUEUE", "OFFSET", "END", "LAG"}));
  for (const auto& [offset, end, lag, id, broker] : subscription.queues) {
    table.add(
        column.row(broker, {to_string(id), to_string(offset), to_string(end), to_string(lag)}));
  }
  table.print(kIndent);
  printMembers(subscription);
  printAbsentFilters(subscription);
  printBlockedKeys(subscription, column);
}

void printWarning(const GroupInfo& group) {
  if (!group.settingsDiffer) return;
  printNotice(fmt::format("the broker groups have different settings for group {}", group.name));
}

}  // namespace

std::string textOf(const AbsentFilter& filter) {
  return filter.tags.empty() && filter.sql.empty() ? "*" : filter.tags + filter.sql;
}

Status printGroup(const Arguments& arguments, const GroupInfo& group, const BrokerColumn& column,
                  const Coverage& coverage) {
  printWarning(group);
  if (arguments.json()) {
    printLine(addMissing(coverage, groupJson(group, /*detailed=*/true)));
    return checkCoverage(coverage);
  }
  Table summary(kHeadings);
  summary.add(groupRow(group));
  summary.print();
  printLine("");
  printSettings(group.settings);
  for (const SubscriptionInfo& subscription : group.subscriptions) {
    printSubscription(subscription, column);
  }
  return checkCoverage(coverage);
}

Status printGroups(const Arguments& arguments, const std::vector<GroupInfo>& groups,
                   const Coverage& coverage) {
  Listing listing(arguments, kHeadings);
  for (const GroupInfo& group : groups) {
    listing.add(addMissing(coverage, groupJson(group, /*detailed=*/false)), groupRow(group));
    printWarning(group);
  }
  return listing.finish(checkCoverage(coverage), "there are no groups");
}

}  // namespace gantry::cli
