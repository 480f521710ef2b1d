#include <fmt/core.h>
#include <gantry/producer.h>
#include <gantry/transaction.h>

#include <atomic>
#include <functional>
#include <future>
#include <memory>
#include <utility>
#include <vector>

#include "server/cli/bench/topic.h"
#include "server/cli/bench/workloads.h"
#include "server/cli/output.h"

namespace gantry::cli::bench {
namespace {

using Send = std::function<Status(const Message&)>;

Status expectEqualShares(const TopicInfo& before, const TopicInfo& after, std::uint64_t messages) {
  const std::size_t queues = before.queues.size();
  if (Status same = expectCount("queues", queues, after.queues.size()); !same) return same;
  const std::uint64_t least = messages / queues;
  std::uint64_t fair = 0;
  for (std::size_t queue = 0; queue < queues; ++queue) {
    const std::uint64_t gained = after.queues[queue].end - before.queues[queue].end;
    if (gained == least || gained == least + 1) ++fair;
  }
  return expectCount("queues with an equal share", queues, fair);
}

/// Runs `load` on the topic, and checks that the topic gained exactly the messages that `load`
/// reports.
Result<Outcome> verified(const Job& job, DefaultMQProducer& producer,
                         const std::function<Result<Outcome>(const TopicInfo&)>& load) {
  AdminClient admin = adminClient(job);
  const auto before = openTopic(admin, job);
  if (!before) return before.error();
  if (auto started = producer.start(); !started) return started.error();
  auto outcome = load(*before);
  if (!outcome) return outcome;
  const auto after = admin.describeTopic(job.topic);
  if (!after) return after.error();
  Status counted =
      expectCount("messages stored", outcome->messages, storedEver(*after) - storedEver(*before));
  if (counted && job.spread) counted = expectEqualShares(*before, *after, outcome->messages);
  if (!counted) return counted.error();
  return outcome;
}

Result<Outcome> sendPipelined(const Job& job, DefaultMQProducer& producer, std::size_t queues) {
  // Only one send in this many reads the clock or takes a callback.
  constexpr std::uint64_t kSampleEvery = 256;
  MessageSource source(job);
  Progress progress;
  // Shared, because callbacks can outlive an early return.
  const auto outcome = std::make_shared<Outcome>();
  const Clock::time_point start = Clock::now();
  std::uint64_t sent = 0;
  for (; sent < job.messages; ++sent) {
    const QueueSelector selector =
        job.spread ? QueueSelector::byIndex(sent % queues) : QueueSelector();
    Status buffered;
    if (sent % kSampleEvery == 0) {
      const Clock::time_point now = Clock::now();
      if (sent > 0 && now - start >= job.duration) break;
      if (progress.due()) progress.show(fmt::format("sent {}", sent));
      buffered = producer.sendAsync(source.numbered(sent), selector,
                                    [outcome, now](const auto& /*result*/) {
                                      outcome->latencies.push_back(Clock::now() - now);
                                    });
    } else {
      buffered = producer.sendOneway(source.numbered(sent), selector);
    }
    if (!buffered) return buffered.error();
  }
  if (auto acknowledged = producer.flush(); !acknowledged) return acknowledged.error();
  outcome->elapsed = Clock::now() - start;
  outcome->messages = sent;
  return std::move(*outcome);
}

Result<Outcome> sendFromThreads(const Job& job, const Send& send) {
  using Latencies = std::vector<std::chrono::nanoseconds>;
  std::vector<MessageSource> sources;
  sources.reserve(job.threads);
  for (std::size_t thread = 0; thread < job.threads; ++thread) sources.emplace_back(job, thread);

  std::atomic<std::uint64_t> next = 0;
  const Clock::time_point start = Clock::now();
  const auto sendUntilDone = [&](MessageSource& source) -> Result<Latencies> {
    Latencies latencies;
    Clock::time_point now = Clock::now();
    for (std::uint64_t number = next++; number < job.messages; number = next++) {
      if (auto sent = send(source.numbered(number)); !sent) {
        next = job.messages;  // Stops the other threads.
        return sent.error();
      }
      const Clock::time_point begun = std::exchange(now, Clock::now());
      latencies.push_back(now - begun);
      if (now - start >= job.duration) break;
    }
    return latencies;
  };
  std::vector<std::future<Result<Latencies>>> threads;
  threads.reserve(job.threads);
  for (MessageSource& source : sources) {
    threads.push_back(std::async(std::launch::async, sendUntilDone, std::ref(source)));
  }

  Progress progress;
  for (const auto& thread : threads) {
    while (thread.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
      if (progress.due()) {
        progress.show(fmt::format("sent {}", std::min(next.load(), job.messages)));
      }
    }
  }
  Outcome outcome{.elapsed = Clock::now() - start};
  for (auto& thread : threads) {
    const Result<Latencies> latencies = thread.get();
    if (!latencies) return latencies.error();
    outcome.latencies.insert(outcome.latencies.end(), latencies->begin(), latencies->end());
  }
  outcome.messages = outcome.latencies.size();
  return outcome;
}

}  // namespace

Result<Outcome> stream(const Job& job) {
  DefaultMQProducer producer(producerOptions(job));
  return verified(job, producer, [&](const TopicInfo& topic) {
    return sendPipelined(job, producer, topic.queues.size());
  });
}

Result<Outcome> durable(const Job& job) {
  DefaultMQProducer producer(producerOptions(job));
  const Send send = [&](const Message& message) { return producer.send(message).status(); };
  return verified(job, producer, [&](const TopicInfo&) { return sendFromThreads(job, send); });
}

Result<Outcome> transaction(const Job& job) {
  const auto commit = [](const auto& /*message*/) { return TransactionState::kCommit; };
  TransactionMQProducer producer(producerOptions(job), TransactionChecker(commit));
  const LocalTransaction local = commit;
  const Send send = [&](const Message& message) {
    return producer.sendMessageInTransaction(message, local).status();
  };
  return verified(job, producer, [&](const TopicInfo&) { return sendFromThreads(job, send); });
}

}  // namespace gantry::cli::bench
