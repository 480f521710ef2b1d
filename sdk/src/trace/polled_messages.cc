#include "sdk/src/trace/polled_messages.h"

#include <algorithm>
#include <utility>

namespace gantry::sdk {
namespace {

// An assigned consumer need never commit.
constexpr std::size_t kMaxOpenMessages = 16384;
constexpr std::size_t kMaxOpenBytes = 64 << 20;

using Place = std::tuple<std::string_view, std::uint32_t, std::string_view>;

Place placeOf(const ReceivedMessage& message) {
  return {message.topic(), message.queue(), message.broker()};
}

bool isIn(const Place& place, const MessageQueue& queue) {
  const auto& [topic, id, broker] = place;
  return topic == queue.topic && id == queue.id && (queue.broker.empty() || broker == queue.broker);
}

}  // namespace

void PolledMessages::add(std::span<const ReceivedMessage> messages) {
  hooks_->countReceived(messages);
  const CallerThread poller = CallerThread::current();
  std::vector<Entry> entries;
  if (!hooks_->empty()) {
    for (const ReceivedMessage& message : messages) {
      entries.push_back({message, hooks_->before(message), poller});
    }
  }
  std::vector<Entry> overdue;
  {
    const std::lock_guard lock(mutex_);
    // A thread takes over the counts of one that has ended, so that there are no more than threads.
    auto own = std::ranges::find_if(
        open_.counts, [](const Counts& each) { return !each.poller.busyElsewhere(); });
    if (own == open_.counts.end()) own = open_.counts.insert(own, {poller, {}});
    own->poller = poller;
    for (const ReceivedMessage& message : messages) {
      const Place place = placeOf(message);
      auto counted = own->queues.find(place);
      if (counted == own->queues.end()) counted = own->queues.emplace(place, 0).first;
      ++counted->second;
    }
    for (; open_.entries.size() > kMaxOpenMessages || openBytes_ > kMaxOpenBytes;
         open_.entries.pop_front()) {
      openBytes_ -= open_.entries.front().message.body().size();
      overdue.push_back(std::move(open_.entries.front()));
    }
    for (Entry& entry : entries) {
      openBytes_ += entry.message.body().size();
      open_.entries.push_back(std::move(entry));
    }
  }
  for (Entry& entry : overdue)
    hooks_->after(entry.message, entry.state, ConsumeOutcome::kUnsettled);
}

PolledMessages::Run PolledMessages::take() {
  const std::lock_guard lock(mutex_);
  openBytes_ = 0;
  return std::exchange(open_, {});
}

template <typename Wanted>
void PolledMessages::moveEntries(Run& run, const Wanted& wanted) {
  for (auto next = open_.entries.begin(); next != open_.entries.end();) {
    const auto entry = next++;
    if (!wanted(*entry)) continue;
    openBytes_ -= entry->message.body().size();
    run.entries.splice(run.entries.end(), open_.entries, entry);
  }
}

PolledMessages::Run PolledMessages::takeOwn() {
  const std::lock_guard lock(mutex_);
  Run run;
  for (auto next = open_.counts.begin(); next != open_.counts.end();) {
    const auto own = next++;
    if (!own->poller.busyElsewhere()) run.counts.splice(run.counts.end(), open_.counts, own);
  }
  moveEntries(run, [](const Entry& entry) { return !entry.poller.busyElsewhere(); });
  return run;
}

PolledMessages::Run PolledMessages::take(const MessageQueue& queue) {
  const std::lock_guard lock(mutex_);
  Run run;
  moveEntries(run, [&](const Entry& entry) { return isIn(placeOf(entry.message), queue); });
  for (Counts& open : open_.counts) {
    Counts& taken = run.counts.emplace_back(Counts{open.poller, {}});
    for (auto next = open.queues.begin(); next != open.queues.end();) {
      const auto counted = next++;
      if (isIn(counted->first, queue)) taken.queues.insert(open.queues.extract(counted));
    }
  }
  return run;
}

void PolledMessages::finish(Run run, ConsumeOutcome outcome) {
  if (outcome == ConsumeOutcome::kConsumed) {
    for (const Counts& counts : run.counts) {
      for (const auto& [place, count] : counts.queues) hooks_->countSettled(count, 0);
    }
  }
  for (Entry& entry : run.entries) hooks_->after(entry.message, entry.state, outcome);
}

}  // namespace gantry::sdk
