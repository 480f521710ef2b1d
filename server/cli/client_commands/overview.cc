#include "server/reports/overview.h"

#include <fmt/format.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "server/cli/client.h"
#include "server/cli/output.h"
#include "wire/rules.h"

namespace gantry::cli {
namespace {

using namespace std::chrono_literals;
using std::to_string;

/// If no master answered, the totals are all zero and would look like a healthy, idle cluster.
bool anyMasterAnswered(const Overview& overview, const Coverage& coverage) {
  return std::ranges::any_of(overview.replicas, [&](const ReplicaInfo& replica) {
    return std::ranges::count(coverage.missing, replica.broker, &Coverage::Gap::broker) == 0;
  });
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
    known.add("time_ms", epochMs(interval.now.time));
    known.add("replicas", jsonArray(interval.now.replicas, replicaJson));
    return printLine(addMissing(coverage, known));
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

Command overviewCommand() {
  return adminCommand({"overview",
                       "Show rates, totals and the groups with the most lag",
                       {{"--interval", "DURATION", "Over how long rates are measured (default 1s)"},
                        {"--count", "N", "How many intervals to show (default 1)"}},
                       watch});
}

}  // namespace gantry::cli
