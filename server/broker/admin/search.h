#pragma once

#include <functional>
#include <vector>

#include "server/broker/context.h"

/// What queries and traces share. A page of either is the matches among the next candidates in log
/// order, and its token is the log offset of the first candidate left out.
namespace gantry::broker {

/// What a request asks of one page.
class PageRequest {
 public:
  static Result<PageRequest> of(const v1::QueryRequest& request, const State& state);
  static std::string tokenAt(store::LogOffset offset);

  [[nodiscard]] const std::string& topic() const { return request_.topic(); }
  [[nodiscard]] store::LogOffset from() const;
  [[nodiscard]] std::size_t max() const;
  [[nodiscard]] std::int64_t sinceMs() const { return request_.since_time_ms(); }
  [[nodiscard]] std::int64_t untilMs() const;
  [[nodiscard]] bool awaitingOnly() const { return request_.awaiting_only(); }
  /// Whether the request names an id or a key.
  [[nodiscard]] bool indexed() const { return request_.has_id() || request_.has_key(); }
  /// The key index's hash of the request's id or key.
  [[nodiscard]] std::uint64_t hash() const;
  /// Whether the time range covers a store time, given as it is written at `location`.
  [[nodiscard]] bool covers(std::int64_t timeMs, store::Location location) const;
  /// Whether the message matches the time range, and the id or key. If so, its store time is
  /// corrected.
  [[nodiscard]] bool matches(v1::StoredMessage& stored, store::Location location) const;

 private:
  PageRequest(v1::QueryRequest request, LogTime time)
      : request_(std::move(request)), time_(std::move(time)) {}

  v1::QueryRequest request_;
  LogTime time_;  ///< A copy, for other threads.
};

/// The segments that may have something at or after `from`, and messages between these times.
std::vector<store::LogOffset> segmentsFrom(const State& state, store::LogOffset from,
                                           std::int64_t sinceMs = 0, std::int64_t untilMs = kNever);

/// Gives `then` the first `max` messages of the topic's queues that the page covers. It works
/// through a few queues at a time, and leaves out what is stored after this call.
void findByTime(const BrokerContext& context, std::uint32_t topic, const PageRequest& page,
                std::size_t max, std::function<void(std::vector<store::Location>)> then);

/// Reads a message, on a background thread. Nothing if retention has removed the entry.
Result<std::optional<v1::StoredMessage>> readStored(const BrokerContext& context,
                                                    store::Location location);

/// The key index knows topics only by hash, so each match is confirmed against its queue.
/// Neighbours in a queue share a read of its index. It must not outlive a change of the state.
class TopicMembership {
 public:
  /// A null topic has no messages.
  explicit TopicMembership(const Topic* topic) : topic_(topic) {}

  bool has(const v1::StoredMessage& stored, store::Location location);

 private:
  const Topic* topic_;
  std::uint32_t queue_ = UINT32_MAX;
  std::uint64_t from_ = 0;
  std::vector<IndexEntry> entries_;
};

}  // namespace gantry::broker
