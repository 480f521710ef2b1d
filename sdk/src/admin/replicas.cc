#include <fmt/format.h>
#include <fmt/ranges.h>

#include <functional>

#include "sdk/src/admin/broker_set.h"
#include "sdk/src/admin/operations.h"
#include "sdk/src/admin/replica_survey.h"
#include "wire/rules.h"

namespace gantry::sdk::admin {
namespace {

using namespace std::chrono_literals;
using Report = v1::DescribeReplicaResponse;

constexpr const char* kDescribeReplica = "/gantry.v1.ClusterService/DescribeReplica";
/// The timeout of a status query. A replica that is alive answers at once.
constexpr auto kGlance = 1s;
/// The shortest timeout for a change of master.
constexpr auto kHandover = 10s;

Deadline handoverDeadline(Router& router) {
  return std::max(router.requestDeadline(), router.runtime().deadlineAfter(kHandover));
}

template <typename Response>
std::future<Result<Response>> glance(Router& router, const std::string& address, const char* method,
                                     const google::protobuf::MessageLite& request) {
  const CallOptions options{
      .deadline = std::min(router.requestDeadline(), router.runtime().deadlineAfter(kGlance)),
      .kind = CallKind::kReadOnly,
      .waitForConnection = false};
  return futureOf<Response>([&](auto done) {
    router.caller().callAsync<Response>(router.channelTo(address), method, request, options,
                                        std::move(done));
  });
}

/// Asks the replicas of `routes`, all at once, and then the slaves that only their master lists.
std::vector<ReplicaSurvey> survey(Router& router, const std::vector<Route>& routes) {
  struct Question {
    ReplicaSurvey* group;
    std::string address;
    std::future<Result<Report>> answer;
  };
  std::vector<ReplicaSurvey> groups(routes.size());
  std::vector<Question> open;
  const auto ask = [&](ReplicaSurvey& group, const std::string& address) {
    open.push_back(
        {&group, address,
         glance<Report>(router, address, kDescribeReplica, v1::DescribeReplicaRequest())});
  };
  const auto collect = [&] {
    for (Question& question : std::exchange(open, {})) {
      Result<Report> answer = question.answer.get();
      if (answer && answer->replica().broker() != question.group->broker) {
        answer = Error(ErrorCode::kConflict, "its address now belongs to broker group " +
                                                 wire::quoted(answer->replica().broker()));
      }
      question.group->answers.emplace(question.address, std::move(answer));
    }
  };
  for (std::size_t i = 0; i < routes.size(); ++i) {
    const Route& route = routes[i];
    groups[i] = {route.broker, route.channel ? route.channel->address : "", route.epoch};
    if (route.channel) ask(groups[i], groups[i].routedMaster);
    for (const ChannelPtr& slave : route.slaves) ask(groups[i], slave->address);
  }
  collect();
  for (ReplicaSurvey& group : groups) {
    for (const std::string& address : group.unaskedSlaves()) ask(group, address);
  }
  collect();
  return groups;
}

/// Queries one broker group's replicas, and also the address `extra`, which the routes may not
/// have.
Result<ReplicaSurvey> surveyGroup(Router& router, const std::string& broker,
                                  const std::string& extra = {}) {
  BrokerSet known(router);
  if (Status registered = known.addRegistered({broker}); !registered) return registered.error();
  Route route = router.group(broker).value_or(Route{.broker = broker});
  if (!extra.empty()) route.slaves.push_back(router.channelTo(extra));
  ReplicaSurvey group = std::move(survey(router, {route}).front());
  if (Status permitted = group.permitted(); !permitted) return permitted.error();
  return group;
}

/// Polls `look` until `isSettled(master)`. Any master that `look` returns at the deadline will do.
template <typename Look, typename IsSettled>
Result<ReplicaInfo> awaitMaster(Router& router, const std::string& broker, const Look& look,
                                const IsSettled& isSettled) {
  const Deadline deadline = handoverDeadline(router);
  while (true) {
    const bool overdue = router.runtime().now() >= deadline;
    const std::optional<ReplicaInfo> master = look();
    if (master && (overdue || isSettled(*master))) return *master;
    if (overdue) {
      return Error(ErrorCode::kDeadlineExceeded,
                   fmt::format("broker group {} was told to change its master, and no new one has "
                               "appeared in time. See `gantry cluster show`.",
                               wire::quoted(broker)),
                   Error::Effect::kUnknown);
    }
    router.runtime().sleepUntil(router.runtime().deadlineAfter(20ms));
  }
}

std::optional<ReplicaInfo> liveMaster(const ReplicaSurvey& group) {
  const std::vector<ReplicaInfo> replicas = group.replicas();
  const bool found = !replicas.empty() && replicas.front().master && replicas.front().reachable;
  return found ? std::optional(replicas.front()) : std::nullopt;
}

/// Whether clients can find `master`, as far as the endpoint tells.
bool isRouted(Router& router, const ReplicaInfo& master) {
  const Result<Routes> routes = freshRoutes(router);
  if (!routes) return true;
  const Route* route = findRoute(**routes, master.broker);
  return route == nullptr || (route->channel && route->epoch >= master.epoch);
}

Result<v1::Replica> identify(Router& router, const std::string& address) {
  const auto report = router.caller().call<Report>(router.channelTo(address), kDescribeReplica,
                                                   v1::DescribeReplicaRequest(),
                                                   {router.requestDeadline(), CallKind::kReadOnly});
  if (!report) return report.error();
  return report->replica();
}

Result<std::string> onlyGroup(Router& router) {
  const Result<BrokerSet> brokers = BrokerSet::routed(router);
  if (!brokers) return brokers.error();
  if (brokers->names().size() == 1) return brokers->names().front();
  return Error(ErrorCode::kInvalidArgument,
               fmt::format("name the broker group whose master is to change: one of {}.",
                           fmt::join(brokers->names(), ", ")));
}

Status callReplica(Router& router, const std::string& address, const char* method,
                   const google::protobuf::MessageLite& request, Deadline deadline) {
  return router.caller()
      .call<v1::Done>(router.channelTo(address), method, request, {deadline})
      .status();
}

/// A change of role cancels the replica's calls, so an unanswered request counts as a success.
Status changeRole(Router& router, const std::string& address, const char* method,
                  const google::protobuf::MessageLite& request) {
  const Status done = callReplica(router, address, method, request, handoverDeadline(router));
  return done || done.error().outcomeUnknown() ? Status() : done;
}

Status checkPromotion(const ReplicaSurvey& group, std::uint64_t id) {
  const std::vector<ReplicaInfo> replicas = group.replicas();
  const auto candidate = std::ranges::find(replicas, id, &ReplicaInfo::id);
  if (candidate == replicas.end()) {
    return Error(ErrorCode::kUnavailable, "the replica has stopped answering.");
  }
  if (candidate->master) return {};
  const ReplicaInfo& furthest = *std::ranges::max_element(replicas, {}, &ReplicaInfo::logEnd);
  std::string obstacle;
  if (const auto master = liveMaster(group)) {
    obstacle = fmt::format("its master {} is up. Use a transfer", master->address);
  } else if (furthest.logEnd > candidate->logEnd) {
    obstacle = fmt::format("{} has {} more bytes of the log. Promote that one", furthest.address,
                           furthest.logEnd - candidate->logEnd);
  } else {
    return {};
  }
  return Error(ErrorCode::kConflict,
               fmt::format("{} was not promoted in broker group {}: {}, or force the promotion.",
                           candidate->address, wire::quoted(group.broker), obstacle));
}

}  // namespace

Result<std::vector<ReplicaInfo>> describeCluster(Router& router, Coverage* coverage) {
  const Result<Routes> routes = freshRoutes(router);
  if (!routes) return routes.error();
  const bool findsMissing = coverage != nullptr && router.hasNameServer();
  const auto askTopics = [&](const Route* route, const v1::ListRequest& request) {
    return glance<v1::ListTopicsResponse>(router, route->channel->address, kListTopics.method,
                                          request);
  };
  std::vector<std::pair<const Route*, std::future<Result<v1::ListTopicsResponse>>>> topics;
  for (const Route& route : **routes) {
    if (findsMissing && route.channel)
      topics.emplace_back(&route, askTopics(&route, listRequest()));
  }
  std::vector<ReplicaInfo> replicas;
  for (const ReplicaSurvey& group : survey(router, **routes)) {
    if (Status permitted = group.permitted(); !permitted) return permitted.error();
    std::ranges::copy(group.replicas(), std::back_inserter(replicas));
  }
  if (!findsMissing) return replicas;

  Answers<v1::ListTopicsResponse> lists;
  for (auto& [route, call] : topics) {
    auto list = wholeList(call.get(), std::bind_front(askTopics, route));
    if (list) lists.push_back({route->broker, std::move(*list)});
  }
  BrokerSet brokers(router, *routes);
  brokers.addPlacements(lists);
  if (Status reported = brokers.reported(coverage); !reported) return reported.error();
  return replicas;
}

Result<ReplicaInfo> transferMaster(Router& router, const std::string& broker,
                                   const std::string& to) {
  Result<std::string> name = broker;
  std::optional<v1::Replica> heir;
  if (!to.empty()) {
    const Result<v1::Replica> found = identify(router, to);
    if (!found) return found.error();
    if (!broker.empty() && broker != found->broker()) {
      return Error(ErrorCode::kInvalidArgument,
                   fmt::format("{} belongs to broker group {}, not to {}.", to,
                               wire::quoted(found->broker()), wire::quoted(broker)));
    }
    heir = *found;
    name = found->broker();
  } else if (broker.empty()) {
    name = onlyGroup(router);
    if (!name) return name.error();
  }

  const Result<ReplicaSurvey> group = surveyGroup(router, *name);
  if (!group) return group.error();
  const std::optional<ReplicaInfo> master = liveMaster(*group);
  if (!master) {
    return Error(ErrorCode::kUnavailable,
                 fmt::format("broker group {} has no master that answers, so none can hand over.",
                             wire::quoted(*name)));
  }
  if (heir && heir->id() == master->id) return *master;

  v1::TransferRequest request;
  if (heir) request.set_to(heir->address());  // The master knows it by its advertised address.
  const Status ordered =
      changeRole(router, master->address, "/gantry.v1.ClusterService/Transfer", request);
  if (!ordered) return ordered.error();
  const auto look = [&] {
    const Result<ReplicaSurvey> now = surveyGroup(router, *name);
    const std::optional<ReplicaInfo> next = now ? liveMaster(*now) : std::nullopt;
    return next && next->epoch > master->epoch ? next : std::nullopt;
  };
  Result<ReplicaInfo> successor = awaitMaster(router, *name, look, [&](const ReplicaInfo& next) {
    return next.trouble.empty() && isRouted(router, next);
  });
  if (!successor || (heir ? successor->id == heir->id() : successor->id != master->id)) {
    return successor;
  }
  return Error(ErrorCode::kConflict,
               fmt::format("the master of broker group {} stepped down, and then {} was elected.",
                           wire::quoted(*name), successor->address),
               Error::Effect::kUnknown);
}

Result<ReplicaInfo> promote(Router& router, const std::string& address,
                            const Promotion& promotion) {
  const Result<v1::Replica> candidate = identify(router, address);
  if (!candidate) return candidate.error();
  if (!promotion.force) {
    const Result<ReplicaSurvey> group = surveyGroup(router, candidate->broker(), address);
    if (!group) {
      return Error(group.error().code(),
                   fmt::format("{} was not promoted, because the rest of its group cannot be "
                               "checked: {}",
                               address, group.error().message()));
    }
    if (Status safe = checkPromotion(*group, candidate->id()); !safe) return safe.error();
  }
  // A replica that is already master gets the request too: it may be waiting for confirmation that
  // it has not been replaced.
  v1::PromoteRequest request;
  request.set_alone(promotion.alone);
  const Status ordered = changeRole(router, address, "/gantry.v1.ClusterService/Promote", request);
  if (!ordered) return ordered.error();
  // Poll only this replica, because a forced promotion must work with no name server.
  const Route alone{.broker = candidate->broker(), .slaves = {router.channelTo(address)}};
  return awaitMaster(
      router, alone.broker, [&] { return liveMaster(survey(router, {alone}).front()); },
      [&](const ReplicaInfo& master) { return isRouted(router, master); });
}

Status rejoin(Router& router, const std::string& address) {
  return callReplica(router, address, "/gantry.v1.ClusterService/Rejoin", v1::RejoinRequest(),
                     router.requestDeadline());
}

Status forgetReplica(Router& router, const std::string& address) {
  const Result<Routes> routes = freshRoutes(router);
  if (!routes) return routes.error();
  std::string masterless;
  for (const ReplicaSurvey& group : survey(router, **routes)) {
    if (Status permitted = group.permitted(); !permitted) return permitted;
    const std::optional<ReplicaInfo> master = liveMaster(group);
    if (!master) masterless = group.broker;
    if (!master || !group.answers.contains(address)) continue;
    v1::ForgetRequest request;
    request.set_address(address);
    return callReplica(router, master->address, "/gantry.v1.ClusterService/Forget", request,
                       handoverDeadline(router));
  }
  if (masterless.empty()) {
    return Error(
        ErrorCode::kNotFound,
        fmt::format("no master knows a replica at {}. See `gantry cluster show`.", address));
  }
  return Error(ErrorCode::kUnavailable,
               fmt::format("{} was not forgotten: only its master can do that, and broker group {} "
                           "has none that answers.",
                           address, wire::quoted(masterless)));
}

}  // namespace gantry::sdk::admin
