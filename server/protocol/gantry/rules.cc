// Who may call what, in gantry.v1 and gRPC's own services.

#include "wire/rules.h"

#include <algorithm>
#include <set>

#include "gantry/v1/admin.pb.h"
#include "gantry/v1/auth.pb.h"
#include "gantry/v1/cluster.pb.h"
#include "gantry/v1/consumer.pb.h"
#include "gantry/v1/producer.pb.h"
#include "gantry/v1/registry.pb.h"
#include "gantry/v1/replication.pb.h"
#include "gantry/v1/route.pb.h"
#include "gantry/v1/trace.pb.h"
#include "gantry/v1/transaction.pb.h"
#include "grpc/health/v1/health.pb.h"
#include "grpc/reflection/v1/reflection.pb.h"
#include "server/grpc/rule.h"

namespace gantry::rpc {
namespace {

using acl::Need;

template <typename Request>
struct Method : Rule {
  explicit Method(std::string_view path, Entry who = kAccount, Revocation when = kLetsFinish)
      : Rule{.method = path, .entry = who, .revocation = when, .request = &typeid(Request)} {}

  Method& needing(Needs (*of)(const Request&)) {
    needs = [of](const Message& request, std::string_view /*space*/, Needs& all) {
      all = of(static_cast<const Request&>(request));
    };
    return *this;
  }

