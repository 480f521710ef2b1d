#include "server/cli/command.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "server/cli/bench/workloads.h"
#include "server/cli/output.h"

namespace gantry::cli {
namespace {

using bench::Job;
using bench::Outcome;

constexpr std::int64_t kMaxMessages = 10'000'000'000;
constexpr std::int64_t kMaxTimedMessages = 100'000'000;

struct Workload {
  std::string name;
  std::string summary;
  Result<Outcome> (*run)(const Job&);
  std::vector<Option> options;
  std::int64_t defaultThreads = 1;
  std::int64_t defaultRate = 1;
};

Job parseJob(const Arguments& arguments, const Workload& workload) {
  const auto number = [&](std::string_view name, std::int64_t min, std::int64_t max,
                          std::int64_t fallback) {
    return static_cast<std::uint64_t>(arguments.integer(name, min, max).value_or(fallback));
  };
  Job job{.topic = arguments.has("--topic") ? arguments.text("--topic") : "gantry-bench",
          .queues = static_cast<std::uint32_t>(number("--queues", 1, 65'536, 8)),
          .bodyBytes = number("--body-bytes", 0, 4 << 20, 1024),
          .messages = number("--messages", 1, kMaxMessages, 2'000'000),
          .duration = arguments.duration("--duration").value_or(std::chrono::seconds(10)),
          .threads = number("--threads", 1, 1024, workload.defaultThreads),
          .pendingTimers = number("--pending", 0, kMaxMessages, 0),
          .perSecond = number("--rate", 1, 1'000'000, workload.defaultRate),
          .amounts = arguments.has("--amounts"),
          .spread = arguments.has("--spread")};
  arguments.applyConnection(job.connection);
  if (job.duration.count() <= 0 || job.duration > std::chrono::hours(1)) {
    throw UsageError("--duration: expected from 1ms to 1h");
  }
  if (job.perSecond * job.duration.count() / 1000 > kMaxTimedMessages) {
    throw UsageError(fmt::format("--rate and --duration make over {} messages", kMaxTimedMessages));
  }
  return job;
}

void print(const Arguments& arguments, std::string_view workload, Outcome outcome) {
  struct Percentile {
    std::string_view field;
    std::string_view label;
    std::size_t perMille;
  };
  constexpr std::array<Percentile, 3> kPercentiles{{{"latency_p50_ms", "p50", 500},
                                                    {"latency_p99_ms", "p99", 990},
                                                    {"latency_p999_ms", "p99.9", 999}}};

  const double seconds = std::chrono::duration<double>(outcome.elapsed).count();
  const double rate = static_cast<double>(outcome.messages) / seconds;
  JsonObject object;
  object.add("workload", workload)
      .add("messages", outcome.messages)
      .add("seconds", seconds)
      .add("messages_per_second", rate);
  std::string line = fmt::format("{}: {} messages in {:.2f} s, {:.0f} a second", workload,
                                 outcome.messages, seconds, rate);
  if (!outcome.latencies.empty()) {
    std::ranges::sort(outcome.latencies);
    for (const Percentile& percentile : kPercentiles) {
      const std::size_t rank = ((outcome.latencies.size() * percentile.perMille) + 999) / 1000;
      const std::chrono::duration<double, std::milli> latency = outcome.latencies[rank - 1];
      object.add(percentile.field, latency.count());
      line += fmt::format(", {} {:.2f} ms", percentile.label, latency.count());
    }
  }
  if (outcome.scheduledPerSecond) {
    object.add("scheduled_per_second", *outcome.scheduledPerSecond);
    line += fmt::format("; scheduled {:.0f} a second", *outcome.scheduledPerSecond);
  }
  printResult(arguments, object, line);
}

Command verb(const Workload& workload) {
  const auto run = [workload](const Arguments& arguments) -> Status {
    auto outcome = workload.run(parseJob(arguments, workload));
    if (!outcome) return outcome.error();
    print(arguments, workload.name, *std::move(outcome));
    return flushOutput();
  };
  return clientCommand({workload.name, workload.summary, workload.options, run});
}

}  // namespace

Command benchCommand() {
  const Option topic{"-t,--topic", "TOPIC",
                     "A topic that nothing else uses (default gantry-bench)"};
  const Option queues{"--queues", "N", "The topic's queues on each broker group (default 8)"};
  const Option body{"--body-bytes", "N", "The size of each random body (default 1024)"};
  const Option messages{"--messages", "N", "Stop after this many (default 2000000)"};
  const Option duration{"--duration", "TIME", "Stop after this long (default 10s)"};
  const Option threads{"--threads", "N", "How many threads send (default 64)"};
  const Option pending{"--pending", "N", "First add this many, due from tomorrow on (default 0)"};
  const Option dueRate{"--rate", "N", "How many fall due each second (default 20000)"};
  const Option sendRate{"--rate", "N", "How many to send each second (default 10000)"};
  const Option amounts{"--amounts", "", "Give message n the property amount = n mod 100"};
  const Option spread{"--spread", "", "Send message n to queue n mod the topic's queues"};
  return {
      .name = "bench",
      .summary = "Put a running broker or cluster under load and measure it",
      .verbs = {verb({"stream",
                      "Send pipelined from one thread",
                      bench::stream,
                      {topic, queues, body, messages, duration, amounts, spread}}),
                verb({"drain",
                      "Consume and acknowledge a topic's backlog with a new group",
                      bench::drain,
                      {topic}}),
                verb({"filtered",
                      "Drain what one `stream --amounts` stored, through amount >= 50",
                      bench::filtered,
                      {topic}}),
                verb({"retries",
                      "Fail a topic's whole backlog with a new group, to be retried tomorrow",
                      bench::retries,
                      {topic}}),
                verb({"durable",
                      "Send from many threads, each waiting for its acknowledgement",
                      bench::durable,
                      {topic, queues, body, messages, duration, threads},
                      64}),
                verb({"transaction",
                      "Send and commit from many threads",
                      bench::transaction,
                      {topic, queues, body, messages, duration, threads},
                      64}),
                verb({.name = "latency",
                      .summary = "Send on a fixed schedule, and time each message to a listener",
                      .run = bench::latency,
                      .options = {topic, queues, body, duration, sendRate},
                      .defaultRate = 10'000}),
                verb({.name = "timers",
                      .summary = "Measure how late delayed messages arrive",
                      .run = bench::timers,
                      .options = {topic, queues, body, duration, pending, dueRate},
                      .defaultRate = 20'000})},
      .footer =
          "A run fails unless the broker's counts match what was sent and received.\n"
          "Its messages stay until `gantry topic delete gantry-bench`."};
}

}  // namespace gantry::cli
