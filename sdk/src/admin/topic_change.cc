#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <set>

#include "sdk/src/admin/admin_types.h"
#include "sdk/src/admin/operations.h"
#include "sdk/src/admin/topic_parts.h"
#include "wire/rules.h"

namespace gantry::sdk::admin {
namespace {

using namespace std::chrono_literals;

constexpr Rpc kPutTopic{"/gantry.v1.AdminService/PutTopic", CallKind::kIdempotent};

v1::PutTopicRequest putRequest(v1::PutMode mode, const std::string& name,
                               const v1::TopicSettings& settings) {
  v1::PutTopicRequest request;
  request.set_name(name);
  request.set_mode(mode);
  *request.mutable_settings() = settings;
  return request;
}

/// Creates or updates a topic across a cluster. The change starts from what the broker groups have,
/// and so also finishes an attempt that failed half way.
class TopicChange {
 public:
  TopicChange(Router& router, v1::PutTopicRequest request, Names wanted)
      : router_(router),
        brokers_(router),
        request_(std::move(request)),
        wanted_(std::move(wanted)) {}

  Result<TopicInfo> run() {
    if (Status found = findOrCreate(); !found) return found.error();
    v1::Placement placement = rulingPlacement(parts_);
    if (Status placed = creates() ? checkSame(placement) : extend(placement); !placed) {
      return placed.error();
    }
    const Names lacking = brokers_.without(brokers_.names(), parts_);
    const TopicParts changed =
        brokers_.ask<v1::TopicResponse>(brokersOf(parts_), kPutTopic, request_);
    if (changed.empty()) return brokers_.unanswered();

    v1::TopicSettings settings = changed.front().response.topic().settings();
    *settings.mutable_placement() = placement;
    spread(settings, lacking);
    // Last, so that no route leads to a group that has yet to get the topic.
    publish(placement);
    describe();
    if (parts_.empty()) return brokers_.unanswered();
    if (Status complete = brokers_.changed(); !complete) return complete.error();
    awaitRoutes(settings);
    return merge(parts_, brokers_);
  }

 private:
  [[nodiscard]] const std::string& name() const { return request_.name(); }
  [[nodiscard]] bool creates() const { return request_.mode() == v1::PUT_MODE_CREATE; }
  void describe() { parts_ = brokers_.ask<v1::TopicResponse>(kDescribeTopic, named(name())); }

  Status lookIn(Result<BrokerSet> brokers) {
    if (!brokers) return brokers.error();
    brokers_ = std::move(*brokers);
    describe();
    return {};
  }

  /// On success at least one broker group has the topic.
  Status findOrCreate() {
    Status routed = lookIn(BrokerSet::routed(router_, name()));
    if (!routed && routed.error().code() != ErrorCode::kTopicNotFound) return routed;
    if (routed && !parts_.empty()) return {};
    if (Status up = brokers_.status(); !up) return up;

    // Search all broker groups, even if the caller named some: another may have the topic already,
    // and its keys would move.
    if (Status looked = lookIn(BrokerSet::all(router_)); !looked) return looked;
    if (parts_.empty() && creates()) {
      if (Status created = createFirst(); !created) return created;
    }
    return parts_.empty() ? brokers_.unanswered() : Status();
  }

  /// Creates the topic on one broker group, which decides between concurrent creators and fills in
  /// the defaults for all.
  Status createFirst() {
    Status up = brokers_.status(
        "Nothing was created, because a broker group that does not answer may have the topic.");
    if (!up) return up;
    if (!wanted_.empty()) {
      brokers_ = BrokerSet(router_);
      if (Status known = brokers_.addRegistered(wanted_); !known) return known;
    }
    v1::PutTopicRequest request = request_;
    v1::Placement& placement = *request.mutable_settings()->mutable_placement();
    for (const std::string& broker : brokers_.names()) placement.add_brokers(broker);
    placement.set_initial_brokers(placement.brokers_size());
    placement.set_create_time_ms(runtime_.calendarMs());
    const auto created =
        brokers_.start<v1::TopicResponse>(std::ranges::min(brokers_.names()), kPutTopic, request)
            .get();
    if (!created && created.error().code() != ErrorCode::kAlreadyExists) return created.error();
    isNew_ = true;
    describe();
    return {};
  }

  [[nodiscard]] Status checkSame(const v1::Placement& placement) const {
    const Names placed = namesIn(placement);
    const auto unordered = [](const Names& names) { return std::set(names.begin(), names.end()); };
    if (wanted_.empty() || unordered(wanted_) == unordered(placed)) return {};
    return Error(ErrorCode::kAlreadyExists,
                 fmt::format("topic {} exists on {}. An update can add broker groups.",
                             wire::quoted(name()), fmt::join(placed, ", ")));
  }

  /// Adds the wanted broker groups to `placement`. None can be removed later, so each new one must
  /// answer first.
  Status extend(v1::Placement& placement) {
    if (wanted_.empty()) return {};
    if (Status known = brokers_.addRegistered(wanted_); !known) return known;
    describe();
    if (parts_.empty()) return brokers_.unanswered();
    for (const std::string& broker : wanted_) {
      if (contains(namesIn(placement), broker)) continue;
      if (brokers_.failed(broker)) return brokers_.status("Nothing was changed.");
      placement.add_brokers(broker);
    }
    return {};
  }

