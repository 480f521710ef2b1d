#include "server/protocol/rocketmq/pulling.h"

#include <fmt/core.h>

#include "server/broker/journal/journal.h"
#include "server/broker/offsets/read_position.h"
#include "server/protocol/rocketmq/exporter.h"
#include "server/protocol/rocketmq/groups.h"
#include "server/protocol/rocketmq/names.h"
#include "server/protocol/rocketmq/polling.h"
#include "wire/rules.h"

namespace gantry::rpc::rocketmq {
namespace {

/// Creates a topic that its route has promised. If it is still missing, the call itself says why.
Refusal resolveQueue(const Context& context, const mq::MessageQueue& queue, std::string& name) {
  if (Refusal refusal = resolveTopic(context.caller, queue.topic(), name)) return refusal;
  if (context.broker.topicSettings(name) == nullptr) {
    v1::GetRouteRequest create;
    create.set_topic(name);
    create.set_create(true);
    context.broker.getRoute(create, [](const v1::GetRouteResponse&) {});
  }
  const v1::TopicSettings* topic = context.broker.topicSettings(name);
  if (topic == nullptr || (queue.id() >= 0 && std::cmp_less(queue.id(), topic->queues()))) {
    return {};
  }
  return statusOf(mq::BAD_REQUEST,
                  fmt::format("topic {} has queues 0 to {}, and no queue {}",
                              wire::quoted(queue.topic().name()), topic->queues() - 1, queue.id()));
}

template <typename Request>
Refusal importPlace(const Context& context, const Request& request, std::string& group,
                    std::string& topic, v1::QueueOffset& place) {
  if (Refusal refusal = resolveGroup(context.caller, request.group(), group)) return refusal;
  if (request.offset() < 0) {
    return statusOf(mq::ILLEGAL_OFFSET,
                    fmt::format("the offset is {}, and must not be negative", request.offset()));
  }
  place.set_queue(request.message_queue().id());
  place.set_offset(request.offset());
  return resolveQueue(context, request.message_queue(), topic);
}

/// Rewinds a reader that has seen messages which a promoted slave never had.
void rewindPastEnd(broker::Broker& broker, const std::string& topicName, v1::QueueOffset& place) {
  const broker::Journal& journal = broker.journal();
  const broker::Topic* topic = journal.state().topic(topicName);
  // A slave may only be behind.
  if (topic == nullptr || journal.writing() != broker::Journal::Writing::kToLog) return;
  place.set_offset(
      broker::presentOffset(journal.state(), topic->queues[place.queue()], place.offset()));
}

struct PullFrames {
  std::function<void()> prepare() {
    if (upcoming < 0 || upcoming >= batch.messages_size() || plainBytes >= kAnswerBodyBytes) {
      return nullptr;
    }
    return exporter.prepare(*batch.mutable_messages(upcoming));
  }

  bool next(mq::PullMessageResponse& frame) {
    if (plainBytes >= kAnswerBodyBytes && upcoming < batch.messages_size()) {
      nextOffset = batch.messages(upcoming).offset();
      upcoming = batch.messages_size();
    }
    const int index = upcoming++;
    if (index < 0) {
      *frame.mutable_status() = batch.messages().empty() ? noMessageStatus() : okStatus();
    } else if (index < batch.messages_size()) {
      const Result<std::size_t> exported =
          exporter.take(*batch.mutable_messages(index), *frame.mutable_message());
      plainBytes += exported ? *exported : frame.message().body().size();
      frame.mutable_message()->mutable_system_properties()->set_delivery_attempt(1);
    } else {
      frame.set_next_offset(nextOffset);
    }
    return index < batch.messages_size();
  }

