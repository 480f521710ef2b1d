#include "server/reports/overview.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <span>
#include <thread>

#include "server/cli/client.h"
#include "server/cli/output.h"
#include "wire/rules.h"

namespace gantry::cli {
namespace {

using namespace std::chrono_literals;
using std::to_string;

constexpr std::size_t kMaxLagging = 10;

std::uint64_t lagOf(const GroupInfo& group) { return totalOf(group).lag; }

std::span<const GroupInfo> laggingIn(const Overview& overview) {
  const auto behind = static_cast<std::size_t>(std::ranges::count_if(overview.groups, lagOf));
  return std::span(overview.groups).first(std::min(behind, kMaxLagging));
}

void addUp(const std::vector<TopicInfo>& topics, Overview& overview) {
  std::map<std::string_view, std::uint64_t> sentTo;
  for (const TopicInfo& topic : topics) {
    sentTo[topic.name] = topic.sent;
    if (wire::isGroupTopic(topic.name) || topic.name == wire::kTraceTopic) continue;
    ++overview.topics;
    overview.messages += topic.messages;
    overview.sent += topic.sent;
    overview.timers += topic.timers;
    overview.openTransactions += topic.openTransactions;
  }
  for (const GroupInfo& group : overview.groups) {
    overview.deadLetters += group.deadLetters;
    for (const SubscriptionInfo& subscription : group.subscriptions) {
      ++overview.subscriptions;
      overview.lag += subscription.lag;
      overview.retrying += subscription.retrying;
      overview.consumed +=
          std::max(sentTo[subscription.topic], subscription.lag) - subscription.lag;
    }
  }
}

/// Without one the totals are of nothing, and would pass for a cluster that is idle and well.
bool anyMasterAnswered(const Overview& overview, const Coverage& coverage) {
  return std::ranges::any_of(overview.replicas, [&](const ReplicaInfo& replica) {
    return std::ranges::count(coverage.missing, replica.broker, &Coverage::Gap::broker) == 0;
  });
}

std::vector<JsonObject> replicasJson(const Overview& overview) {
  std::vector<JsonObject> replicas(overview.replicas.size());
  std::ranges::transform(overview.replicas, replicas.begin(), replicaJson);
  return replicas;
}

/// Two readings, and the rates between them.
struct Interval {
  const Overview& before;
  const Overview& now;
  /// False if the readings cover different broker groups, whose totals would pass for traffic.
  bool comparable;