  /// Gives the topic to those of `lacking` that its placement names.
  void spread(const v1::TopicSettings& settings, Names lacking) {
    const Names placed = namesIn(settings.placement());
    std::erase_if(lacking, [&](const std::string& broker) { return !contains(placed, broker); });
    Names newcomers = lacking;
    for (std::size_t i = settings.placement().initial_brokers(); i < placed.size(); ++i) {
      if (contains(wanted_, placed[i]) && !contains(lacking, placed[i])) {
        newcomers.push_back(placed[i]);
      }
    }
    const auto unsubscribed = bringConsumerGroups(isNew_ && placed.size() > 1 ? placed : newcomers);

    // Keys hash over the queues that a topic began with, so it begins alike everywhere.
    v1::TopicSettings initial = settings;
    const Route* route = brokers_.route(brokers_.names().front());
    if (route != nullptr && route->initialQueues > 0) initial.set_queues(route->initialQueues);
    brokers_.ask<v1::TopicResponse>(lacking, kPutTopic,
                                    putRequest(v1::PUT_MODE_CREATE, name(), initial));
    if (initial.queues() != settings.queues()) {
      brokers_.ask<v1::TopicResponse>(lacking, kPutTopic,
                                      putRequest(v1::PUT_MODE_UPDATE, name(), settings));
    }

    // A group that starts at the newest message would skip what arrives before its members do.
    for (const auto& [group, brokers] : unsubscribed) {
      v1::ResetGroupRequest request;
      request.set_group(group);
      request.set_topic(name());
      request.mutable_position()->set_first(true);
      request.set_only_if_new(true);
      brokers_.ask<v1::ResetGroupResponse>(brokers, kResetGroupOnce, request);
    }
  }

  /// For each consumer group, broker groups on which it has no progress in the topic.
  using Consumers = std::map<std::string, Names>;

  /// Creates consumer groups on `newcomers`, with their settings: all of them, since any may yet
  /// subscribe, and would otherwise be made there with the defaults.
  Consumers bringConsumerGroups(const Names& newcomers) {
    if (newcomers.empty()) return {};
    std::map<std::string, v1::GroupSettings> consumers;
    std::map<std::string, Names> knownOn;
    std::map<std::string, Names> subscribedOn;
    for (const auto& [broker, list] : brokers_.list<v1::ListGroupsResponse>(kListGroups)) {
      for (const v1::Group& group : list.groups()) {
        knownOn[group.name()].push_back(broker);
        if (group.name().find('@') != std::string::npos) continue;  // A broadcast member's.
        consumers.emplace(group.name(), group.settings());
        if (std::ranges::count(group.subscriptions(), name(), &v1::Subscription::topic) > 0) {
          subscribedOn[group.name()].push_back(broker);
        }
      }
    }
    const auto newcomersBut = [&](const Names& others) {
      Names rest = newcomers;
      std::erase_if(rest, [&](const std::string& broker) { return contains(others, broker); });
      return rest;
    };
    Consumers unsubscribed;
    for (const auto& [group, settings] : consumers) {
      v1::PutGroupRequest request;
      request.set_name(group);
      *request.mutable_settings() = settings;
      brokers_.ask<v1::GroupResponse>(newcomersBut(knownOn[group]), kPutGroup, request);
      if (!isNew_ && subscribedOn.contains(group)) {
        unsubscribed[group] = newcomersBut(subscribedOn[group]);
      }
    }
    return unsubscribed;
  }

  /// Sends the extended placement to the broker groups that already had the topic.
  void publish(const v1::Placement& placement) {
    Names outdated;
    for (const auto& part : parts_) {
      const v1::Placement own = placementOf(part);
      if (own.create_time_ms() == placement.create_time_ms() &&
          own.brokers_size() < placement.brokers_size() &&
          std::equal(own.brokers().begin(), own.brokers().end(), placement.brokers().begin())) {
        outdated.push_back(part.broker);
      }
    }
    v1::TopicSettings settings;
    *settings.mutable_placement() = placement;
    brokers_.ask<v1::TopicResponse>(outdated, kPutTopic,
                                    putRequest(v1::PUT_MODE_UPDATE, name(), settings));
  }

  /// Waits until the routes show the change, or the caller's next send could find no topic, and
  /// create one with the defaults. The change stands even if the name server is slow to hear of it.
  void awaitRoutes(const v1::TopicSettings& settings) {
    const auto shown = [&](const Result<Routes>& routes) {
      if (!routes) return routes.error().code() != ErrorCode::kTopicNotFound;
      return std::ranges::all_of(parts_, [&](const auto& part) {
        const Route* route = findRoute(**routes, part.broker);
        return !contains(namesIn(settings.placement()), part.broker) ||
               (route != nullptr && route->queues >= part.response.topic().settings().queues());
      });
    };
    const Deadline deadline = router_.requestDeadline();
    while (!shown(freshRoutes(router_, name())) && runtime_.now() < deadline) {
      runtime_.sleepUntil(runtime_.deadlineAfter(5ms));
    }
  }

  Router& router_;
  Runtime& runtime_ = router_.runtime();
  BrokerSet brokers_;
  const v1::PutTopicRequest request_;
  const Names wanted_;
  TopicParts parts_;
  bool isNew_ = false;
};

}  // namespace

Result<TopicInfo> putTopic(Router& router, v1::PutMode mode, const std::string& name,
                           const TopicSettings& settings) {
  v1::TopicSettings given;
  toProto(settings, given);
  const v1::PutTopicRequest request = putRequest(mode, name, given);
  Result<BrokerSet> brokers = BrokerSet::routed(router);
  if (!brokers) return brokers.error();
  if (router.hasNameServer()) return TopicChange(router, request, settings.brokers).run();

  if (Status known = brokers->addRegistered(settings.brokers); !known) return known.error();
  const TopicParts parts = brokers->ask<v1::TopicResponse>(kPutTopic, request);
  if (parts.empty()) return brokers->unanswered();
  return merge(parts, *brokers);
}

}  // namespace gantry::sdk::admin
