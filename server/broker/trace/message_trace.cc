#include "server/broker/trace/message_trace.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "server/broker/produce/handle.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

using v1::MessageTrace;

/// A longer timeline loses its middle.
constexpr int kMaxTimelineEvents = 2000;
/// A trace shows the first so many groups of its topic, by name.
constexpr std::size_t kMaxTracedGroups = 10'000;

v1::TraceEvent& addEvent(MessageTrace& trace, const char* name, std::int64_t timeMs) {
  v1::TraceEvent& event = *trace.add_timeline();
  event.set_event(name);
  event.set_time_ms(timeMs);
  return event;
}

/// Null for a group that has been deleted.
const Group* groupOfCopy(const State& state, const Copy& copy) {
  if (copy.traced.kind() == record::TraceIndexEntry::DEAD) return state.group(copy.traced.group());
  const Topic* retries = state.topic(copy.hit.topic);
  if (retries == nullptr) return nullptr;
  return state.group(std::string_view(retries->def.name()).substr(wire::kRetryPrefix.size()));
}

/// The retries, dead letters and resends of the message at this place, and not of its namesakes.
std::vector<const Copy*> copiesOf(const History& history, const MessageTrace& trace) {
  std::vector<const Copy*> copies;
  for (const Copy& copy : history.copies) {
    const v1::Origin& origin = copy.traced.origin();
    if (origin.topic() == trace.topic() && origin.queue() == trace.stored().queue() &&
        origin.offset() == trace.stored().offset()) {
      copies.push_back(&copy);
    }
  }
  return copies;
}

/// Whether `entry` is the first of the copies that a search can find: a deleted group's retries
/// stay in the log.
bool isFirstCopy(const State& state, const std::vector<const Copy*>& copies,
                 store::Location entry) {
  const auto first = std::ranges::find_if(
      copies, [&](const Copy* copy) { return state.topic(copy->hit.topic) != nullptr; });
  return first != copies.end() && (*first)->hit.location == entry;
}

void addCopyEvents(const State& state, const std::vector<const Copy*>& copies, MessageTrace& out) {
  absl::flat_hash_set<std::uint64_t> holds;  // Retention may have carried one forward.
  for (const Copy* copy : copies) {
    const record::TraceIndexEntry& traced = copy->traced;
    const bool dead = traced.kind() == record::TraceIndexEntry::DEAD;
    const bool retry =
        traced.kind() == record::TraceIndexEntry::HELD && holds.insert(traced.hold().id()).second;
    if (!dead && !retry && !isResend(traced)) continue;
    std::string name;
    if (const Group* group = groupOfCopy(state, *copy)) {
      name = group->def.name();
    } else if (const Topic* letters = dead ? state.topic(copy->hit.topic) : nullptr) {
      name = letters->def.name().substr(wire::kDeadLetterPrefix.size());
    } else {
      continue;
    }
    const char* failure = dead ? "dead" : "retry";
    v1::TraceEvent& event = addEvent(out, isResend(traced) ? "resent" : failure, traced.time_ms());
    event.set_group(std::move(name));
    event.set_attempt(traced.origin().attempts());
    event.set_error(traced.origin().last_error());
  }
}

bool isAbout(const v1::ClientEvent& event, const MessageTrace& trace) {
  if (event.topic() != trace.topic()) return false;
  const bool queued = trace.state() == MessageTrace::STATE_STORED;
  const bool consumes = event.kind() == v1::ClientEvent::KIND_CONSUME;
  if (consumes && !queued) return false;
  // The sender of a held message is told no offset.
  if (!event.has_position() || (!consumes && trace.stored().has_origin())) return true;
  return event.position().queue() == trace.stored().queue() &&
         event.position().offset() == trace.stored().offset();
}

v1::TraceEvent timelineEvent(const v1::ClientEvent& reported) {
  v1::TraceEvent event;
  switch (reported.kind()) {
    case v1::ClientEvent::KIND_SEND: event.set_event("send"); break;
    case v1::ClientEvent::KIND_CONSUME: event.set_event("consume"); break;
    default: event.set_event("end_transaction");
  }
  event.set_time_ms(reported.time_ms());
  event.set_from_client(true);
  event.set_group(reported.group());
  event.set_client(reported.client());
  event.set_attempt(reported.attempt());
  event.set_result(reported.result());
  event.set_duration_us(reported.duration_us());
  event.set_error(reported.error());
  event.set_from_check(reported.from_check());
  event.set_account(reported.account());
  return event;
}

/// Within one millisecond, a cause comes before its effect.
bool precedes(const v1::TraceEvent& client, const v1::TraceEvent& broker) {
  if (client.time_ms() != broker.time_ms()) return client.time_ms() < broker.time_ms();
  if (broker.event() == "born") return false;
  if (client.event() == "consume") return broker.attempt() >= std::max(client.attempt(), 1U);
  return client.event() == "send" || broker.event() != "half";
}

