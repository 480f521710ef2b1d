#include "server/reports/trace.h"

#include "server/reports/objects.h"
#include "server/text/values.h"

namespace gantry::inline reports {
namespace {

void addIfAny(JsonObject& object, std::string_view name, std::string_view text) {
  if (!text.empty()) object.add(name, text);
}

JsonObject stateJson(const GroupTrace& group) {
  JsonObject object;
  object.add("state", nameOf(group.state));
  addIfAny(object, "reason", group.reason);
  if (group.attempts > 0) object.add("attempts", group.attempts);
  addIfAny(object, "last_error", group.lastError);
  addIfAny(object, "member", group.member);
  if (group.nextAttemptTime) object.add("next_attempt_time_ms", epochMs(*group.nextAttemptTime));
  if (group.deadTime) object.add("dead_time_ms", epochMs(*group.deadTime));
  if (group.deadTime || group.resent) object.add("resent", group.resent);
  return object;
}

JsonObject eventJson(const TraceEvent& event) {
  JsonObject object;
  object.add("time_ms", epochMs(event.time));
  object.add("source", event.fromClient ? "client" : "broker").add("event", event.event);
  addIfAny(object, "group", event.group);
  addIfAny(object, "client", event.client);
  if (event.attempt > 0) object.add("attempt", event.attempt);
  addIfAny(object, "result", event.result);
  if (event.fromClient) object.add("duration_us", event.duration.count());
  addIfAny(object, "error", event.error);
  if (event.fromCheck) object.add("from_check", true);
  addIfAny(object, "account", event.account);
  return object;
}

}  // namespace

std::string_view nameOf(MessageTrace::State state) {
  switch (state) {
    case MessageTrace::State::kHalf: return "half";
    case MessageTrace::State::kRolledBack: return "rolled_back";
    case MessageTrace::State::kScheduled: return "scheduled";
    case MessageTrace::State::kRecalled: return "recalled";
    case MessageTrace::State::kStored: break;
  }
  return "stored";
}

std::string_view nameOf(GroupTrace::State state) {
  switch (state) {
    case GroupTrace::State::kInFlight: return "in_flight";
    case GroupTrace::State::kConsumed: return "consumed";
    case GroupTrace::State::kFiltered: return "filtered";
    case GroupTrace::State::kRetrying: return "retrying";
    case GroupTrace::State::kDead: return "dead";
    case GroupTrace::State::kWaiting: break;
  }
  return "waiting";
}

JsonObject traceJson(const MessageTrace& trace, std::size_t maxBodyBytes) {
  JsonObject object;
  addContent(trace.message, object, maxBodyBytes);
  if (trace.state == MessageTrace::State::kStored) {
    object.add("queue", trace.message.queue()).add("offset", trace.message.offset());
  }
  addIfAny(object, "body_error", trace.bodyError);
  addIfAny(object, "recall_handle", trace.recallHandle);
  object.add("state", nameOf(trace.state));
  addIfAny(object, "reason", trace.reason);
  JsonObject groups;
  for (const GroupTrace& group : trace.groups) groups.add(group.group, stateJson(group));
  object.add("groups", groups).add("timeline", jsonArray(trace.timeline, eventJson));
  if (trace.truncated) object.add("truncated", true);
  return object;
}

}  // namespace gantry::inline reports
