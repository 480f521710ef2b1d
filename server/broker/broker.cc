#include "server/broker/broker.h"

#include <algorithm>
#include <utility>

#include "server/broker/admin/held_report.h"
#include "server/broker/admin/lists.h"
#include "server/broker/admin/metrics_snapshot.h"
#include "server/broker/admin/query.h"
#include "server/broker/admin/reports.h"
#include "server/broker/admin/resend.h"
#include "server/broker/admin/reset.h"
#include "server/broker/admin/skip.h"
#include "server/broker/known_brokers.h"
#include "server/broker/lease/stream_member.h"
#include "server/broker/lifecycle.h"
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

Result<std::unique_ptr<Broker>> Broker::open(Options options, Environment environment) {
  return recover(std::make_unique<Lifecycle>(std::move(options), environment));
}

Result<std::unique_ptr<Broker>> Broker::openReplica(Options options, Environment environment) {
  auto lifecycle = std::make_unique<Lifecycle>(std::move(options), environment);
  lifecycle->mayBeBlank = true;
  return recover(std::move(lifecycle));
}

Result<std::unique_ptr<Broker>> Broker::recover(std::unique_ptr<Lifecycle> lifecycle) {
  if (Status opened = lifecycle->openStorage(std::nullopt); !opened) return opened.error();
  const record::ClockReading& logged = lifecycle->engine->storage.state.logTime().reading();
  lifecycle->clock.resume({.bootId = logged.boot_id(), .leadMs = logged.lead_ms()});
  return std::unique_ptr<Broker>(new Broker(std::move(lifecycle)));
}

Broker::Broker(std::unique_ptr<Lifecycle> lifecycle) : lifecycle_(std::move(lifecycle)) {
  lifecycle_->build();
}

Broker::~Broker() = default;

Journal& Broker::journal() { return context().journal; }
const BrokerContext& Broker::context() const { return *lifecycle_->context; }
BrokerParts& Broker::parts() const { return *lifecycle_->parts; }
Consumers& Broker::consumers() { return lifecycle_->consumers(); }

std::int64_t Broker::poll() { return lifecycle_->poll(); }
const Status& Broker::health() const { return context().journal.health(); }
const Options& Broker::options() const { return lifecycle_->options; }
std::int64_t Broker::nowMs() const { return context().clock.nowMs(); }
std::int64_t Broker::lastRecordTimeMs() const { return context().state.timeMs(); }
AlarmQueue& Broker::alarms() { return lifecycle_->alarms; }
std::int64_t Broker::steadyMs() const { return context().clock.steadyMs(); }

const v1::TopicSettings* Broker::topicSettings(std::string_view topic) const {
  const Topic* found = context().state.topic(topic);
  return found == nullptr ? nullptr : &found->def.settings();
}

const v1::GroupSettings* Broker::groupSettings(std::string_view group) const {
  const Group* found = context().state.group(group);
  return found == nullptr ? nullptr : &context().state.owner(*found).def.settings();
}

bool Broker::hasConsumed(std::string_view group, std::string_view topic) const {
  return findSubscription(context().state.group(group), context().state.topic(topic)) != nullptr;
}

bool Broker::consumesInOrder(std::string_view group, std::string_view topic) const {
  const State& state = context().state;
  return consumedInOrder(state.group(group), state.topic(topic));
}

bool Broker::hasExpiredMessages(std::string_view topic) const {
  const Topic* found = context().state.topic(topic);
  return found != nullptr && std::ranges::any_of(found->queues, [](const QueueIndex& queue) {
           return queue.first() > 0;
         });
}

std::uint64_t Broker::topicsVersion() const {
  return (lifecycle_->interruptions << 40) + context().state.topicsVersion();
}

void Broker::forEachTopic(const std::function<void(const std::string&, const v1::TopicSettings&,
                                                   std::uint32_t)>& visit) const {
  for (const auto& [id, topic] : context().state.topics()) {
    visit(topic.def.name(), topic.def.settings(), topic.def.initial_queues());
  }
}

bool Broker::advance(MetricsSnapshot& snapshot) {
  return snapshot.advance(context(), parts().writers ? parts().consumers.get() : nullptr);
}

bool Broker::readyForSends() const {
  return !parts().writers || (parts().awaitingRoom.empty() && !context().journal.congested());
}

void Broker::whenReadyForSends(std::function<void()> then) {
  if (readyForSends()) return then();
  parts().awaitingRoom.push_back(std::move(then));
}

void Broker::afterAnswers(std::function<void()> then) {
  context().journal.afterCommit(std::move(then));
}

Status Broker::close() { return lifecycle_->engine->close(/*save=*/true); }

bool Broker::serves(Need need) const {
  switch (lifecycle_->mode) {
    case ServingMode::kReplica:
      return need == Need::kReading && !lifecycle_->reopening && !lifecycle_->engine->storage.blank;
    case ServingMode::kMasterless: return need == Need::kReading || need == Need::kDelivering;
    case ServingMode::kMaster: return true;
    case ServingMode::kMasterNoSends: return need != Need::kStoringMessages;
    case ServingMode::kDrainingMaster: return need == Need::kReading;
  }
  return false;
}