void mergeClientEvents(const History& history, MessageTrace& out) {
  std::vector<v1::TraceEvent> clients;
  for (const v1::ClientEvent& event : history.events) {
    if (isAbout(event, out)) clients.push_back(timelineEvent(event));
  }
  std::vector<v1::TraceEvent> own(out.timeline().begin(), out.timeline().end());
  std::ranges::stable_sort(clients, {}, &v1::TraceEvent::time_ms);
  std::ranges::stable_sort(own, {}, &v1::TraceEvent::time_ms);
  out.clear_timeline();
  auto client = clients.begin();
  for (v1::TraceEvent& event : own) {
    while (client != clients.end() && precedes(*client, event)) {
      *out.add_timeline() = std::move(*client++);
    }
    *out.add_timeline() = std::move(event);
  }
  while (client != clients.end()) *out.add_timeline() = std::move(*client++);
  if (const int excess = out.timeline_size() - kMaxTimelineEvents; excess > 0) {
    out.mutable_timeline()->DeleteSubrange(kMaxTimelineEvents / 2, excess);
    out.set_truncated(true);
  }
}

}  // namespace

std::optional<MessageTrace::State> stateOfHeld(const State& state, const record::Hold& hold) {
  if (const std::optional<record::Hold> live = state.holds().find(hold.id())) {
    if (live->kind() == record::Hold::ABANDONED) return MessageTrace::STATE_ROLLED_BACK;
    return live->kind() == record::Hold::HALF ? MessageTrace::STATE_HALF
                                              : MessageTrace::STATE_SCHEDULED;
  }
  const std::optional<record::ExpiringFact> fact = state.facts().find(outcomeFactKey(hold.id()));
  if (fact && fact->outcome().recalled()) return MessageTrace::STATE_RECALLED;
  if (fact && fact->outcome().decision() == v1::DECISION_ROLLBACK) {
    return MessageTrace::STATE_ROLLED_BACK;
  }
  return std::nullopt;
}

std::optional<MessageTrace> TraceWriter::write(Subject& subject, const History& history,
                                               const TopicHistory& ofTopic) {
  const Topic* topic = context_.state.topic(subject.topic);
  if (topic == nullptr) return std::nullopt;
  MessageTrace out;
  out.set_topic(topic->def.name());
  out.set_truncated(history.truncated || ofTopic.truncated);
  v1::StoredMessage& stored = *out.mutable_stored() = std::move(subject.stored);
  if (const std::int64_t bornMs = stored.message().born_time_ms()) addEvent(out, "born", bornMs);

  if (subject.kind == Subject::Kind::kHeld) {
    if (!addHeld(subject, history, out)) return std::nullopt;
  } else {
    if (subject.kind == Subject::Kind::kRemnant) {
      v1::Origin& origin = *stored.mutable_origin();
      if (origin.queue() >= topic->queues.size()) return std::nullopt;
      stored.set_queue(origin.queue());
      stored.set_offset(origin.offset());
      // The rest tells of one group's failures, which the caller may have no right to.
      v1::Origin ofMessage;
      ofMessage.set_transaction_id(origin.transaction_id());
      ofMessage.set_due_time_ms(origin.due_time_ms());
      origin = std::move(ofMessage);
      out.set_reason("retention has removed it from its topic, and this is a group's copy");
    }
    const std::vector<const Copy*> copies = copiesOf(history, out);
    if (subject.kind == Subject::Kind::kStored) {
      addWait(subject, history, out);
      addEvent(out, "stored", stored.store_time_ms());
    } else if (!isFirstCopy(context_.state, copies, subject.location)) {
      return std::nullopt;
    }
    addCopyEvents(context_.state, copies, out);
    addGroups(subject, copies, ofTopic, out);
  }
  mergeClientEvents(history, out);
  return out;
}

