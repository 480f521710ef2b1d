#include <fmt/core.h>
#include <gantry/push_consumer.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "server/cli/bench/number_set.h"
#include "server/cli/bench/topic.h"
#include "server/cli/bench/workloads.h"
#include "server/cli/output.h"
#include "server/text/values.h"
#include "wire/cores.h"
#include "wire/rules.h"

namespace gantry::cli::bench {
namespace {

using std::chrono::milliseconds;
using std::chrono::system_clock;

/// The number that MessageSource gave the message, or UINT64_MAX for another sender's.
std::uint64_t numberOf(const ReceivedMessage& message) {
  std::uint64_t number = UINT64_MAX;
  const std::string_view key = message.key();
  std::from_chars(key.data(), key.data() + key.size(), number);
  return number;
}

/// A known set of messages, and how to take them. Calls of its functions do not overlap.
struct Expected {
  StartPosition from;
  MessageSelector selector;
  std::uint64_t count = 0;
  /// Gives a message's place in the set, or any larger number.
  std::function<std::uint64_t(const ReceivedMessage&)> place = numberOf;
  /// If set, called with a message's place on its first delivery.
  std::function<void(std::uint64_t)> arrived;
  ConsumeStatus verdict = ConsumeStatus::kSuccess;
};

/// A new group that waits for each of the expected messages. It is deleted at the end. Its one
/// member broadcasts without a name, so that no subscription holds the log if the run is killed, or
/// its account may not delete groups.
class Receiver {
 public:
  Receiver(const Job& job, Expected expected)
      : expected_(std::move(expected)),
        admin_(adminClient(job)),
        group_(fmt::format("gantry-bench-{:08x}", std::random_device()())),
        consumer_(options(job)) {
    constexpr std::size_t kBatchMessages = 1024;
    consumer_.subscribe(job.topic, expected_.selector);
    consumer_.registerMessageListener(concurrentlyInBatches(
        kBatchMessages, [this](const std::vector<ReceivedMessage>& batch, ConsumeContext& context) {
          count(batch);
          context.setRetryDelay(std::chrono::hours(24));
          return expected_.verdict;
        }));
  }
  ~Receiver() {
    consumer_.shutdown();
    static_cast<void>(admin_.deleteGroup(group_));  // A failed run may not have created it.
  }

  Status start() {
    const auto created = admin_.createGroup(group_);  // For any but an admin, its first use does.
    if (!created && created.error().code() != ErrorCode::kPermissionDenied) return created.error();
    if (auto started = consumer_.start(); !started) return started;
    if (auto live = consumer_.waitUntilLive(kPatience); !live) return live;
    const auto groups = admin_.listGroups();
    if (!groups) return groups.error();
    for (const GroupInfo& group : *groups) {
      if (group.name.starts_with(wire::broadcastGroup(group_, ""))) progressGroup_ = group.name;
    }
    return {};
  }

  /// Waits until the group has no lag, and returns how many of the messages have come by then.
  Result<std::uint64_t> catchUp() {
    Progress progress;
    std::uint64_t lag = UINT64_MAX;
    for (Clock::time_point moved = Clock::now(); Clock::now() - moved < kPatience;) {
      const auto group = admin_.describeGroup(progressGroup_);
      if (!group) return group.error();
      std::uint64_t left = 0;
      for (const SubscriptionInfo& subscription : group->subscriptions) left += subscription.lag;
      if (left == 0) {
        const std::scoped_lock lock(mutex_);
        return seen_.size();
      }
      if (std::exchange(lag, left) != left) moved = Clock::now();
      if (progress.due()) progress.show(fmt::format("{} to go", lag));
      std::this_thread::sleep_for(milliseconds(50));
    }
    return Error(ErrorCode::kDeadlineExceeded,
                 fmt::format("the run is void: the group's lag stayed at {} for {}", lag,
                             formatDuration(kPatience)));
  }

  /// Waits for every message, and checks that the broker has them all settled. Silence does
  /// not count against the broker before `firstExpected`.
  Result<Outcome> finish(Clock::time_point firstExpected = Clock::now()) {
    if (auto all = awaitAll(firstExpected); !all) return all.error();
    if (auto settled = catchUp(); !settled) return settled.error();
    const auto group = admin_.describeGroup(progressGroup_);
    if (!group) return group.error();
    consumer_.shutdown();
    for (const SubscriptionInfo& subscription : group->subscriptions) {
      const std::uint64_t failed = expected_.verdict == ConsumeStatus::kSuccess ? 0 : seen_.size();
      const Status settled = expectCount("retries waiting", failed, subscription.retrying);
      if (!settled) return settled.error();
    }
    return Outcome{.messages = seen_.size(), .elapsed = last_ - first_};
  }

 private:
  [[nodiscard]] ConsumerOptions options(const Job& job) const {
    ConsumerOptions options{{job.connection}};
    options.requestTimeout = kPatience;
    options.group = group_;
    options.messageModel = MessageModel::kBroadcasting;
    options.startPosition = expected_.from;
    options.concurrency = wire::usableCores();
    return options;
  }

