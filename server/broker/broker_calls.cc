#include "server/broker/admin/held_report.h"
#include "server/broker/admin/lists.h"
#include "server/broker/admin/query.h"
#include "server/broker/admin/reports.h"
#include "server/broker/admin/resend.h"
#include "server/broker/admin/reset.h"
#include "server/broker/admin/skip.h"
#include "server/broker/broker_parts.h"
#include "server/broker/known_brokers.h"
#include "server/broker/lease/stream_member.h"
#include "server/broker/produce/check_stream.h"
#include "server/broker/trace/client_events.h"
#include "server/broker/trace/trace.h"

namespace gantry::broker {
namespace {

Result<v1::TopicResponse> topicResponse(const BrokerContext& context,
                                        const Result<const Topic*>& topic) {
  if (!topic) return topic.error();
  v1::TopicResponse response;
  *response.mutable_topic() = reportTopic(context, **topic, Detail::kFull);
  return response;
}

template <typename Request, typename Response>
std::unique_ptr<StreamHandler<Request>> refuseStream(StreamWriter<Response>& peer,
                                                     const Error& why) {
  peer.write(wire::refusal<Response>(why));
  peer.close();
  return std::make_unique<EndedStream<Request>>();
}

}  // namespace

bool Broker::serves(Need need) const {
  switch (base_->mode) {
    case ServingMode::kReplica:
      return need == Need::kReading && !base_->reopening && !base_->journal->blank();
    case ServingMode::kMasterless: return need == Need::kReading || need == Need::kDelivering;
    case ServingMode::kMaster: return true;
    case ServingMode::kMasterNoSends: return need != Need::kStoringMessages;
    case ServingMode::kDrainingMaster: return need == Need::kReading;
  }
  return false;
}

Error Broker::refusal() const { return {ErrorCode::kUnavailable, base_->why}; }

template <typename Response>
bool Broker::refuses(Need need, Reply<Response>& reply) {
  if (serves(need)) return false;
  base_->context->answer<Response>(std::move(reply), refusal());
  return true;
}

void Broker::getRoute(const v1::GetRouteRequest& request, Reply<v1::GetRouteResponse> reply) {
  if (refuses(Need::kReading, reply)) return;
  v1::GetRouteResponse response;
  v1::Route& route = *response.add_routes();
  route.set_broker(options().brokerName);
  route.set_max_body_bytes(options().maxBodyBytes);
  if (!request.topic().empty()) {
    // Only a master can create a topic, or know that there is none.
    if (topicSettings(request.topic()) == nullptr && refuses(Need::kWriting, reply)) return;
    const Result<const Topic*> topic =
        request.create()
            ? parts_->catalog.useTopic(request.topic(), request.create_with_priorities())
            : parts_->catalog.findTopic(request.topic());
    if (!topic) {
      base_->context->answer<v1::GetRouteResponse>(std::move(reply), topic.error());
      return;
    }
    const record::Topic& def = (*topic)->def;
    route.set_queues(def.settings().queues());
    route.set_initial_queues(def.initial_queues());
    route.set_priority_levels(def.settings().priority_levels());
    route.set_ordered(def.settings().ordered());
  }
  base_->context->answer<v1::GetRouteResponse>(std::move(reply), std::move(response));
}

void Broker::send(const v1::SendRequest& request, Reply<v1::SendResponse> reply,
                  const Actor& actor) {
  GzipSizes gzipSizes;
  while (!trySend(request, reply, actor, gzipSizes)) {
    gzipSizes.measure(request, options().maxBodyBytes);
  }
}

bool Broker::trySend(const v1::SendRequest& request, Reply<v1::SendResponse>& reply,
                     const Actor& actor, GzipSizes& gzipSizes) {
  if (refuses(Need::kStoringMessages, reply)) {
    base_->meters.addRefusal(SendRefusal::kRole);
  } else if (base_->sendRefusal) {
    base_->context->answer<v1::SendResponse>(std::move(reply), *base_->sendRefusal);
  } else {
    return parts_->writers->publisher.send(request, reply, actor, gzipSizes);
  }
  return true;
}

void Broker::recall(const v1::RecallRequest& request, Reply<v1::RecallResponse> reply,
                    const Actor& actor) {
  if (refuses(Need::kStoringMessages, reply)) return;
  base_->context->answer(std::move(reply), parts_->writers->timers.recall(request, actor));
}

void Broker::endTransaction(const v1::EndTransactionRequest& request, Reply<v1::Done> reply,
                            const Actor& actor) {
  if (refuses(Need::kStoringMessages, reply)) return;
  parts_->writers->transactions.end(request, std::move(reply), actor);
}

void Broker::endTransactions(const v1::EndTransactionsRequest& request,
                             Reply<v1::EndTransactionsResponse> reply, const Actor& actor) {
  if (refuses(Need::kStoringMessages, reply)) return;
  parts_->writers->transactions.end(request, std::move(reply), actor);
}

std::unique_ptr<StreamHandler<v1::ChecksRequest>> Broker::checks(
    std::shared_ptr<StreamWriter<v1::ChecksResponse>> peer, const Actor& actor) {
  if (!serves(Need::kWriting)) return refuseStream<v1::ChecksRequest>(*peer, refusal());
  return std::make_unique<CheckStream>(*base_->context, parts_->writers->transactions,
                                       std::move(peer), actor);
}

Enlistment Broker::enlist(Checker checker) {
  if (!parts_->writers) return nullptr;
  Result<Enlistment> enlisted = parts_->writers->transactions.enlist(std::move(checker));
  return enlisted ? std::move(*enlisted) : nullptr;
}

std::unique_ptr<StreamHandler<v1::SubscribeRequest>> Broker::subscribe(
    std::shared_ptr<StreamWriter<v1::SubscribeResponse>> peer) {
  if (!serves(Need::kDelivering)) return refuseStream<v1::SubscribeRequest>(*peer, refusal());
  return std::make_unique<StreamMember>(*base_->context, consumers(), std::move(peer));
}

void Broker::receive(const v1::ReceiveRequest& request, CallerGone gone,
                     Reply<v1::ReceiveResponse> reply) {
  if (refuses(Need::kDelivering, reply)) return;
  consumers().receive(request, std::move(gone), std::move(reply));
}

void Broker::settle(const v1::SettleRequest& request, Reply<v1::SettleResponse> reply) {
  if (refuses(Need::kDelivering, reply)) return;
  consumers().settle(request, std::move(reply));
}

void Broker::heartbeat(const v1::HeartbeatRequest& request, Reply<v1::Done> reply) {
  if (refuses(Need::kDelivering, reply)) return;
  consumers().heartbeat(request);
  base_->context->answer(std::move(reply), Status());
}

void Broker::read(const v1::ReadRequest& request, CallerGone gone, Reply<v1::ReadResponse> reply) {
  if (refuses(Need::kReading, reply)) return;
  parts_->reader.read(request, std::move(gone), std::move(reply));
}

void Broker::getOffsets(const v1::GetOffsetsRequest& request, Reply<v1::GetOffsetsResponse> reply) {
  if (refuses(Need::kReading, reply)) return;
  parts_->reader.getOffsets(request, std::move(reply));
}

void Broker::putTopic(const v1::PutTopicRequest& request, Reply<v1::TopicResponse> reply) {
  if (refuses(Need::kWriting, reply)) return;
  base_->context->answer(std::move(reply),
                         topicResponse(*base_->context, parts_->catalog.putTopic(request)));
}

void Broker::describeTopic(const v1::NameRequest& request, Reply<v1::TopicResponse> reply) {
  if (refuses(Need::kReading, reply)) return;
  base_->context->answer(std::move(reply),
                         topicResponse(*base_->context, parts_->catalog.findTopic(request.name())));
}

void Broker::listTopics(const v1::ListRequest& request, Reply<v1::ListTopicsResponse> reply) {
  parts_->reports.add(std::move(reply), [this, request](auto answer) {
    if (refuses(Need::kReading, answer)) return;
    broker::listTopics(*base_->context, request,
                       [known = knownBrokers(), answer](v1::ListTopicsResponse page) {
                         if (!known.names().empty()) *page.mutable_known_brokers() = known;
                         answer(std::move(page));
                       });
  });
}

v1::BrokerNames Broker::knownBrokers() const { return broker::knownBrokers(base_->context->state); }

bool Broker::rememberBrokers(const v1::BrokerNames& met) {
  return serves(Need::kWriting) && broker::rememberBrokers(*base_->context, met);
}

void Broker::forgetBroker(const v1::NameRequest& request, Reply<v1::Done> reply) {
  if (refuses(Need::kWriting, reply)) return;
  const Status forgotten = broker::forgetBroker(*base_->context, request.name());
  base_->context->answer(std::move(reply),
                         forgotten ? Result<v1::Done>(v1::Done()) : forgotten.error());
}

void Broker::deleteTopic(const v1::NameRequest& request, Reply<v1::Done> reply) {
  if (refuses(Need::kWriting, reply)) return;
  Result<const Topic*> topic = parts_->catalog.findTopic(request.name());
  if (topic && request.name().starts_with(wire::kRetryPrefix)) {
    topic = invalidArgument("a group's retries are deleted with the group");
  }
  if (topic) {
    parts_->reader.wake((*topic)->def.id());
    consumers().deleteTopic(**topic);
  }
  base_->context->answer(std::move(reply), topic.status());
}

void Broker::putGroup(const v1::PutGroupRequest& request, Reply<v1::GroupResponse> reply) {
  if (refuses(Need::kWriting, reply)) return;
  broker::describeGroup(*base_->context, consumers(), consumers().putGroup(request),
                        std::move(reply));
}

void Broker::describeGroup(const v1::NameRequest& request, Reply<v1::GroupResponse> reply) {
  parts_->reports.add(std::move(reply), [this, request](auto answer) {
    if (refuses(Need::kWriting, answer)) return;
    broker::describeGroup(*base_->context, consumers(), parts_->catalog.findGroup(request.name()),
                          std::move(answer));
  });
}

void Broker::listGroups(const v1::ListRequest& request, Reply<v1::ListGroupsResponse> reply) {
  parts_->reports.add(std::move(reply), [this, request](auto answer) {
    if (refuses(Need::kWriting, answer)) return;
    broker::listGroups(*base_->context, consumers(), request, std::move(answer));
  });
}

void Broker::deleteGroup(const v1::NameRequest& request, Reply<v1::Done> reply) {
  if (refuses(Need::kWriting, reply)) return;
  const Result<const Group*> group = parts_->catalog.findGroup(request.name());
  base_->context->answer(std::move(reply),
                         group ? consumers().deleteGroup(**group) : group.status());
}

void Broker::resetGroup(const v1::ResetGroupRequest& request, Reply<v1::ResetGroupResponse> reply) {
  if (refuses(Need::kWriting, reply)) return;
  broker::resetGroup(*base_->context, parts_->catalog, consumers(), request, std::move(reply));
}

void Broker::deleteSubscription(const v1::DeleteSubscriptionRequest& request,
                                Reply<v1::Done> reply) {
  if (refuses(Need::kWriting, reply)) return;
  base_->context->answer(std::move(reply), consumers().deleteSubscription(request));
}

void Broker::skipMessage(const v1::SkipMessageRequest& request,
                         Reply<v1::SkipMessageResponse> reply) {
  parts_->searches.add(std::move(reply), [this, request](auto answer) {
    if (refuses(Need::kWriting, answer)) return;
    broker::skipMessage(*base_->context, parts_->catalog, consumers(), request, std::move(answer));
  });
}

void Broker::query(const v1::QueryRequest& request, Reply<v1::QueryResponse> reply) {
  parts_->searches.add(std::move(reply), [this, request](auto answer) {
    if (refuses(Need::kReading, answer)) return;
    broker::query(*base_->context, parts_->catalog, request, std::move(answer));
  });
}

void Broker::trace(const v1::QueryRequest& request, Reply<v1::TraceResponse> reply) {
  parts_->searches.add(std::move(reply), [this, request](auto answer) {
    if (refuses(Need::kReading, answer)) return;
    broker::trace(*base_->context, parts_->catalog, parts_->consumers.get(), request,
                  std::move(answer));
  });
}

void Broker::report(const v1::ReportRequest& request, Reply<v1::Done> reply, const Actor& actor) {
  if (refuses(Need::kStoringMessages, reply)) return;
  storeEvents(*base_->context, parts_->catalog, parts_->writers->publisher, request,
              std::move(reply), actor);
}

void Broker::resend(const v1::ResendRequest& request, Reply<v1::HandledResponse> reply) {
  parts_->searches.add(std::move(reply), [this, request](auto answer) {
    if (refuses(Need::kWriting, answer)) return;
    broker::resend(*base_->context, parts_->catalog, request, std::move(answer));
  });
}

void Broker::dismiss(const v1::DismissRequest& request, Reply<v1::HandledResponse> reply) {
  if (refuses(Need::kWriting, reply)) return;
  base_->context->answer(std::move(reply),
                         broker::dismiss(*base_->context, parts_->catalog, request));
}

void Broker::listTimers(const v1::ListHeldRequest& request, Reply<v1::ListHeldResponse> reply) {
  parts_->searches.add(std::move(reply), [this, request](auto answer) {
    if (refuses(Need::kReading, answer)) return;
    reportTimers(*base_->context, parts_->catalog, request, std::move(answer));
  });
}

void Broker::listTransactions(const v1::ListHeldRequest& request,
                              Reply<v1::ListHeldResponse> reply) {
  parts_->searches.add(std::move(reply), [this, request](auto answer) {
    if (refuses(Need::kReading, answer)) return;
    reportTransactions(*base_->context, parts_->catalog, request, std::move(answer));
  });
}

}  // namespace gantry::broker