template <typename Response>
bool Broker::refuses(Need need, Reply<Response>& reply) {
  if (serves(need)) return false;
  context().answer(std::move(reply), lifecycle_->refusal());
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
            ? parts().catalog.useTopic(request.topic(), request.create_with_priorities())
            : parts().catalog.findTopic(request.topic());
    if (!topic) return context().answer(std::move(reply), topic.error());
    const record::Topic& def = (*topic)->def;
    route.set_queues(def.settings().queues());
    route.set_initial_queues(def.initial_queues());
    route.set_priority_levels(def.settings().priority_levels());
    route.set_ordered(def.settings().ordered());
  }
  context().answer(std::move(reply), std::move(response));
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
    lifecycle_->meters.addRefusal(SendRefusal::kRole);
  } else if (testing_.sendRefusal) {
    context().answer(std::move(reply), *testing_.sendRefusal);
  } else {
    return parts().writers->publisher.send(request, reply, actor, gzipSizes);
  }
  return true;
}

void Broker::recall(const v1::RecallRequest& request, Reply<v1::RecallResponse> reply,
                    const Actor& actor) {
  if (refuses(Need::kStoringMessages, reply)) return;
  parts().writers->timers.recall(request, std::move(reply), actor);
}

void Broker::endTransaction(const v1::EndTransactionRequest& request, Reply<v1::Done> reply,
                            const Actor& actor) {
  if (refuses(Need::kStoringMessages, reply)) return;
  parts().writers->transactions.end(request, std::move(reply), actor);
}

void Broker::endTransactions(const v1::EndTransactionsRequest& request,
                             Reply<v1::EndTransactionsResponse> reply, const Actor& actor) {
  if (refuses(Need::kStoringMessages, reply)) return;
  parts().writers->transactions.end(request, std::move(reply), actor);
}

std::unique_ptr<StreamHandler<v1::ChecksRequest>> Broker::checks(
    std::shared_ptr<StreamWriter<v1::ChecksResponse>> peer, const Actor& actor) {
  if (!serves(Need::kWriting)) return refuseStream<v1::ChecksRequest>(*peer, lifecycle_->refusal());
  return std::make_unique<CheckStream>(context(), parts().writers->transactions, std::move(peer),
                                       actor);
}

Enlistment Broker::enlist(Checker checker) {
  if (!parts().writers) return nullptr;
  Result<Enlistment> enlisted = parts().writers->transactions.enlist(std::move(checker));
  return enlisted ? std::move(*enlisted) : nullptr;
}

std::unique_ptr<StreamHandler<v1::SubscribeRequest>> Broker::subscribe(
    std::shared_ptr<StreamWriter<v1::SubscribeResponse>> peer) {
  if (!serves(Need::kDelivering))
    return refuseStream<v1::SubscribeRequest>(*peer, lifecycle_->refusal());
  return std::make_unique<StreamMember>(context(), consumers(), std::move(peer));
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
  context().answer(std::move(reply), Status());
}

void Broker::read(const v1::ReadRequest& request, CallerGone gone, Reply<v1::ReadResponse> reply) {
  if (refuses(Need::kReading, reply)) return;
  parts().reader.read(request, std::move(gone), std::move(reply));
}

void Broker::getOffsets(const v1::GetOffsetsRequest& request, Reply<v1::GetOffsetsResponse> reply) {
  if (refuses(Need::kReading, reply)) return;
  parts().reader.getOffsets(request, std::move(reply));
}

void Broker::putTopic(const v1::PutTopicRequest& request, Reply<v1::TopicResponse> reply) {
  if (refuses(Need::kWriting, reply)) return;
  context().answer(std::move(reply), topicResponse(context(), parts().catalog.putTopic(request)));
}

void Broker::describeTopic(const v1::NameRequest& request, Reply<v1::TopicResponse> reply) {
  if (refuses(Need::kReading, reply)) return;
  context().answer(std::move(reply),
                   topicResponse(context(), parts().catalog.findTopic(request.name())));
}

void Broker::listTopics(const v1::ListRequest& request, Reply<v1::ListTopicsResponse> reply) {
  parts().reports.add(std::move(reply), [this, request](auto answer) {
    if (refuses(Need::kReading, answer)) return;
    broker::listTopics(context(), request,
                       [known = knownBrokers(), answer](v1::ListTopicsResponse page) {
                         if (!known.names().empty()) *page.mutable_known_brokers() = known;
                         answer(std::move(page));
                       });
  });
}

v1::BrokerNames Broker::knownBrokers() const { return broker::knownBrokers(context().state); }

bool Broker::rememberBrokers(const v1::BrokerNames& met) {
  return serves(Need::kWriting) && broker::rememberBrokers(context(), met);
}

void Broker::forgetBroker(const v1::NameRequest& request, Reply<v1::Done> reply) {
  if (refuses(Need::kWriting, reply)) return;
  context().answer(std::move(reply), broker::forgetBroker(context(), request.name()));
}