  void count(const std::vector<ReceivedMessage>& batch) {
    const std::scoped_lock lock(mutex_);
    if (seen_.size() == 0) first_ = Clock::now();
    for (const ReceivedMessage& message : batch) {
      const std::uint64_t place = expected_.place(message);
      if (place >= expected_.count || !seen_.insert(place)) continue;
      if (expected_.arrived) expected_.arrived(place);
    }
    last_ = Clock::now();
    if (complete()) done_.notify_one();
  }

  [[nodiscard]] bool complete() const { return seen_.size() == expected_.count; }

  Status awaitAll(Clock::time_point firstExpected) {
    Progress progress;
    std::unique_lock lock(mutex_);
    while (!done_.wait_for(lock, milliseconds(100), [&] { return complete(); })) {
      if (progress.due()) {
        progress.show(fmt::format("received {} of {}", seen_.size(), expected_.count));
      }
      if (Clock::now() - std::max(last_, firstExpected) > kPatience) {
        return Error(ErrorCode::kDeadlineExceeded,
                     fmt::format("the run is void: {} of {} messages came, then none for {}",
                                 seen_.size(), expected_.count, formatDuration(kPatience)));
      }
    }
    return {};
  }

  Expected expected_;
  AdminClient admin_;
  std::string group_;
  std::string
      progressGroup_;  ///< The broadcast member's group, which the broker deletes when it leaves.
  std::mutex mutex_;
  std::condition_variable done_;
  NumberSet seen_;
  Clock::time_point first_;
  Clock::time_point last_;
  DefaultMQPushConsumer consumer_;
};

/// Timers that fall due at an even pace. Each one's key is its number.
struct Schedule {
  Time first;
  std::uint64_t count = 0;
  std::uint64_t perSecond = 0;