bool TraceWriter::addHeld(const Subject& subject, const History& history, MessageTrace& out) const {
  const record::Hold& hold = subject.traced.hold();
  const std::optional<MessageTrace::State> state = stateOfHeld(context_.state, hold);
  // Retention keeps an entry for a while after it has carried it forward.
  const auto earlier = [&](const Copy& copy) {
    return copy.traced.hold().id() == hold.id() &&
           copy.hit.location.offset < subject.location.offset;
  };
  if (!state || std::ranges::any_of(history.copies, earlier)) return false;
  out.set_state(*state);
  v1::Origin& origin = *out.mutable_stored()->mutable_origin();
  origin.set_due_time_ms(hold.deliver_time_ms());
  const bool transactional = !hold.producer_group().empty();
  if (transactional) origin.set_transaction_id(Handle::ofTransaction(hold).text(context_));
  addEvent(out, transactional ? "half" : "scheduled", subject.traced.time_ms());

  const bool pending = state == MessageTrace::STATE_HALF || state == MessageTrace::STATE_SCHEDULED;
  if (pending && hold.deliver_time_ms() != 0) {
    out.set_recall_handle(Handle::toRecall(hold).text(context_));
  }
  const std::optional<record::Hold> live = context_.state.holds().find(hold.id());
  if (live && live->kind() == record::Hold::ABANDONED) {
    out.set_reason("its checks ran out without a decision");
  } else if (live && live->kind() == record::Hold::HALF && live->abandoned()) {
    out.set_reason(
        fmt::format("it is abandoned after {} checks, and waits for producer group {} or an "
                    "operator to decide",
                    live->checks(), live->producer_group()));
  } else if (live && live->kind() == record::Hold::HALF) {
    out.set_reason(fmt::format("producer group {} has yet to decide. Checks so far: {}",
                               live->producer_group(), live->checks()));
  }
  if (const auto fact = context_.state.facts().find(outcomeFactKey(hold.id()))) {
    const char* ended = state == MessageTrace::STATE_RECALLED ? "recalled" : "rolled_back";
    addEvent(out, pending ? "scheduled" : ended, fact->time_ms());
  }
  return true;
}

void TraceWriter::addWait(const Subject& subject, const History& history, MessageTrace& out) const {
  const v1::Origin& origin = out.stored().origin();
  if (!origin.topic().empty()) return;  // A dead letter, traced as a message of its own topic.
  if (const auto half =
          Handle::parse(context_, Handle::Purpose::kTransaction, origin.transaction_id())) {
    addEvent(out, "half", half->timeMs);
    const auto commit = context_.state.facts().find(outcomeFactKey(half->hold));
    if (commit && commit->time_ms() < origin.due_time_ms()) {
      addEvent(out, "scheduled", commit->time_ms());
    }
    return;
  }
  const auto timer = std::ranges::find_if(history.copies, [&](const Copy& copy) {
    return copy.hit.topic == subject.topic && origin.due_time_ms() != 0 &&
           copy.traced.hold().deliver_time_ms() == origin.due_time_ms();
  });
  if (timer != history.copies.end()) addEvent(out, "scheduled", timer->traced.time_ms());
}

void TraceWriter::addGroups(const Subject& subject, const std::vector<const Copy*>& copies,
                            const TopicHistory& ofTopic, MessageTrace& out) {
  absl::flat_hash_map<const Group*, std::vector<const Copy*>> byGroup;
  for (const Copy* copy : copies) byGroup[groupOfCopy(context_.state, *copy)].push_back(copy);
  // Filters never read the body, which may be large.
  v1::Message& whole = *out.mutable_stored()->mutable_message();
  std::string body = std::exchange(*whole.mutable_body(), {});
  const std::string labels = whole.SerializeAsString();
  whole.set_body(std::move(body));
  const wire::MessageView message = viewChecked(labels);
  filters_.nextMessage();

  if (context_.state.topic(subject.topic)->subscribers.size() > kMaxTracedGroups) {
    out.set_truncated(true);
  }
  const Milestones none;
  for (const Group* group : subscribersOf(subject.topic)) {
    const std::vector<const Copy*>& own = byGroup[group];
    // Whether the others had finished it before retention did is not on record.
    if (subject.kind == Subject::Kind::kRemnant && own.empty()) continue;
    const Subscription& subscription = group->subscriptions.at(subject.topic);
    const auto milestones = ofTopic.milestones.find(group->def.id());
    v1::GroupTrace& traced = *out.add_groups() = traceInGroup(
        {.state = context_.state,
         .subscription = subscription,
         .dispatcher = consumers_ == nullptr ? nullptr : consumers_->findDispatcher(subscription),
         .message = message,
         .queue = out.stored().queue(),
         .offset = out.stored().offset(),
         .stored = subject.location.offset,
         .copies = own,
         .milestones = milestones == ofTopic.milestones.end() ? none : milestones->second,
         .filters = filters_});
    traced.set_group(group->def.name());
  }
}

const std::vector<const Group*>& TraceWriter::subscribersOf(std::uint32_t topic) {
  const auto [known, added] = subscribers_.try_emplace(topic);
  if (!added) return known->second;
  std::vector<const Group*>& groups = known->second;
  for (const std::uint32_t id : context_.state.topic(topic)->subscribers) {
    groups.push_back(context_.state.group(id));
  }
  const auto nameOf = [](const Group* group) -> const std::string& { return group->def.name(); };
  if (groups.size() > kMaxTracedGroups) {
    std::ranges::nth_element(groups, groups.begin() + kMaxTracedGroups, {}, nameOf);
    groups.resize(kMaxTracedGroups);
  }
  std::ranges::sort(groups, {}, nameOf);
  return groups;
}

}  // namespace gantry::broker
