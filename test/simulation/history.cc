#include "test/simulation/history.h"

#include <algorithm>
#include <charconv>

#include "test/simulation/verdict.h"

namespace gantry::simulation {

MessageId History::identify(const v1::Message& message) const {
  MessageId id = size();
  const bool ofSdk = !message.born_host().empty();
  const std::string& index = ofSdk ? message.body() : message.id();
  std::from_chars(index.data(), index.data() + index.size(), id);
  require(id < size(), "message {} was never sent", message.id());
  v1::Message given = message;
  if (ofSdk) {
    given.set_id(index);
    given.clear_born_time_ms();
  }
  require(given.SerializeAsString() == messages_[id].sent.SerializeAsString(),
          "message {} differs from what was sent", id);
  return id;
}

void History::clockShows(std::int64_t timeMs) { latestTimeMs_ = std::max(latestTimeMs_, timeMs); }

void History::clockFellBack(std::int64_t timeMs) {
  // A delay counts from when the broker receives the message, which may be yet to come.
  for (Message& message : messages_) {
    if (!message.place) message.storedMs = std::min(message.storedMs, timeMs);
    if (message.acknowledged || message.sent.delay_ms() == 0) continue;
    message.notBeforeMs = std::min(message.notBeforeMs, timeMs + message.sent.delay_ms());
  }
}

MessageId History::submit(v1::Message message, int producer, bool transactional,
                          std::int64_t earliestTimeMs) {
  message.set_id(std::to_string(size()));
  const std::int64_t notBeforeMs =
      message.delay_ms() > 0 ? earliestTimeMs + message.delay_ms() : message.deliver_time_ms();
  messages_.push_back({std::move(message), producer, transactional, notBeforeMs, earliestTimeMs});
  return size() - 1;
}

void History::acknowledge(MessageId id, const v1::Receipt* receipt, std::uint32_t index) {
  Message& message = messages_[id];
  if (!std::exchange(message.acknowledged, true)) count("messages acknowledged");
  const bool held = message.transactional || message.notBeforeMs != 0;
  require(held || message.place, "message {} was acknowledged before it was committed", id);
  if (receipt == nullptr || !receipt->has_offset()) return;
  require(message.place == Place{receipt->queue(), receipt->offset() + index},
          "the receipt of message {} names another place than it has", id);
}

void History::fail(MessageId id, bool inDoubt) {
  Message& message = messages_[id];
  message.failed = true;
  message.refused = !inDoubt;
  if (message.place) checkMayAppear(message);
}

void History::decide(MessageId id, v1::Decision decision) {
  Message& message = messages_[id];
  const v1::Decision before = std::exchange(message.decision, decision);
  require(before == v1::DECISION_UNKNOWN || before == decision,
          "the transaction of message {} was decided both ways", id);
  require(decision == v1::DECISION_COMMIT || message.rollbackAsked,
          "the transaction of message {} was rolled back, and nobody asked for that", id);
  if (before != decision) count(decision == v1::DECISION_COMMIT ? "commits" : "rollbacks");
  if (message.place) checkMayAppear(message);
}

void History::recall(MessageId id, bool recalled) {
  Message& message = messages_[id];
  require(message.recalled.value_or(recalled) == recalled,
          "recalling message {} was answered both ways", id);
  message.recalled = recalled;
  require(recalled || message.place, "message {} was said to be delivered, and is not", id);
  if (recalled) count("messages recalled");
  if (message.place) checkMayAppear(message);
}

void History::checkMayAppear(const Message& message) const {
  const std::string& id = message.sent.id();
  require(!message.refused, "message {} was said not to be stored, and has appeared", id);
  require(message.recalled != true, "message {} was recalled, and has appeared", id);
  require(message.decision != v1::DECISION_ROLLBACK, "message {} was rolled back, and has appeared",
          id);
  require(!message.transactional || message.commitAsked,
          "message {} has appeared, and nobody committed it", id);
}

void History::publish(MessageId id, Place place, std::int64_t storeTimeMs) {
  Message& message = messages_[id];
  require(!message.place, "message {} is stored twice", id);
  checkMayAppear(message);
  // A delay keeps its length when a calendar goes back, so the store time says nothing of it.
  const std::int64_t firedMs =
      message.sent.delay_ms() > 0 ? latestTimeMs_ : std::min(storeTimeMs, latestTimeMs_);
  require(firedMs >= message.notBeforeMs, "the timer of message {} has fired {} ms early", id,
          message.notBeforeMs - firedMs);
  require(storeTimeMs <= latestTimeMs_, "message {} is dated in the future", id);
  std::vector<MessageId>& queue = queues_[place.queue];
  require(place.offset == queue.size(), "message {} leaves a gap in queue {}", id, place.queue);
  queue.push_back(id);
  message.place = place;
  if (storeTimesHold_) message.storedMs = std::max(message.storedMs, storeTimeMs);
  if (message.notBeforeMs != 0) count("timers fired");

  const std::string& key = message.sent.message_group();
  if (key.empty()) return;
  std::vector<MessageId>& ofKey = keys_[key];
  require(ofKey.empty() || messages_[ofKey.back()].place->queue == place.queue,
          "key {} has moved to another queue", key);
  ofKey.push_back(id);
  if (message.transactional || message.notBeforeMs != 0 || message.failed) return;
  const MessageId last = std::exchange(lastOfProducersKey_[{message.producer, key}], id);
  require(last <= id, "message {} is stored after {}, which its producer sent later", id, last);
}

void History::deadLetter(const std::string& group, MessageId id) {
  require(messages_[id].place.has_value(), "dead letter {} was never in the topic", id);
  require(groups_[group].dead.insert(id).second, "message {} is dead twice in {}", id, group);
  count("dead letters");
}

void History::carryDeadLetter(const std::string& group, MessageId id) {
  require(groups_[group].dead.contains(id), "message {} is carried, and was never dead", id);
  count("dead letters carried past retention");
}

void History::dropFilter(const std::string& group, const std::string& tag) {
  if (groups_[group].droppedTags.insert(tag).second) count("filters dropped");
}

void History::expire(Place first) {
  const std::vector<MessageId>& queue = queues_[first.queue];
  require(first.offset <= queue.size(), "queue {} is trimmed past its end", first.queue);
  for (std::uint64_t offset = 0; offset < first.offset; ++offset) {
    Message& message = messages_[queue[offset]];
    require(message.storedMs + retentionMs_ <= latestTimeMs_, "message {} has expired early",
            queue[offset]);
    message.expired = true;
  }
}

MessageId History::see(const v1::StoredMessage& stored) {
  const MessageId id = identify(stored.message());
  require(messages_[id].place == Place{stored.queue(), stored.offset()},
          "message {} was shown at offset {} of queue {}, where it is not committed", id,
          stored.offset(), stored.queue());
  return id;
}

void History::deliver(const GroupRules& group, const std::vector<Lent>& delivery, Source source) {
  Progress& progress = groups_[group.name];
  std::set<MessageId> ahead;
  for (const Lent& lent : delivery) {
    const MessageId id = lent.lane < 0 ? identify(lent.stored.message()) : see(lent.stored);
    require(messages_[id].place.has_value(), "retry {} was never in the topic", id);
    require(group.tag.empty() || group.tag == messages_[id].sent.tag(),
            "message {} has passed the filter of {}", id, group.name);
    if (const auto ack = progress.confirmed.find(lent.slot()); ack != progress.confirmed.end()) {
      // A slave, or a master that was replaced, may not know.
      require(source.moment < ack->second.moment || source.masterEpoch < ack->second.masterEpoch,
              "{} was lent message {} after its acknowledgement was confirmed", group.name, id);
    }
    if (group.ordered) checkOrder(group, id, ahead, source.moment);
    ahead.insert(id);
    progress.delivered.insert(id);
    count("deliveries");
  }
}

void History::checkOrder(const GroupRules& group, MessageId id, const std::set<MessageId>& ahead,
                         std::uint64_t moment) {
  const std::string& key = messages_[id].sent.message_group();
  if (key.empty()) return;
  const Progress& progress = groups_[group.name];
  for (const MessageId earlier : keys_[key]) {
    if (earlier == id) return;
    const auto consumed = progress.consumedAt.find(earlier);
    require((consumed != progress.consumedAt.end() && consumed->second < moment) ||
                ahead.contains(earlier) ||
                progress.droppedTags.contains(messages_[earlier].sent.tag()),
            "{} was lent message {} before it had finished {} of the same key", group.name, id,
            earlier);
  }
}

void History::handToListener(const GroupRules& group, MessageId id) {
  require(messages_[id].place.has_value(), "a listener got message {}, which is not committed", id);
  checkOrder(group, id, {}, nextMoment());
  groups_[group.name].delivered.insert(id);
}

void History::consume(const std::string& group, MessageId id) {
  groups_[group].consumedAt.try_emplace(id, nextMoment());
}

void History::confirm(const std::string& group, const Lent& lent, Source source) {
  if (source.masterEpoch == 0) return;
  groups_[group].confirmed.try_emplace(lent.slot(), source);
}

void History::checkPublished() const {
  for (const Message& message : messages_) {
    const bool owed = message.decision == v1::DECISION_COMMIT || message.spooled ||
                      (message.acknowledged && !message.rollbackAsked);
    require(!owed || message.place || message.recalled == true,
            "message {} was acknowledged, and is lost", message.sent.id());
  }
}

std::string History::owedTo(const GroupRules& group, std::uint64_t retrying) const {
  const auto found = groups_.find(group.name);
  const Progress& progress = found == groups_.end() ? Progress() : found->second;
  std::uint64_t missing = 0;
  for (MessageId id = 0; id < size(); ++id) {
    const Message& message = messages_[id];
    // Retention does not wait for what only a dropped filter matches.
    const bool givenUp = message.expired && progress.droppedTags.contains(message.sent.tag());
    if (!message.place || (!group.tag.empty() && group.tag != message.sent.tag()) || givenUp ||
        progress.consumedAt.contains(id) || progress.dead.contains(id) || ++missing <= retrying) {
      continue;
    }
    return fmt::format("{} has no lag, and has not consumed message {}{}", group.name, id,
                       progress.delivered.contains(id) ? "" : ", which it was never lent");
  }
  return "";
}

std::size_t History::deadLetters(const std::string& group) const {
  const auto found = groups_.find(group);
  return found == groups_.end() ? 0 : found->second.dead.size();
}

}  // namespace gantry::simulation