  template <typename Response>
  Method& censoring(void (*cut)(const Rights&, Response&)) {
    censor = [cut](const Rights& may, Message& response) {
      cut(may, static_cast<Response&>(response));
    };
    return *this;
  }
};

template <Need::Kind kKind>
constexpr auto kTopic = [](const auto& request) {
  return Needs{{kKind, request.topic()}};
};
template <Need::Kind kKind>
constexpr auto kTopicIfNamed =
    [](const auto& request) { return request.topic().empty() ? Needs() : kTopic<kKind>(request); };
template <Need::Kind kKind>
constexpr auto kName = [](const auto& request) {
  return Needs{{kKind, request.name()}};
};
constexpr auto kTopicAndGroup = [](const auto& request) {
  return Needs{{Need::kSubscribe, request.topic()}, {Need::kGroup, request.group()}};
};

template <typename Element>
void keepIf(google::protobuf::RepeatedPtrField<Element>& all, const auto& keeps) {
  all.erase(std::stable_partition(all.begin(), all.end(), keeps), all.end());
}

void cutSubscriptions(const Rights& may, v1::Group& group) {
  keepIf(*group.mutable_subscriptions(), [&](const auto& subscription) {
    return may({Need::kSubscribe, subscription.topic()});
  });
}

void cutGroup(const Rights& may, v1::GroupResponse& response) {
  if (response.has_group()) cutSubscriptions(may, *response.mutable_group());
}

void cutGroups(const Rights& may, v1::ListGroupsResponse& response) {
  keepIf(*response.mutable_groups(), [&](const auto& group) {
    return may({Need::kGroup, group.name()});
  });
  for (v1::Group& group : *response.mutable_groups()) cutSubscriptions(may, group);
}

void cutTopics(const Rights& may, v1::ListTopicsResponse& response) {
  keepIf(*response.mutable_topics(), [&](const auto& topic) {
    return may({Need::kKnow, topic.name()});
  });
}

void cutHeld(const Rights& may, v1::ListHeldResponse& response) {
  keepIf(*response.mutable_messages(), [&](const auto& held) {
    return may({Need::kPublish, held.topic()});
  });
}

void cutFound(const Rights& may, v1::QueryResponse& response) {
  if (may({Need::kSubscribe, may.granted.front().name})) return;
  keepIf(*response.mutable_messages(), [&](const auto& found) {
    return may({Need::kSubscribe, found.stored().origin().topic()});
  });
}

void cutTraces(const Rights& may, v1::TraceResponse& response) {
  if (may({Need::kAdmin})) return;
  keepIf(*response.mutable_messages(), [&](const auto& trace) {
    return may({Need::kSubscribe, trace.topic()});
  });
  for (v1::MessageTrace& trace : *response.mutable_messages()) {
    keepIf(*trace.mutable_groups(), [&](const auto& group) {
      return may({Need::kGroup, group.group()});
    });
    keepIf(*trace.mutable_timeline(), [&](const auto& event) {
      const bool ofConsumers =
          event.from_client() ? event.event() == "consume" : !event.group().empty();
      return !ofConsumers || may({Need::kGroup, event.group()});
    });
    for (v1::TraceEvent& event : *trace.mutable_timeline()) event.clear_account();
    if (may({Need::kPublish, trace.topic()})) continue;
    trace.clear_recall_handle();
    if (trace.state() != v1::MessageTrace::STATE_STORED) {  // It is not for consumers, or not yet.
      trace.mutable_stored()->mutable_message()->clear_body();
      trace.mutable_stored()->mutable_message()->clear_compression();
      trace.mutable_stored()->mutable_message()->clear_properties();
    }
    if (trace.stored().has_origin()) {
      trace.mutable_stored()->mutable_origin()->clear_transaction_id();
    }
  }
}

Needs needsOfReport(const v1::ReportRequest& request) {
  std::set<std::pair<Need::Kind, std::string_view>> distinct;
  for (const v1::ClientEvent& event : request.events()) {
    const bool consumes = event.kind() == v1::ClientEvent::KIND_CONSUME;
    distinct.emplace(consumes ? Need::kSubscribe : Need::kPublish, event.topic());
    if (consumes) distinct.emplace(Need::kGroup, event.group());
  }
  Needs needs;
  for (const auto& [kind, name] : distinct) needs.push_back({kind, std::string(name)});
  return needs;
}

void cutNews(const Rights& may, v1::WatchRoutesResponse& response) {
  keepIf(*response.mutable_changed_topics(), [&](const std::string& topic) {
    return may({Need::kKnow, topic});
  });
}

std::vector<Rule> makeRules() {
  using enum Rule::Entry;
  using enum Rule::Revocation;
  return {
      Method<grpc::health::v1::HealthCheckRequest>("/grpc.health.v1.Health/Check", kProbe),
      Method<grpc::health::v1::HealthCheckRequest>("/grpc.health.v1.Health/Watch", kAnyone),
      Method<grpc::reflection::v1::ServerReflectionRequest>(
          "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", kAnyone),
      Method<v1::ChallengeRequest>("/gantry.v1.AuthService/Challenge", kProbe),

      Method<v1::GetRouteRequest>("/gantry.v1.RouteService/GetRoute")
          .needing(kTopicIfNamed<Need::kKnow>),
      Method<v1::WatchRoutesRequest>("/gantry.v1.RouteService/WatchRoutes", kAccount, kEnds)
          .censoring(cutNews),

      // The broker itself checks the topic and the owner of each delayed or half message.
      Method<v1::SendRequest>("/gantry.v1.ProducerService/Send").needing(kTopic<Need::kPublish>),
      Method<v1::SendRequest>("/gantry.v1.ProducerService/SendStream", kAccount, kRefusesRequests)
          .needing(kTopic<Need::kPublish>),
      Method<v1::RecallRequest>("/gantry.v1.ProducerService/Recall")
          .needing(kTopic<Need::kPublish>),
      Method<v1::EndTransactionRequest>("/gantry.v1.TransactionService/EndTransaction")
          .needing(kTopicIfNamed<Need::kPublish>),
      Method<v1::EndTransactionsRequest>("/gantry.v1.TransactionService/EndTransactions"),
      Method<v1::ChecksRequest>("/gantry.v1.TransactionService/Checks", kAccount, kEnds),

      Method<v1::SubscribeRequest>("/gantry.v1.ConsumerService/Subscribe", kAccount, kEnds)
          .needing([](const auto& request) {
            return request.has_join() ? kTopicAndGroup(request.join().membership()) : Needs();
          }),
      Method<v1::ReceiveRequest>("/gantry.v1.ConsumerService/Receive", kAccount, kEnds)
          .needing([](const auto& request) { return kTopicAndGroup(request.membership()); }),
      Method<v1::SettleRequest>("/gantry.v1.ConsumerService/Settle").needing(kTopicAndGroup),
      Method<v1::HeartbeatRequest>("/gantry.v1.ConsumerService/Heartbeat")
          .needing([](const auto& request) {
            return Needs{{Need::kGroup, request.group()}};
          }),
      Method<v1::ReadRequest>("/gantry.v1.ConsumerService/Read", kAccount, kEnds)
          .needing(kTopic<Need::kSubscribe>),
      Method<v1::GetOffsetsRequest>("/gantry.v1.ConsumerService/GetOffsets")
          .needing([](const auto& request) {
            return request.group().empty() ? kTopic<Need::kSubscribe>(request)
                                           : kTopicAndGroup(request);
          }),

      Method<v1::PutTopicRequest>("/gantry.v1.AdminService/PutTopic", kAdmin),
      Method<v1::NameRequest>("/gantry.v1.AdminService/DeleteTopic", kAdmin),
      Method<v1::NameRequest>("/gantry.v1.AdminService/ForgetBroker", kAdmin),
      Method<v1::PutGroupRequest>("/gantry.v1.AdminService/PutGroup", kAdmin),
      Method<v1::NameRequest>("/gantry.v1.AdminService/DeleteGroup", kAdmin),
      Method<v1::AdvanceClockRequest>("/gantry.v1.AdminService/AdvanceClock", kAdmin),
      Method<v1::NameRequest>("/gantry.v1.AdminService/DescribeTopic").needing(kName<Need::kKnow>),
      Method<v1::ListRequest>("/gantry.v1.AdminService/ListTopics").censoring(cutTopics),
      Method<v1::NameRequest>("/gantry.v1.AdminService/DescribeGroup")
          .needing(kName<Need::kGroup>)
          .censoring(cutGroup),
      Method<v1::ListRequest>("/gantry.v1.AdminService/ListGroups").censoring(cutGroups),
      Method<v1::ResetGroupRequest>("/gantry.v1.AdminService/ResetGroup").needing(kTopicAndGroup),
      Method<v1::DeleteSubscriptionRequest>("/gantry.v1.AdminService/DeleteSubscription", kAdmin),
      Method<v1::SkipMessageRequest>("/gantry.v1.AdminService/SkipMessage").needing(kTopicAndGroup),
      Method<v1::QueryRequest>("/gantry.v1.AdminService/Query")
          .needing(kTopic<Need::kInspect>)
          .censoring(cutFound),
      Method<v1::ResendRequest>("/gantry.v1.AdminService/Resend").needing([](const auto& request) {
        return Needs{{Need::kInspect, request.topic()}, {Need::kGroup, request.group()}};
      }),
      Method<v1::DismissRequest>("/gantry.v1.AdminService/Dismiss")
          .needing([](const auto& request) {
            return Needs{{Need::kGroup, request.group()},
                         {Need::kInspect, std::string(wire::kDeadLetterPrefix) + request.group()}};
          }),
      Method<v1::ListHeldRequest>("/gantry.v1.AdminService/ListTimers")
          .needing(kTopicIfNamed<Need::kPublish>)
          .censoring(cutHeld),
      Method<v1::ListHeldRequest>("/gantry.v1.AdminService/ListTransactions")
          .needing(kTopicIfNamed<Need::kPublish>)
          .censoring(cutHeld),

      Method<v1::QueryRequest>("/gantry.v1.TraceService/Trace")
          .needing(kTopicIfNamed<Need::kSubscribe>)
          .censoring(cutTraces),
      Method<v1::ReportRequest>("/gantry.v1.TraceService/Report").needing(needsOfReport),

      Method<v1::DescribeReplicaRequest>("/gantry.v1.ClusterService/DescribeReplica"),
      Method<v1::TransferRequest>("/gantry.v1.ClusterService/Transfer", kAdmin),
      Method<v1::PromoteRequest>("/gantry.v1.ClusterService/Promote", kAdmin),
      Method<v1::RejoinRequest>("/gantry.v1.ClusterService/Rejoin", kAdmin),
      Method<v1::ForgetRequest>("/gantry.v1.ClusterService/Forget", kAdmin),
      Method<v1::FollowRequest>("/gantry.v1.ReplicationService/Follow", kServer, kEnds),
      Method<v1::RegisterRequest>("/gantry.v1.RegistryService/Register", kServer, kEnds),
  };
}

}  // namespace

const std::vector<Rule>& gantryRules() {
  static const std::vector<Rule> kRules = makeRules();
  return kRules;
}

const Rule& findRule(std::string_view name, const std::type_info& request) {
  for (const std::vector<Rule>* rules : {&gantryRules(), &rocketMqRules()}) {
    for (const Rule& rule : *rules) {
      if (*rule.request == request && rule.method.substr(rule.method.rfind('/') + 1) == name) {
        return rule;
      }
    }
  }
  static const Rule kNone;
  return kNone;
}

}  // namespace gantry::rpc
