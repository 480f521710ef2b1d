#include "server/broker/offsets/start_seek.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/broker/admin/in_slices.h"

namespace gantry::broker {
namespace {

constexpr std::uint64_t kMaxWaitingSeekBytes = 64 << 20;
constexpr std::uint64_t kBytesPerWaitingSeek = 1024;

std::int64_t timeOf(const v1::StartPosition& position, std::int64_t nowMs) {
  if (position.has_first()) return 0;
  if (position.has_time_ms()) return position.time_ms();
  return nowMs - std::clamp<std::int64_t>(position.ago_ms(), 0, nowMs);
}

}  // namespace

StartSeek::StartSeek(const v1::StartPosition& position, std::int64_t nowMs)
    : first_(position.has_first()),
      byTime_(position.has_time_ms() || position.has_ago_ms()),
      timeMs_(timeOf(position, nowMs)) {}

bool StartSeek::isLong(const Topic* topic) const {
  return byTime_ && topic != nullptr && topic->queues.size() * kStepsPerIndexRead > Slice::kSteps;
}

bool StartSeek::advance(const Topic* topic, Slice& slice) {
  if (topic == nullptr || !byTime_) return true;
  if (std::exchange(topic_, topic->def.id()) != topic->def.id()) found_.clear();
  while (found_.size() < topic->queues.size()) {
    if (slice.spent()) return false;
    found_.push_back(offsetIn(*topic, found_.size()));
    slice.spend(kStepsPerIndexRead);
  }
  return true;
}

std::uint64_t StartSeek::offsetIn(const Topic& topic, std::uint32_t queue) const {
  const QueueIndex& index = topic.queues[queue];
  if (!byTime_) return first_ ? index.first() : index.end();
  if (topic.def.id() == topic_ && queue < found_.size()) {
    return std::max(found_[queue], index.first());
  }
  return index.seek([this](const IndexEntry& entry) { return entry.storeTimeMs < timeMs_; });
}

SeekQueue::SeekQueue(const BrokerContext& context)
    : context_(context), alarm_(context.alarms, Timeline::kSteady, [this] { run(); }) {}

Status SeekQueue::add(Job job) {
  if (bytes_ >= kMaxWaitingSeekBytes) {
    return Error(ErrorCode::kResourceExhausted,
                 fmt::format("the calls that wait for a search by time have reached their limit of "
                             "{} MiB. Try again later",
                             kMaxWaitingSeekBytes >> 20));
  }
  Waiting& added = waiting_.emplace_back(std::move(job), bytes_);
  added.memory.set(kBytesPerWaitingSeek + added.job.requestBytes);
  alarm_.armNow();
  return {};
}

void SeekQueue::fail(const Error& why) {
  while (!waiting_.empty()) pop().done(why);
}

SeekQueue::Job SeekQueue::pop() {
  Job job = std::move(waiting_.front().job);
  waiting_.pop_front();
  return job;
}

void SeekQueue::run() {
  Slice& slice = context_.alarms.slice();
  while (!waiting_.empty() && !slice.spent()) {
    Job& next = waiting_.front().job;
    if (next.needed() && !next.seek.advance(context_.state.topic(next.topic), slice)) break;
    const Job job = pop();
    job.done(&job.seek);
    slice.spend(kStepsPerIndexRead);
  }
  if (!waiting_.empty()) alarm_.armNow();
}

}  // namespace gantry::broker
