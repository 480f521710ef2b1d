#include "server/broker/journal/record_builder.h"

namespace gantry::broker {

std::uint64_t RecordBuilder::publish(const Topic& topic, std::uint32_t queue,
                                     std::string_view message, std::string_view origin) {
  std::uint64_t& end =
      ends_.try_emplace({topic.def.id(), queue}, topic.queues[queue].end()).first->second;
  add(topic.def.id(), {.queue = queue, .queueOffset = end, .message = message, .origin = origin});
  return end++;
}

const record::Hold& RecordBuilder::hold(record::Hold hold, std::string_view message,
                                        std::string_view origin) {
  if (hold.id() == 0) hold.set_id(state_.holds().nextId() + newHolds_++);
  hold.set_entry(entries_.size());
  hold.clear_log_offset();
  hold.clear_size();
  add(0, {.queue = hold.queue(), .message = message, .origin = origin});
  return *change.add_holds() = std::move(hold);
}

record::ExpiringFact& RecordBuilder::remember(std::string key, std::int64_t expireTimeMs) {
  record::ExpiringFact& fact = *change.add_facts();
  fact.set_key(std::move(key));
  fact.set_expire_time_ms(expireTimeMs);
  return fact;
}

record::Progress& RecordBuilder::addProgress(const record::Subscription& def, std::int32_t lane,
                                             std::uint64_t next) {
  record::Progress& progress = *change.add_progress();
  progress.set_group(def.group());
  progress.set_topic(def.topic());
  progress.set_lane(lane);
  progress.set_next(next);
  return progress;
}

void RecordBuilder::add(std::uint32_t topic, const store::Entry& entry) {
  auto& runs = *change.mutable_runs();
  if (runs.empty() || runs.rbegin()->topic() != topic) runs.Add()->set_topic(topic);
  runs.rbegin()->set_count(runs.rbegin()->count() + 1);
  entries_.push_back(entry);
  bytes_ += entry.message.size() + entry.origin.size();
}

void RecordBuilder::clear() {
  change.Clear();
  entries_.clear();
  kept_.clear();
  ends_.clear();
  newHolds_ = 0;
  bytes_ = 0;
}

}  // namespace gantry::broker
