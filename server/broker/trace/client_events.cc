#include "server/broker/trace/client_events.h"

#include <algorithm>

#include "wire/rules.h"

namespace gantry::broker {
namespace {

constexpr std::string_view kEventsTag = "gantry.v1.ReportRequest";
constexpr int kMaxReportedEvents = 1024;
constexpr std::size_t kMaxEventBytes = 32 << 10;
/// A trace reads a whole message for each event, and the ids must fit the limit on keys.
constexpr int kEventsPerMessage = 64;
constexpr std::size_t kEventBytesPerMessage = 32 << 10;

Status checkEvent(const v1::ClientEvent& event) {
  if (event.kind() == v1::ClientEvent::KIND_UNSPECIFIED ||
      !v1::ClientEvent::Kind_IsValid(event.kind())) {
    return invalidArgument("its kind is not a known one");
  }
  if (Status valid = wire::checkTopicName(event.topic()); !valid) return valid;
  const struct {
    std::string_view name;
    std::size_t bytes;
    std::size_t limit;
  } parts[] = {{"its message id", event.message_id().size(), 128},
               {"its group", event.group().size(), 512},
               {"its client", event.client().size(), 255},
               {"its result", event.result().size(), 32},
               {"its error", event.error().size(), 1024},
               {"it", event.ByteSizeLong(), kMaxEventBytes}};
  for (const auto& [name, bytes, limit] : parts) {
    if (bytes > limit) {
      return invalidArgument(
          fmt::format("{} has {} bytes, and the limit is {}", name, bytes, limit));
    }
  }
  return {};
}

Status checkReport(const BrokerContext& context, const v1::ReportRequest& request) {
  if (!context.options.traceTopic) {
    return Error(ErrorCode::kUnsupported,
                 "this broker stores no clients' events. Start it with traceTopicEnable=true");
  }
  if (request.events_size() > kMaxReportedEvents) {
    return invalidArgument(fmt::format("a report has at most {} events, not {}", kMaxReportedEvents,
                                       request.events_size()));
  }
  for (int i = 0; i < request.events_size(); ++i) {
    if (const Status valid = checkEvent(request.events(i)); !valid) {
      return invalidArgument(
          fmt::format("event {} is refused: {}. Nothing was stored", i, valid.error().message()));
    }
  }
  return {};
}

/// autoCreateTopicEnable does not matter: traceTopicEnable has asked for this topic.
Status useTraceTopic(const BrokerContext& context, Catalog& catalog) {
  if (context.state.topic(wire::kTraceTopic) != nullptr) return {};
  if (Status room = context.journal.checkRoom(Claim::kSend, 0); !room) return room;
  v1::PutTopicRequest topic;
  topic.set_name(std::string(wire::kTraceTopic));
  topic.mutable_settings()->set_queues(1);
  return catalog.putTopic(topic).status();
}

v1::SendRequest packEvents(const v1::ReportRequest& request, const std::string& account,
                           std::size_t maxBodyBytes) {
  v1::SendRequest send;
  send.set_topic(std::string(wire::kTraceTopic));
  v1::ReportRequest one;
  v1::ClientEvent& stamped = *one.add_events();
  v1::Message* message = nullptr;
  int packed = 0;
  for (const v1::ClientEvent& event : request.events()) {
    stamped = event;
    stamped.DiscardUnknownFields();
    stamped.set_account(account);
    if (message == nullptr || packed == kEventsPerMessage ||
        message->body().size() + one.ByteSizeLong() > maxBodyBytes) {
      message = send.add_messages();
      message->set_tag(std::string(kEventsTag));
      packed = 0;
    }
    one.AppendToString(message->mutable_body());
    ++packed;
    const std::string& id = event.message_id();
    if (!id.empty() && std::ranges::count(message->keys(), id) == 0) message->add_keys(id);
  }
  return send;
}

}  // namespace

void storeEvents(const BrokerContext& context, Catalog& catalog, Publisher& publisher,
                 const v1::ReportRequest& request, Reply<v1::Done> reply, const Actor& actor) {
  Status ready = checkReport(context, request);
  if (ready && !request.events().empty()) ready = useTraceTopic(context, catalog);
  if (!ready || request.events().empty()) return context.answer(std::move(reply), ready);
  v1::SendRequest send = packEvents(request, actor.account,
                                    std::min(kEventBytesPerMessage, context.options.maxBodyBytes));
  for (v1::Message& message : *send.mutable_messages()) {
    message.set_born_time_ms(context.clock.nowMs());
  }
  Reply<v1::SendResponse> answer = [reply = std::move(reply)](const v1::SendResponse& sent) {
    v1::Done done;
    if (sent.has_error()) *done.mutable_error() = sent.error();
    reply(std::move(done));
  };
  GzipSizes none;
  publisher.send(send, answer, {.account = actor.account, .admin = true, .quota = actor.quota},
                 none);
}

void readEvents(const v1::Message& stored, std::string_view id, std::vector<v1::ClientEvent>& out) {
  v1::ReportRequest report;
  // An admin may have sent anything to the topic.
  if (stored.tag() != kEventsTag || !report.ParseFromString(stored.body())) return;
  for (v1::ClientEvent& event : *report.mutable_events()) {
    if (event.message_id() != id || !checkEvent(event)) continue;
    event.clear_keys();
    event.clear_tag();
    out.push_back(std::move(event));
  }
}

}  // namespace gantry::broker
