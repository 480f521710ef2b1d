#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <set>

#include "server/metrics/families.h"

namespace gantry::metrics {
namespace {

using broker::GroupCounts;
using broker::MetricsSnapshot;
using broker::TopicCounts;
using Backlog = MetricsSnapshot::Backlog;

/// How many topics or groups each ranking names.
constexpr std::size_t kRanked = 100;

/// One figure, as `gantry_NAME` for the whole broker and as `gantry_topic_NAME` or
/// `gantry_group_NAME` for each that is named.
template <typename Figures>
struct Column {
  std::uint64_t Figures::*field;
  const char* name;
  const char* help;
  bool ranks = false;  ///< The top topics or groups by this figure get their own series.
  double scale = 1;
};

constexpr std::array<Column<TopicCounts>, 3> kTopicCounts = {{
    {&TopicCounts::stored, "stored_messages_total", "Messages taken from producers", true},
    {&TopicCounts::storedBytes, "stored_bytes_total", "Bytes of messages taken from producers"},
    {&TopicCounts::throttledSends, "throttled_sends_total", "Sends refused by a quota", true},
}};

constexpr std::array<Column<GroupCounts>, 8> kGroupCounts = {{
    {&GroupCounts::delivered, "delivered_messages_total", "Deliveries, repeats included", true},
    {&GroupCounts::deliveredBytes, "delivered_bytes_total", "Bytes of those deliveries"},
    {&GroupCounts::acknowledged, "acknowledged_messages_total", "Messages acknowledged"},
    {&GroupCounts::retried, "retries_total", "Failed deliveries that will be tried again"},
    {&GroupCounts::deadLettered, "dead_lettered_messages_total", "Messages given up on", true},
    {&GroupCounts::passedOver, "passed_over_messages_total", "Messages that no filter matched"},
    {&GroupCounts::droppedFilters, "dropped_filters_total",
     "Filters dropped because no member had them", true},
    {&GroupCounts::expired, "expired_messages_total",
     "Unfinished messages and unhandled dead letters that retention dropped", true},
}};

constexpr std::array<Column<Backlog>, 8> kBacklog = {{
    {&Backlog::lag, "lag_messages", "Unfinished messages, those in flight included", true},
    {&Backlog::oldestAgeMs, "oldest_message_age_seconds", "Age of the oldest unfinished message",
     true, 1e3},
    {&Backlog::inFlight, "in_flight_messages", "Messages that are lent to members"},
    {&Backlog::retrying, "retrying_messages", "Failed messages that await a retry"},
    {&Backlog::blockedKeys, "blocked_keys", "Keys whose first message has failed", true},
    {&Backlog::deadLetters, "dead_letters", "Dead letters that await handling"},
    {&Backlog::members, "members", "Live members, once for each topic that they consume"},
    {&Backlog::logHolds, "log_holds", "Subscriptions that keep the log past its age", true},
}};

/// In the order of SendRefusal.
constexpr auto kRefusalCauses = std::to_array<const char*>(
    {"invalid", "too_large", "no_topic", "throttled", "disk_full", "limit", "role", "other"});
static_assert(kRefusalCauses.size() == broker::Meters::Totals().refusedSends.size());

/// Adds the top kRanked rows of each ranking to `named`. The oldest win ties, which keeps the
/// choice steady.
template <typename Row, typename Figures, std::size_t kColumns>
void nameLeaders(const std::vector<Row>& rows, Figures Row::*part,
                 const std::array<Column<Figures>, kColumns>& columns,
                 std::set<const Row*>& named) {
  std::vector<const Row*> order(rows.size());
  std::ranges::transform(rows, order.begin(), [](const Row& row) { return &row; });
  const auto last = order.begin() + std::min(kRanked, order.size());
  for (const Column<Figures>& column : columns) {
    if (!column.ranks) continue;
    std::ranges::partial_sort(order, last, [&](const Row* one, const Row* other) {
      return std::pair(other->*part.*column.field, one) <
             std::pair(one->*part.*column.field, other);
    });
    named.insert(order.begin(), last);
  }
}

template <typename Row, typename Figures, std::size_t kColumns>
void addColumns(Page& page, const std::array<Column<Figures>, kColumns>& columns,
                const Figures& total, const std::string& label, const std::set<const Row*>& named,
                Figures Row::*part) {
  for (const Column<Figures>& column : columns) {
    const std::string name = column.name;
    const auto family = std::mem_fn(name.ends_with("_total") ? &Page::counter : &Page::gauge);
    const auto valueOf = [&](const Figures& figures) {
      return static_cast<double>(figures.*column.field) / column.scale;
    };
    family(page, "gantry_" + name, column.help).add(valueOf(total));
    if (named.empty()) continue;
    Page::Family each = family(page, fmt::format("gantry_{}_{}", label, name),
                               fmt::format("{}, by {}", column.help, label));
    for (const Row* row : named) each.add(valueOf(row->*part), {{label, row->name}});
  }
}

Backlog wholeBacklog(const std::vector<MetricsSnapshot::GroupRow>& groups) {
  Backlog whole;
  for (const MetricsSnapshot::GroupRow& group : groups) {
    const std::uint64_t oldest = std::max(whole.oldestAgeMs, group.backlog.oldestAgeMs);
    for (const Column<Backlog>& column : kBacklog) {
      whole.*column.field += group.backlog.*column.field;
    }
    whole.oldestAgeMs = oldest;
  }
  return whole;
}

void addSends(Page& page, const MetricsSnapshot::Figures& figures, bool named) {
  std::set<const MetricsSnapshot::TopicRow*> topics;
  if (named) nameLeaders(figures.topics, &MetricsSnapshot::TopicRow::counts, kTopicCounts, topics);
  addColumns(page, kTopicCounts, figures.totals.topics, "topic", topics,
             &MetricsSnapshot::TopicRow::counts);
  Page::Family refused = page.counter("gantry_refused_sends_total", "Sends refused, by cause");
  for (std::size_t i = 0; i < kRefusalCauses.size(); ++i) {
    refused.add(figures.totals.refusedSends[i], {{"cause", kRefusalCauses[i]}});
  }
  page.histogram("gantry_send_duration_seconds", "From taking up a send until it is committed",
                 figures.totals.sendToCommit);
}

void addGroups(Page& page, const MetricsSnapshot::Figures& figures, bool named) {
  using Row = MetricsSnapshot::GroupRow;
  std::set<const Row*> groups;
  if (named) nameLeaders(figures.groups, &Row::counts, kGroupCounts, groups);
  if (named) nameLeaders(figures.groups, &Row::backlog, kBacklog, groups);
  addColumns(page, kGroupCounts, figures.totals.groups, "group", groups, &Row::counts);
  page.counter("gantry_read_bytes_total", "Bytes of messages read by offset")
      .add(figures.totals.readBytes);
  if (!figures.master) return;
  addColumns(page, kBacklog, wholeBacklog(figures.groups), "group", groups, &Row::backlog);
}

void addClock(Page& page, const broker::Meters::Calendar& calendar) {
  page.counter("gantry_clock_steps_total", "Times that the clock was found over ten minutes off")
      .add(calendar.steps);
  page.gauge("gantry_clock_step_seconds", "How far ahead the clock is, while it is doubted")
      .add(std::chrono::duration<double>(calendar.doubted).count());
}

void addHolds(Page& page, const MetricsSnapshot::Figures& figures) {
  const broker::Meters::Totals& totals = figures.totals;
  page.histogram("gantry_timer_lateness_seconds", "How late delayed messages joined their queues",
                 totals.timerLateness);
  Page::Family ended =
      page.counter("gantry_transactions_total", "Transactions decided or abandoned, by outcome");
  ended.add(totals.commits, {{"outcome", "commit"}});
  ended.add(totals.rollbacks, {{"outcome", "rollback"}});
  ended.add(totals.exhaustedTransactions, {{"outcome", "exhausted"}});
  page.counter("gantry_transaction_checks_total", "Checks sent to producers").add(totals.checks);
  if (!figures.master) return;
  page.gauge("gantry_pending_timers", "Delayed messages that wait").add(figures.timers);
  page.gauge("gantry_timer_overdue_seconds", "How long the next delayed message has been due")
      .add(static_cast<double>(figures.timerOverdueMs) / 1e3);
  page.gauge("gantry_open_transactions",
             "Half messages that await a decision, and have checks left")
      .add(figures.openTransactions);
  page.gauge("gantry_exhausted_transactions",
             "Abandoned half messages, which still await a decision")
      .add(figures.exhaustedTransactions);
  page.gauge("gantry_oldest_transaction_age_seconds", "Age of the oldest half message")
      .add(static_cast<double>(figures.oldestTransactionAgeMs) / 1e3);
}

void addDeliveryMemory(Page& page, const MetricsSnapshot::Figures& figures) {
  if (!figures.master) return;
  auto used =
      page.gauge("gantry_delivery_memory_bytes", "Memory of the groups' windows and filters");
  used.add(figures.windowBytes, {{"use", "windows"}});
  used.add(figures.filterBytes, {{"use", "filters"}});
  auto limit =
      page.gauge("gantry_delivery_memory_limit_bytes", "maxWindowBytes and maxFilterBytes");
  limit.add(figures.maxWindowBytes, {{"use", "windows"}});
  limit.add(figures.maxFilterBytes, {{"use", "filters"}});
}

}  // namespace

void addMessages(Page& page, const MetricsSnapshot::Figures& figures, bool named) {
  page.gauge("gantry_topics", "Topics, without those of groups").add(figures.topics.size());
  page.gauge("gantry_queues", "Queues of those topics").add(figures.queues);
  page.gauge("gantry_groups", "Consumer groups").add(figures.groups.size());
  page.gauge("gantry_format_level", "The format level of the log").add(figures.formatLevel);
  addClock(page, figures.totals.calendar);
  addSends(page, figures, named);
  addGroups(page, figures, named);
  addDeliveryMemory(page, figures);
  addHolds(page, figures);
}

}  // namespace gantry::metrics