  [[nodiscard]] double perSecond(std::uint64_t from, std::uint64_t to) const {
    const std::chrono::duration<double> elapsed = now.time - before.time;
    return (static_cast<double>(to) - static_cast<double>(from)) / std::max(elapsed.count(), 1e-3);
  }
  [[nodiscard]] double rate(std::uint64_t Overview::*total) const {
    return std::max(perSecond(before.*total, now.*total), 0.0);
  }
  [[nodiscard]] bool knows(std::uint64_t Overview::*total) const {
    return comparable &&
           (total != &Overview::consumed || before.subscriptions == now.subscriptions);
  }
  [[nodiscard]] std::string rateText(std::uint64_t Overview::*total) const {
    return knows(total) ? fmt::format("{:.1f}", rate(total)) : "";
  }
  [[nodiscard]] std::string growthText(const GroupInfo& group) const {
    const auto earlier = std::ranges::find(before.groups, group.name, &GroupInfo::name);
    if (!comparable || earlier == before.groups.end()) return "";
    return fmt::format("{:+.1f}", perSecond(lagOf(*earlier), lagOf(group)));
  }
};

void printTables(const Interval& interval, const Coverage& coverage) {
  const Overview& now = interval.now;
  const bool counted = anyMasterAnswered(now, coverage);
  const std::string summary =
      counted ? countOf(now.topics, "topic") + ", " + countOf(now.groups.size(), "group")
              : "no master answers";
  printLine(fmt::format("{}: {}, {} of {} in sync", formatTime(now.time), summary,
                        std::ranges::count_if(now.replicas, &ReplicaInfo::inSync),
                        countOf(now.replicas.size(), "replica")));
  for (const ReplicaInfo& replica : now.replicas) {
    if (replica.trouble.empty()) continue;
    printLine(wire::escaped(
        fmt::format("trouble at {} of {}: {}", replica.address, replica.broker, replica.trouble)));
  }
  if (!counted) return;
  Table totals({"SENT/S", "CONSUMED/S", "MESSAGES", "LAG", "RETRYING", "DEAD LETTERS", "TIMERS",
                "TRANSACTIONS"});
  totals.add({interval.rateText(&Overview::sent), interval.rateText(&Overview::consumed),
              to_string(now.messages), to_string(now.lag), to_string(now.retrying),
              to_string(now.deadLetters), to_string(now.timers), to_string(now.openTransactions)});
  printLine("");
  totals.print();
  if (now.lag == 0) return;
  Table lagging({"GROUP", "LAG", "GROWTH/S", "MEMBERS", "IN FLIGHT", "RETRYING"});
  for (const GroupInfo& group : laggingIn(now)) {
    const SubscriptionInfo total = totalOf(group);
    lagging.add({group.name, to_string(total.lag), interval.growthText(group),
                 to_string(total.memberCount), to_string(total.inFlight),
                 to_string(total.retrying)});
  }
  printLine("");
  lagging.print();
}

void printObject(const Interval& interval, const Coverage& coverage) {
  if (!anyMasterAnswered(interval.now, coverage)) {
    JsonObject known;
    known.add("time_ms", epochMs(interval.now.time)).add("replicas", replicasJson(interval.now));
    printLine(addMissing(coverage, known));
    return;
  }
  JsonObject object = addMissing(coverage, overviewJson(interval.now));
  if (interval.comparable) object.add("sent_per_second", interval.rate(&Overview::sent));
  if (interval.knows(&Overview::consumed)) {
    object.add("consumed_per_second", interval.rate(&Overview::consumed));
  }
  printLine(object);
}

Status watch(const Arguments& arguments) {
  const auto pause = arguments.duration("--interval").value_or(1s);
  if (pause < 100ms) throw UsageError("--interval must be at least 100ms");
  const std::int64_t count = arguments.integer("--count", 1, INT64_MAX).value_or(1);
  AdminClient admin = connectAdmin(arguments);
  Coverage coverage;
  Result<Overview> before = readOverview(admin, coverage);
  if (!before) return before.error();
  for (std::int64_t shown = 0; shown < count; ++shown) {
    std::this_thread::sleep_for(pause);
    const Coverage earlier = std::exchange(coverage, {});
    Result<Overview> now = readOverview(admin, coverage);
    if (!now) return now.error();
    const Interval interval{*before, *now,
                            anyMasterAnswered(*before, earlier) &&
                                std::ranges::equal(earlier.missing, coverage.missing, {},
                                                   &Coverage::Gap::broker, &Coverage::Gap::broker)};
    if (arguments.json()) {
      printObject(interval, coverage);
    } else {
      if (shown > 0) printLine("");
      printTables(interval, coverage);
    }
    if (Status flushed = flushOutput(); !flushed) return flushed;
    before = std::move(now);
  }
  return checkCoverage(coverage);
}

}  // namespace

Result<Overview> readOverview(AdminClient& admin, Coverage& coverage) {
  Coverage partly;
  auto replicas = admin.describeCluster(&partly);
  if (!replicas) return replicas.error();
  Overview overview{.replicas = std::move(*replicas)};
  const auto topics = admin.listTopics(&partly);
  auto groups = admin.listGroups(&coverage);
  overview.time = currentTime();
  if (!topics || !groups) {
    for (const ReplicaInfo& replica : overview.replicas) {
      if (std::ranges::count(coverage.missing, replica.broker, &Coverage::Gap::broker) == 0) {
        coverage.missing.push_back({replica.broker, groups ? topics.error() : groups.error()});
      }
    }
    return overview;
  }
  overview.groups = std::move(*groups);
  std::ranges::stable_sort(overview.groups, std::greater(), lagOf);
  addUp(*topics, overview);
  return overview;
}

JsonObject overviewJson(const Overview& overview) {
  std::vector<JsonObject> lagging;
  for (const GroupInfo& group : laggingIn(overview)) {
    lagging.push_back(groupJson(group, /*detailed=*/false));
  }
  JsonObject object;
  object.add("time_ms", epochMs(overview.time)).add("topics", overview.topics);
  object.add("groups", overview.groups.size()).add("messages", overview.messages);
  object.add("sent", overview.sent).add("consumed", overview.consumed).add("lag", overview.lag);
  object.add("retrying", overview.retrying).add("dead_letters", overview.deadLetters);
  object.add("timers", overview.timers).add("open_transactions", overview.openTransactions);
  object.add("subscriptions", overview.subscriptions);
  return object.add("lagging", lagging).add("replicas", replicasJson(overview));
}

Command overviewCommand() {
  return adminCommand({"overview",
                       "Show rates, totals and the groups with the most lag",
                       {{"--interval", "DURATION", "Over how long rates are measured (default 1s)"},
                        {"--count", "N", "How many intervals to show (default 1)"}},
                       watch});
}

}  // namespace gantry::cli
