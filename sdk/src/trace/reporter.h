#pragma once

#include <gantry/counters.h>

#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "gantry/v1/trace.pb.h"
#include "sdk/src/routing/router.h"
#include "sdk/src/runtime/runtime.h"

namespace gantry::sdk {

/// Takes one client's trace events to the broker groups, in batches and in the background. What
/// does not fit, or is refused, is dropped and counted. Any thread may use it. Create it with
/// make_shared.
class TraceReporter : public std::enable_shared_from_this<TraceReporter> {
 public:
  explicit TraceReporter(std::shared_ptr<Router> router) : router_(std::move(router)) {}

  /// Never waits. An empty `broker` means any group of the event's topic.
  void add(std::string broker, v1::ClientEvent event);
  /// Counts an event that no broker would accept.
  void countDropped();
  /// From now on, events leave at once and get one try.
  void hurry();
  /// Hurries, waits for `requestTimeout` at most, and drops what is left or comes later.
  void close();
  void addTo(ClientCounters& counters) const;

 private:
  /// The events for one broker group. At most one report is under way, so they stay in order.
  struct Outbox {
    std::deque<v1::ClientEvent> waiting;
    std::size_t bytes = 0;     ///< The memory that `waiting` takes.
    std::size_t underWay = 0;  ///< How many events the report has.
    /// How many events at the front of `waiting` were in a denied report. They are resent topic by
    /// topic.
    std::size_t suspects = 0;
    Timer timer;
    Deadline pausedUntil;
    Deadline refusedUntil;  ///< Events are dropped until then.
    bool warned = false;
  };

  /// plan(), dropWaiting() and putBack() need `mutex_`.
  void plan(const std::string& broker, Outbox& outbox);
  void dropWaiting(Outbox& outbox);
  void putBack(const std::string& broker, Outbox& outbox, v1::ReportRequest& request);
  void send(const std::string& broker);
  void call(const std::string& broker, const std::string& target, v1::ReportRequest request);
  void onAnswer(const std::string& broker, v1::ReportRequest& request, const Status& status);

  const std::shared_ptr<Router> router_;
  Runtime& runtime_ = router_->runtime();
  mutable std::mutex mutex_;
  std::condition_variable answered_;
  std::map<std::string, Outbox> outboxes_;  ///< By broker group. The empty name stands for any.
  std::uint64_t reported_ = 0;
  std::uint64_t dropped_ = 0;
  bool hurried_ = false;
  bool closed_ = false;
};

}  // namespace gantry::sdk
