#include "sdk/src/trace/reporter.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "sdk/src/runtime/logging.h"

namespace gantry::sdk {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxReportEvents = 1024;
constexpr std::size_t kMaxReportBytes = 1 << 20;
/// Each group has its own allowance, so that one that is down costs only its own events.
constexpr std::size_t kMaxOutboxBytes = 8 << 20;
/// How long a report waits to fill.
constexpr auto kLinger = 100ms;
constexpr auto kPauseAfterFailure = 1s;
constexpr auto kPauseWhileUnsupported = 10s;

std::size_t memoryOf(const v1::ClientEvent& event) {
  constexpr std::size_t kTexts = 7;
  return sizeof(event) + event.ByteSizeLong() + (kTexts + event.keys_size()) * sizeof(std::string);
}

}  // namespace

void TraceReporter::add(std::string broker, v1::ClientEvent event) {
  if (broker.empty()) {
    if (const Routes routes = router_->cached(event.topic())) broker = routes->front().broker;
  }
  const std::size_t bytes = memoryOf(event);
  const std::lock_guard lock(mutex_);
  Outbox& outbox = outboxes_[broker];
  if (closed_ || outbox.bytes + bytes > kMaxOutboxBytes || runtime_.now() < outbox.refusedUntil) {
    ++dropped_;
    return;
  }
  outbox.bytes += bytes;
  outbox.waiting.push_back(std::move(event));
  if (outbox.waiting.size() == 1 || outbox.waiting.size() == kMaxReportEvents) plan(broker, outbox);
}

void TraceReporter::countDropped() {
  const std::lock_guard lock(mutex_);
  ++dropped_;
}

void TraceReporter::hurry() {
  const std::lock_guard lock(mutex_);
  hurried_ = true;
  for (auto& [broker, outbox] : outboxes_) plan(broker, outbox);
}

void TraceReporter::close() {
  hurry();
  std::unique_lock lock(mutex_);
  runtime_.waitUntil(answered_, lock, router_->requestDeadline(), [&] {
    return std::ranges::all_of(outboxes_, [](const auto& entry) {
      return entry.second.waiting.empty() && entry.second.underWay == 0;
    });
  });
  closed_ = true;
  for (auto& [broker, outbox] : outboxes_) {
    dropWaiting(outbox);
    dropped_ += std::exchange(outbox.underWay, 0);
  }
  answered_.notify_all();
}

void TraceReporter::addTo(ClientCounters& counters) const {
  const std::lock_guard lock(mutex_);
  counters.traceEventsReported += reported_;
  counters.traceEventsDropped += dropped_;
}

void TraceReporter::plan(const std::string& broker, Outbox& outbox) {
  if (outbox.underWay > 0 || outbox.waiting.empty()) return;
  const bool full = outbox.suspects > 0 || outbox.waiting.size() >= kMaxReportEvents ||
                    outbox.bytes >= kMaxReportBytes;
  const Deadline due =
      hurried_ ? runtime_.now()
               : std::max(outbox.pausedUntil, runtime_.deadlineAfter(full ? 0ms : kLinger));
  runtime_.cancel(outbox.timer);
  outbox.timer = runtime_.runAt(due, [self = shared_from_this(), broker] { self->send(broker); });
}

void TraceReporter::dropWaiting(Outbox& outbox) {
  dropped_ += outbox.waiting.size();
  outbox.waiting.clear();
  outbox.bytes = 0;
  outbox.suspects = 0;
}

void TraceReporter::putBack(const std::string& broker, Outbox& outbox, v1::ReportRequest& request) {
  for (int i = request.events_size(); i-- > 0;) {
    outbox.bytes += memoryOf(request.events(i));
    outbox.waiting.push_front(std::move(*request.mutable_events(i)));
  }
  plan(broker, outbox);
}

void TraceReporter::send(const std::string& broker) {
  v1::ReportRequest request;
  {
    const std::lock_guard lock(mutex_);
    Outbox& outbox = outboxes_.at(broker);
    if (outbox.underWay > 0 || outbox.waiting.empty()) return;
    std::size_t bytes = 0;
    for (; !outbox.waiting.empty() && outbox.underWay < kMaxReportEvents && bytes < kMaxReportBytes;
         outbox.waiting.pop_front(), ++outbox.underWay) {
      if (outbox.suspects > 0 && outbox.underWay > 0 &&
          outbox.waiting.front().topic() != request.events(0).topic()) {
        break;
      }
      bytes += memoryOf(outbox.waiting.front());
      *request.add_events() = std::move(outbox.waiting.front());
    }
    outbox.bytes -= bytes;
    outbox.suspects -= std::min(outbox.suspects, outbox.underWay);
  }
  if (!broker.empty()) return call(broker, broker, std::move(request));
  router_->lookupAsync(
      {}, router_->requestDeadline(),
      [self = shared_from_this(), request = std::move(request)](const Result<Routes>& all) mutable {
        if (!all) return self->onAnswer({}, request, all.status());
        self->call({}, (*all)->front().broker, std::move(request));
      });
}

void TraceReporter::call(const std::string& broker, const std::string& target,
                         v1::ReportRequest request) {
  const auto kept = std::make_shared<v1::ReportRequest>(std::move(request));
  router_->callMasterAsync<v1::Done>(
      target, "/gantry.v1.TraceService/Report", *kept,
      {router_->requestDeadline(), CallKind::kOnce, /*waitForConnection=*/false},
      [self = shared_from_this(), broker, kept](const Result<v1::Done>& done) {
        self->onAnswer(broker, *kept, done.status());
      });
}

void TraceReporter::onAnswer(const std::string& broker, v1::ReportRequest& request,
                             const Status& status) {
  const std::lock_guard lock(mutex_);
  if (closed_) return;
  Outbox& outbox = outboxes_.at(broker);
  const std::size_t count = std::exchange(outbox.underWay, 0);
  answered_.notify_all();
  if (status) {
    reported_ += count;
    return plan(broker, outbox);
  }

  const Error& error = status.error();
  if (error.retryable()) outbox.pausedUntil = runtime_.deadlineAfter(kPauseAfterFailure);
  // A report that may have been stored is not repeated: a trace would show each attempt twice.
  if (error.retryable() && !error.outcomeUnknown() && !hurried_) {
    return putBack(broker, outbox, request);
  }
  // One topic that the account may not use must not cost the others their events.
  if (error.code() == ErrorCode::kPermissionDenied) {
    auto& events = *request.mutable_events();
    std::stable_sort(events.pointer_begin(), events.pointer_end(),
                     [](const auto* a, const auto* b) { return a->topic() < b->topic(); });
    if (events.begin()->topic() != events.rbegin()->topic()) {
      outbox.suspects = count;
      return putBack(broker, outbox, request);
    }
  }
  dropped_ += count;
  if (error.code() == ErrorCode::kUnsupported) {
    outbox.refusedUntil = runtime_.deadlineAfter(kPauseWhileUnsupported);
    dropWaiting(outbox);
  }
  if (!std::exchange(outbox.warned, true)) {
    log(LogLevel::kWarning,
        fmt::format("trace events are being dropped, which harms no message: {}", error.message()));
  }
  plan(broker, outbox);
}

}  // namespace gantry::sdk
