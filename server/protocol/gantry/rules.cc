// Who may call what, in gantry.v1.

#include "wire/rules.h"

#include <set>

#include "gantry/v1/admin.pb.h"
#include "gantry/v1/cluster.pb.h"
#include "gantry/v1/consumer.pb.h"
#include "gantry/v1/producer.pb.h"
#include "gantry/v1/registry.pb.h"
#include "gantry/v1/replication.pb.h"
#include "gantry/v1/route.pb.h"
#include "gantry/v1/trace.pb.h"
#include "gantry/v1/transaction.pb.h"
#include "server/protocol/protocols.h"

namespace gantry::rpc {
namespace {

using access::Need;

template <typename Request>
struct Method : MethodRule {
  explicit Method(std::string_view path, Entry who = kAccount, Revocation when = kLetsFinish)
      : MethodRule{{.method = path, .entry = who, .revocation = when}, &typeid(Request)} {}

  Method& needing(access::Needs (*of)(const Request&)) {
    needs = [of](const Message& request, std::string_view /*space*/, access::Needs& all) {
      all = of(static_cast<const Request&>(request));
    };
    return *this;
  }

  template <typename Response>
  Method& redacting(void (*cut)(const access::Rights&, Response&)) {
    redact = [cut](const access::Rights& may, Message& response) {
      cut(may, static_cast<Response&>(response));
    };
    return *this;
  }
};

template <Need::Kind kKind>
constexpr auto kTopic = [](const auto& request) {
  return access::Needs{{kKind, request.topic()}};
};
template <Need::Kind kKind>
constexpr auto kTopicIfNamed = [](const auto& request) {
  return request.topic().empty() ? access::Needs() : kTopic<kKind>(request);
};
template <Need::Kind kKind>
constexpr auto kName = [](const auto& request) {
  return access::Needs{{kKind, request.name()}};
};
constexpr auto kTopicAndGroup = [](const auto& request) {
  return access::Needs{{Need::kSubscribe, request.topic()}, {Need::kGroup, request.group()}};
};

template <typename Element>
void keepIf(google::protobuf::RepeatedPtrField<Element>& all, const auto& keeps) {
  all.erase(std::stable_partition(all.begin(), all.end(), keeps), all.end());
}

void cutSubscriptions(const access::Rights& may, v1::Group& group) {
  keepIf(*group.mutable_subscriptions(), [&](const auto& subscription) {
    return may({Need::kSubscribe, subscription.topic()});
  });
}

void cutGroup(const access::Rights& may, v1::GroupResponse& response) {
  if (response.has_group()) cutSubscriptions(may, *response.mutable_group());
}

void cutGroups(const access::Rights& may, v1::ListGroupsResponse& response) {
  keepIf(*response.mutable_groups(), [&](const auto& group) {
    return may({Need::kGroup, group.name()});
  });
  for (v1::Group& group : *response.mutable_groups()) cutSubscriptions(may, group);
}

void cutTopics(const access::Rights& may, v1::ListTopicsResponse& response) {
  keepIf(*response.mutable_topics(), [&](const auto& topic) {
    return may({Need::kKnow, topic.name()});
  });
}

void cutHeld(const access::Rights& may, v1::ListHeldResponse& response) {
  keepIf(*response.mutable_messages(), [&](const auto& held) {
    return may({Need::kPublish, held.topic()});
  });
}

void cutFound(const access::Rights& may, v1::QueryResponse& response) {
  if (may({Need::kSubscribe, may.granted.front().name})) return;
  keepIf(*response.mutable_messages(), [&](const auto& found) {
    return may({Need::kSubscribe, found.stored().origin().topic()});
  });
}

void cutTraces(const access::Rights& may, v1::TraceResponse& response) {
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
    if (trace.state() != v1::MessageTrace::STATE_STORED) {  // Not visible to consumers.
      trace.mutable_stored()->mutable_message()->clear_body();
      trace.mutable_stored()->mutable_message()->clear_compression();
      trace.mutable_stored()->mutable_message()->clear_properties();
    }
    if (trace.stored().has_origin()) {
      trace.mutable_stored()->mutable_origin()->clear_transaction_id();
    }
  }
}

access::Needs needsOfReport(const v1::ReportRequest& request) {
  std::set<std::pair<Need::Kind, std::string_view>> distinct;
  for (const v1::ClientEvent& event : request.events()) {
    const bool consumes = event.kind() == v1::ClientEvent::KIND_CONSUME;
    distinct.emplace(consumes ? Need::kSubscribe : Need::kPublish, event.topic());
    if (consumes) distinct.emplace(Need::kGroup, event.group());
  }
  access::Needs needs;
  for (const auto& [kind, name] : distinct) needs.push_back({kind, std::string(name)});
  return needs;
}

void cutNews(const access::Rights& may, v1::WatchRoutesResponse& response) {
  keepIf(*response.mutable_changed_topics(), [&](const std::string& topic) {
    return may({Need::kKnow, topic});
  });
}

std::vector<MethodRule> makeRules() {
  using enum MethodRule::Entry;
  using enum MethodRule::Revocation;
  return {

      Method<v1::GetRouteRequest>("/gantry.v1.RouteService/GetRoute")
          .needing(kTopicIfNamed<Need::kKnow>),
      Method<v1::WatchRoutesRequest>("/gantry.v1.RouteService/WatchRoutes", kAccount, kEnds)
          .redacting(cutNews),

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
            return request.has_join() ? kTopicAndGroup(request.join().membership())
                                      : access::Needs();
          }),
      Method<v1::ReceiveRequest>("/gantry.v1.ConsumerService/Receive", kAccount, kEnds)
          .needing([](const auto& request) { return kTopicAndGroup(request.membership()); }),
      Method<v1::SettleRequest>("/gantry.v1.ConsumerService/Settle").needing(kTopicAndGroup),
      Method<v1::HeartbeatRequest>("/gantry.v1.ConsumerService/Heartbeat")
          .needing([](const auto& request) {
            return access::Needs{{Need::kGroup, request.group()}};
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
      Method<v1::ListRequest>("/gantry.v1.AdminService/ListTopics").redacting(cutTopics),
      Method<v1::NameRequest>("/gantry.v1.AdminService/DescribeGroup")
          .needing(kName<Need::kGroup>)
          .redacting(cutGroup),
      Method<v1::ListRequest>("/gantry.v1.AdminService/ListGroups").redacting(cutGroups),
      Method<v1::ResetGroupRequest>("/gantry.v1.AdminService/ResetGroup").needing(kTopicAndGroup),
      Method<v1::DeleteSubscriptionRequest>("/gantry.v1.AdminService/DeleteSubscription", kAdmin),
      Method<v1::SkipMessageRequest>("/gantry.v1.AdminService/SkipMessage").needing(kTopicAndGroup),
      Method<v1::QueryRequest>("/gantry.v1.AdminService/Query")
          .needing(kTopic<Need::kInspect>)
          .redacting(cutFound),
      Method<v1::ResendRequest>("/gantry.v1.AdminService/Resend").needing([](const auto& request) {
        return access::Needs{{Need::kInspect, request.topic()}, {Need::kGroup, request.group()}};
      }),
      Method<v1::DismissRequest>("/gantry.v1.AdminService/Dismiss")
          .needing([](const auto& request) {
            return access::Needs{
                {Need::kGroup, request.group()},
                {Need::kInspect, std::string(wire::kDeadLetterPrefix) + request.group()}};
          }),
      Method<v1::ListHeldRequest>("/gantry.v1.AdminService/ListTimers")
          .needing(kTopicIfNamed<Need::kPublish>)
          .redacting(cutHeld),
      Method<v1::ListHeldRequest>("/gantry.v1.AdminService/ListTransactions")
          .needing(kTopicIfNamed<Need::kPublish>)
          .redacting(cutHeld),

      Method<v1::QueryRequest>("/gantry.v1.TraceService/Trace")
          .needing(kTopicIfNamed<Need::kSubscribe>)
          .redacting(cutTraces),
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

const std::vector<MethodRule>& gantryRules() {
  static const std::vector<MethodRule> kRules = makeRules();
  return kRules;
}

}  // namespace gantry::rpc