  [[nodiscard]] Time dueTime(std::uint64_t number) const {
    return first + milliseconds(number * 1000 / perSecond);
  }
};

/// Returns how long the broker took to acknowledge them all.
Result<Clock::duration> send(const Job& job, const Schedule& schedule) {
  DefaultMQProducer producer(producerOptions(job));
  if (auto started = producer.start(); !started) return started.error();
  MessageSource source(job);
  Progress progress;
  const Clock::time_point start = Clock::now();
  for (std::uint64_t number = 0; number < schedule.count; ++number) {
    const Status buffered =
        producer.sendOneway(source.numbered(number).setDeliveryTime(schedule.dueTime(number)));
    if (!buffered) return buffered.error();
    if (progress.due()) progress.show(fmt::format("scheduled {} of {}", number, schedule.count));
  }
  if (auto acknowledged = producer.flush(); !acknowledged) return acknowledged.error();
  return Clock::now() - start;
}

/// Sends `due`, and reports how late each timer reached a listener.
Result<Outcome> observe(const Job& job, const Schedule& due, Clock::duration& scheduling) {
  std::vector<std::chrono::nanoseconds> lateness;
  lateness.reserve(due.count);
  const auto arrived = [&](std::uint64_t number) {
    lateness.push_back(system_clock::now() - due.dueTime(number));
  };
  Receiver receiver(job, {.count = due.count, .arrived = arrived});
  if (auto started = receiver.start(); !started) return started.error();
  const auto took = send(job, due);
  if (!took) return took.error();
  scheduling += *took;
  auto outcome = receiver.finish(Clock::now() + (due.first - system_clock::now()));
  if (!outcome) return outcome;
  const auto early = std::ranges::count_if(lateness, [](auto late) { return late.count() < 0; });
  if (early > 0) {
    return Error(ErrorCode::kInternal,
                 fmt::format("the run is void: {} timers came early by this machine's clock. "
                             "Check that it agrees with the broker's.",
                             early));
  }
  outcome->latencies = std::move(lateness);
  return outcome;
}

/// How many messages the job's rate and duration make.
std::uint64_t pacedCount(const Job& job) {
  return std::max<std::uint64_t>(1, job.perSecond * job.duration.count() / 1000);
}

Result<TopicInfo> describeBacklog(const Job& job) {
  auto topic = adminClient(job).describeTopic(job.topic);
  if (!topic || topic->messages > 0) return topic;
  return Error(
      ErrorCode::kFailedPrecondition,
      fmt::format(R"(topic "{}" is empty. Fill it with `gantry bench stream`.)", job.topic));
}

Result<Outcome> workThroughBacklog(const Job& job, ConsumeStatus verdict) {
  const auto topic = describeBacklog(job);
  if (!topic) return topic.error();
  std::uint64_t backlog = 0;
  struct Share {
    const TopicInfo::Queue* queue;
    std::uint64_t firstPlace;
  };
  std::map<std::string, std::vector<Share>, std::less<>> shares;  // By broker group and queue.
  for (const TopicInfo::Queue& queue : topic->queues) {
    shares[queue.broker].push_back({&queue, backlog});
    backlog += queue.end - queue.first;
  }
  const auto place = [&](const ReceivedMessage& message) {
    const auto group = shares.find(message.broker());
    if (group == shares.end() || message.queue() >= group->second.size()) return backlog;
    const auto [queue, firstPlace] = group->second[message.queue()];
    return message.offset() < queue->end ? firstPlace + message.offset() - queue->first : backlog;
  };
  Receiver receiver(
      job, {.from = StartPosition::first(), .count = backlog, .place = place, .verdict = verdict});
  if (auto started = receiver.start(); !started) return started.error();
  return receiver.finish();
}

}  // namespace

Result<Outcome> drain(const Job& job) { return workThroughBacklog(job, ConsumeStatus::kSuccess); }

Result<Outcome> filtered(const Job& job) {
  static constexpr std::uint64_t kLeast = kAmounts / 2;
  const auto matchesBefore = [](std::uint64_t number) {
    return (number / kAmounts * (kAmounts - kLeast)) + std::max(number % kAmounts, kLeast) - kLeast;
  };
  const auto topic = describeBacklog(job);
  if (!topic) return topic.error();
  const std::uint64_t matches = matchesBefore(topic->messages);
  std::atomic<std::uint64_t> unwanted = 0;
  const auto place = [&](const ReceivedMessage& message) {
    const std::uint64_t number = numberOf(message);
    if (number < topic->messages && number % kAmounts >= kLeast) return matchesBefore(number);
    ++unwanted;
    return matches;
  };
  Receiver receiver(job, {.from = StartPosition::first(),
                          .selector = MessageSelector::bySql(fmt::format("amount >= {}", kLeast)),
                          .count = matches,
                          .place = place});
  if (auto started = receiver.start(); !started) return started.error();
  // The last match does not end the run: the group has yet to pass over what follows.
  const auto received = receiver.catchUp();
  if (!received) return received.error();
  if (matches == 0 || *received != matches || unwanted > 0) {
    return Error(
        ErrorCode::kConflict,
        fmt::format("the run is void: {} of {} matching messages came, and {} others. Fill "
                    "a new topic with one `gantry bench stream --amounts` of over {}.",
                    *received, matches, unwanted.load(), kLeast));
  }
  return receiver.finish();
}

Result<Outcome> retries(const Job& job) {
  return workThroughBacklog(job, ConsumeStatus::kReconsumeLater);
}

Result<Outcome> timers(const Job& job) {
  AdminClient admin = adminClient(job);
  const auto before = openTopic(admin, job);
  if (!before) return before.error();

  const Schedule pending{.first = currentTime() + std::chrono::days(1),
                         .count = job.pendingTimers,
                         .perSecond = job.perSecond};
  auto scheduling = send(job, pending);
  if (!scheduling) return scheduling.error();

  const std::uint64_t dueCount = pacedCount(job);
  // Time enough to send them all before the first is due, at 50,000 a second.
  const milliseconds lead(1000 + (dueCount / 50));
  const Schedule due{.first = currentTime() + lead, .count = dueCount, .perSecond = job.perSecond};
  auto outcome = observe(job, due, *scheduling);
  if (!outcome) return outcome;
  outcome->scheduledPerSecond = static_cast<double>(pending.count + due.count) /
                                std::chrono::duration<double>(*scheduling).count();

  const auto after = admin.describeTopic(job.topic);
  if (!after) return after.error();
  for (const Status& counted :
       {expectCount("timers pending", before->timers + pending.count, after->timers),
        expectCount("timers delivered", due.count, storedEver(*after) - storedEver(*before))}) {
    if (!counted) return counted.error();
  }
  return outcome;
}

Result<Outcome> latency(const Job& job) {
  AdminClient admin = adminClient(job);
  const auto before = openTopic(admin, job);
  if (!before) return before.error();

  const std::uint64_t count = pacedCount(job);
  std::atomic<Clock::time_point> start;
  const auto intended = [&](std::uint64_t number) {
    return start.load() + std::chrono::nanoseconds(number * std::nano::den / job.perSecond);
  };
  std::vector<std::chrono::nanoseconds> latencies;
  latencies.reserve(count);
  const auto arrived = [&](std::uint64_t number) {
    latencies.push_back(Clock::now() - intended(number));
  };
  Receiver receiver(job, {.count = count, .arrived = arrived});
  if (auto started = receiver.start(); !started) return started.error();
  DefaultMQProducer producer(producerOptions(job));
  if (auto started = producer.start(); !started) return started.error();

  MessageSource source(job);
  Progress progress;
  start = Clock::now();
  for (std::uint64_t number = 0; number < count; ++number) {
    if (progress.due()) progress.show(fmt::format("sent {} of {}", number, count));
    const Message& message = source.numbered(number);
    std::this_thread::sleep_until(intended(number));
    if (auto buffered = producer.sendOneway(message); !buffered) return buffered.error();
  }
  if (auto acknowledged = producer.flush(); !acknowledged) return acknowledged.error();
  const Clock::duration sending = Clock::now() - start.load();
  if (auto received = receiver.finish(); !received) return received;

  const auto after = admin.describeTopic(job.topic);
  if (!after) return after.error();
  const Status counted =
      expectCount("messages stored", count, storedEver(*after) - storedEver(*before));
  if (!counted) return counted.error();
  return Outcome{.messages = count, .elapsed = sending, .latencies = std::move(latencies)};
}

}  // namespace gantry::cli::bench
