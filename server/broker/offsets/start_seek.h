#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <string>
#include <utility>
#include <vector>

#include "server/base/slice.h"
#include "server/broker/charge.h"
#include "server/broker/context.h"

namespace gantry::broker {

/// Where a start position lies in each queue of a topic. A time costs a search in each, so those
/// can be made ahead, in slices.
class StartSeek {
 public:
  StartSeek(const v1::StartPosition& position, std::int64_t nowMs);

  /// The store time from which messages are taken, or 0 for `first`.
  [[nodiscard]] std::int64_t timeMs() const { return timeMs_; }
  /// Whether the searches would take more than one slice. The topic may be null.
  [[nodiscard]] bool isLong(const Topic* topic) const;
  /// Returns whether no search is left to make. The topic may be null.
  bool advance(const Topic* topic, Slice& slice);
  /// Searches now, unless advance() has.
  [[nodiscard]] std::uint64_t offsetIn(const Topic& topic, std::uint32_t queue) const;

 private:
  bool first_;
  bool byTime_;
  std::int64_t timeMs_;
  std::uint32_t topic_ = 0;
  std::vector<std::uint64_t> found_;
};

/// Makes long seeks between requests, one at a time and in order.
class SeekQueue {
 public:
  struct Job {
    std::string topic;
    StartSeek seek;
    std::size_t requestBytes = 0;  ///< What the functions keep in memory.
    /// Once this is false, `done` is called with the seek unfinished.
    std::function<bool()> needed;
    std::function<void(const Result<const StartSeek*>&)> done;
  };

  explicit SeekQueue(const BrokerContext& context);

  /// Fails, and drops the job, if too many wait.
  Status add(Job job);
  /// Ends every job with this error.
  void fail(const Error& why);

 private:
  struct Waiting {
    Waiting(Job given, std::uint64_t& total) : job(std::move(given)), memory(total) {}

    Job job;
    Charge memory;
  };

  void run();
  Job pop();

  const BrokerContext& context_;
  std::uint64_t bytes_ = 0;
  std::list<Waiting> waiting_;
  Alarm alarm_;
};

}  // namespace gantry::broker
