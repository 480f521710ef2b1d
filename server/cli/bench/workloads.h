#pragma once

#include <gantry/client_options.h>
#include <gantry/result.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

/// The loads that `gantry bench` puts on a broker. Each fails unless the broker's counts match its
/// own, so nothing else may send to the topic meanwhile.
namespace gantry::cli::bench {

struct Job {
  ClientOptions connection;
  std::string topic;
  std::uint32_t queues = 0;
  std::size_t bodyBytes = 0;
  /// Sending stops at whichever of these two comes first.
  std::uint64_t messages = 0;
  std::chrono::milliseconds duration{0};
  std::size_t threads = 0;
  std::uint64_t pendingTimers = 0;
  /// The pace of timers() and latency().
  std::uint64_t perSecond = 0;
  /// Message n has the property `amount`, of n mod 100.
  bool amounts = false;
  /// Message n goes to queue n mod the topic's queues.
  bool spread = false;
};

struct Outcome {
  std::uint64_t messages = 0;
  std::chrono::nanoseconds elapsed{0};
  /// From a send to its acknowledgement, or from when it was due to the listener.
  std::vector<std::chrono::nanoseconds> latencies;
  std::optional<double> scheduledPerSecond;
};

Result<Outcome> stream(const Job& job);
Result<Outcome> durable(const Job& job);
Result<Outcome> transaction(const Job& job);
/// Timed from the first delivery to the last.
Result<Outcome> drain(const Job& job);
/// Like drain(), through `amount >= 50`. One stream() with `amounts` must have filled the topic.
Result<Outcome> filtered(const Job& job);
/// Like drain(), but every message fails and must end up waiting for its retry.
Result<Outcome> retries(const Job& job);
Result<Outcome> timers(const Job& job);
/// Sends on a fixed schedule. A send that is held up still counts from its scheduled time.
Result<Outcome> latency(const Job& job);

}  // namespace gantry::cli::bench
