#include "server/reports/overview.h"

#include <algorithm>
#include <map>

#include "server/reports/objects.h"
#include "wire/rules.h"

namespace gantry::inline reports {
namespace {

constexpr std::size_t kMaxLagging = 10;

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

}  // namespace

std::uint64_t lagOf(const GroupInfo& group) { return totalOf(group).lag; }

std::span<const GroupInfo> laggingIn(const Overview& overview) {
  const auto behind = static_cast<std::size_t>(std::ranges::count_if(overview.groups, lagOf));
  return std::span(overview.groups).first(std::min(behind, kMaxLagging));
}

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
  const auto summary = [](const GroupInfo& group) { return groupJson(group, /*detailed=*/false); };
  JsonObject object;
  object.add("time_ms", epochMs(overview.time)).add("topics", overview.topics);
  object.add("groups", overview.groups.size()).add("messages", overview.messages);
  object.add("sent", overview.sent).add("consumed", overview.consumed).add("lag", overview.lag);
  object.add("retrying", overview.retrying).add("dead_letters", overview.deadLetters);
  object.add("timers", overview.timers).add("open_transactions", overview.openTransactions);
  object.add("subscriptions", overview.subscriptions);
  object.add("lagging", jsonArray(laggingIn(overview), summary));
  return object.add("replicas", jsonArray(overview.replicas, replicaJson));
}

}  // namespace gantry::inline reports