void Broker::deleteTopic(const v1::NameRequest& request, Reply<v1::Done> reply) {
  if (refuses(Need::kWriting, reply)) return;
  Result<const Topic*> topic = parts().catalog.findTopic(request.name());
  if (topic && request.name().starts_with(wire::kRetryPrefix)) {
    topic = invalidArgument("a group's retries are deleted with the group");
  }
  if (topic) {
    parts().reader.wake((*topic)->def.id());
    consumers().deleteTopic(**topic);
  }
  context().answer(std::move(reply), topic.status());
}

void Broker::putGroup(const v1::PutGroupRequest& request, Reply<v1::GroupResponse> reply) {
  if (refuses(Need::kWriting, reply)) return;
  broker::describeGroup(context(), consumers(), consumers().putGroup(request), std::move(reply));
}

void Broker::describeGroup(const v1::NameRequest& request, Reply<v1::GroupResponse> reply) {
  parts().reports.add(std::move(reply), [this, request](auto answer) {
    if (refuses(Need::kWriting, answer)) return;
    broker::describeGroup(context(), consumers(), parts().catalog.findGroup(request.name()),
                          std::move(answer));
  });
}

void Broker::listGroups(const v1::ListRequest& request, Reply<v1::ListGroupsResponse> reply) {
  parts().reports.add(std::move(reply), [this, request](auto answer) {
    if (refuses(Need::kWriting, answer)) return;
    broker::listGroups(context(), consumers(), request, std::move(answer));
  });
}

void Broker::deleteGroup(const v1::NameRequest& request, Reply<v1::Done> reply) {
  if (refuses(Need::kWriting, reply)) return;
  const Result<const Group*> group = parts().catalog.findGroup(request.name());
  context().answer(std::move(reply), group ? consumers().deleteGroup(**group) : group.status());
}

void Broker::resetGroup(const v1::ResetGroupRequest& request, Reply<v1::ResetGroupResponse> reply) {
  if (refuses(Need::kWriting, reply)) return;
  broker::resetGroup(context(), parts().catalog, consumers(), request, std::move(reply));
}

void Broker::deleteSubscription(const v1::DeleteSubscriptionRequest& request,
                                Reply<v1::Done> reply) {
  if (refuses(Need::kWriting, reply)) return;
  context().answer(std::move(reply), consumers().deleteSubscription(request));
}

void Broker::skipMessage(const v1::SkipMessageRequest& request,
                         Reply<v1::SkipMessageResponse> reply) {
  parts().searches.add(std::move(reply), [this, request](auto answer) {
    if (refuses(Need::kWriting, answer)) return;
    broker::skipMessage(context(), parts().catalog, consumers(), request, std::move(answer));
  });
}

void Broker::query(const v1::QueryRequest& request, Reply<v1::QueryResponse> reply) {
  parts().searches.add(std::move(reply), [this, request](auto answer) {
    if (refuses(Need::kReading, answer)) return;
    broker::query(context(), parts().catalog, request, std::move(answer));
  });
}

void Broker::trace(const v1::QueryRequest& request, Reply<v1::TraceResponse> reply) {
  parts().searches.add(std::move(reply), [this, request](auto answer) {
    if (refuses(Need::kReading, answer)) return;
    broker::trace(context(), parts().catalog, parts().consumers.get(), request, std::move(answer));
  });
}

void Broker::report(const v1::ReportRequest& request, Reply<v1::Done> reply, const Actor& actor) {
  if (refuses(Need::kStoringMessages, reply)) return;
  storeEvents(context(), parts().catalog, parts().writers->publisher, request, std::move(reply),
              actor);
}

void Broker::resend(const v1::ResendRequest& request, Reply<v1::HandledResponse> reply) {
  parts().searches.add(std::move(reply), [this, request](auto answer) {
    if (refuses(Need::kWriting, answer)) return;
    broker::resend(context(), parts().catalog, request, std::move(answer));
  });
}

void Broker::dismiss(const v1::DismissRequest& request, Reply<v1::HandledResponse> reply) {
  if (refuses(Need::kWriting, reply)) return;
  context().answer(std::move(reply), broker::dismiss(context(), parts().catalog, request));
}

void Broker::listTimers(const v1::ListHeldRequest& request, Reply<v1::ListHeldResponse> reply) {
  parts().searches.add(std::move(reply), [this, request](auto answer) {
    if (refuses(Need::kReading, answer)) return;
    listHeld(context(), parts().catalog, HeldList::kTimers, request, std::move(answer));
  });
}

void Broker::listTransactions(const v1::ListHeldRequest& request,
                              Reply<v1::ListHeldResponse> reply) {
  parts().searches.add(std::move(reply), [this, request](auto answer) {
    if (refuses(Need::kReading, answer)) return;
    listHeld(context(), parts().catalog, HeldList::kTransactions, request, std::move(answer));
  });
}

}  // namespace gantry::broker