  Exporter exporter;
  v1::StoredBatch batch;
  std::uint64_t nextOffset = 0;
  int upcoming = -1;
  std::size_t plainBytes = 0;  ///< Of the bodies so far, expanded.
};

template <typename Response>
void answerOffset(const Context& context, const v1::GetOffsetsRequest& request, int queue,
                  Reply<Response> reply) {
  context.broker.getOffsets(request, [ofGroup = !request.group().empty(), queue,
                                      reply =
                                          std::move(reply)](const v1::GetOffsetsResponse& found) {
    if (found.has_error()) return refuse(reply, statusOf(found.error()));
    if (ofGroup && !found.from_group()) {
      return refuse(reply, statusOf(mq::OFFSET_NOT_FOUND, "the group has not consumed the topic"));
    }
    auto response = responseOf<Response>(okStatus());
    response.set_offset(found.offsets(queue));
    reply(std::move(response));
  });
}

}  // namespace

void pullMessage(const Context& context, const mq::PullMessageRequest& request, CallerGone gone,
                 Reply<Frames<mq::PullMessageResponse>> reply) {
  v1::ReadRequest read;
  std::string group;
  Refusal refusal = importPoll(context.caller, request, *read.mutable_filter(), read);
  if (!refusal) {
    refusal = importPlace(context, request, group, *read.mutable_topic(), *read.add_from());
  }
  if (refusal) return refuse(reply, *refusal);
  rewindPastEnd(context.broker, read.topic(), *read.mutable_from(0));
  PullFrames frames{Exporter({context.caller, request.message_queue().topic(), context.broker})};
  context.broker.read(
      read, std::move(gone),
      [frames = std::move(frames),
       reply = std::move(reply)](const v1::ReadResponse& found) mutable {
        if (found.has_error()) return refuse(reply, statusOf(found.error()));
        // The broker checked these bytes before it stored them.
        static_cast<void>(frames.batch.ParseFromString(found.batch()));
        frames.nextOffset = found.next(0).offset();
        reply(framesOf<mq::PullMessageResponse>(std::move(frames), found.batch().size()));
      });
}

void updateOffset(const Context& context, const mq::UpdateOffsetRequest& request,
                  Reply<mq::UpdateOffsetResponse> reply) {
  v1::ResetGroupRequest reset;
  if (const Refusal refusal = importPlace(context, request, *reset.mutable_group(),
                                          *reset.mutable_topic(), *reset.add_offsets())) {
    return refuse(reply, *refusal);
  }
  useGroup(context.broker, reset.group(), {&reset.topic(), 1});
  reset.set_create(true);
  reset.mutable_position()->set_first(true);  // Progress in one queue skips nothing in the others.
  context.broker.resetGroup(reset, [reply = std::move(reply)](const v1::ResetGroupResponse& done) {
    reply(responseOf<mq::UpdateOffsetResponse>(statusOf(done.error())));
  });
}

void getOffset(const Context& context, const mq::GetOffsetRequest& request,
               Reply<mq::GetOffsetResponse> reply) {
  v1::GetOffsetsRequest get;
  Refusal refusal = resolveGroup(context.caller, request.group(), *get.mutable_group());
  if (!refusal) refusal = resolveQueue(context, request.message_queue(), *get.mutable_topic());
  if (refusal) return refuse(reply, *refusal);
  answerOffset(context, get, request.message_queue().id(), std::move(reply));
}

void queryOffset(const Context& context, const mq::QueryOffsetRequest& request,
                 Reply<mq::QueryOffsetResponse> reply) {
  v1::GetOffsetsRequest get;
  const mq::QueryOffsetPolicy policy = request.query_offset_policy();
  if (policy == mq::BEGINNING) {
    get.mutable_position()->set_first(true);
  } else if (policy == mq::TIMESTAMP && request.has_timestamp()) {
    get.mutable_position()->set_time_ms(millisecondsOf(request.timestamp()));
  } else if (policy != mq::END) {
    return refuse(reply, statusOf(mq::BAD_REQUEST,
                                  "the policy must be BEGINNING, END, or TIMESTAMP with a time"));
  }
  if (const Refusal refusal =
          resolveQueue(context, request.message_queue(), *get.mutable_topic())) {
    return refuse(reply, *refusal);
  }
  answerOffset(context, get, request.message_queue().id(), std::move(reply));
}

}  // namespace gantry::rpc::rocketmq
