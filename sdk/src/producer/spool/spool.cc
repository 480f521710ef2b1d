#include "sdk/src/producer/spool/spool.h"

#include <fmt/format.h>

#include <future>
#include <set>

#include "sdk/src/producer/outgoing.h"
#include "sdk/src/producer/spool/replayer.h"
#include "sdk/src/producer/spool/sorter.h"
#include "sdk/src/runtime/logging.h"
#include "sdk/src/runtime/runtime.h"
#include "wire/rules.h"

namespace gantry::sdk {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kFrameBytes = 1 << 20;
constexpr std::uint64_t kLargestSegmentBytes = 16 << 20;
/// With no more than this left to replay, new sends wait in memory instead of keeping the spool in
/// use.
constexpr std::uint64_t kNearlyEmptyBytes = 1 << 20;
constexpr auto kShortestPause = 20ms;
constexpr auto kLongestPause = 500ms;
/// Caps the pause that a broker asks for, since its quota may be raised.
constexpr auto kLongestQuotaPause = 5000ms;
constexpr const char* kBacklogsFolder = "backlogs";
/// Ends the name of a backlog's directory, since a broker group may be called "..".
constexpr const char* kBacklogSuffix = ".log";

}  // namespace

SpoolHolds::Hold Spool::Queue::hold() const {
  return stalled || (allowance > 0 && bytes > kNearlyEmptyBytes) ? SpoolHolds::Hold::kSpool
                                                                 : SpoolHolds::Hold::kWait;
}

Spool::Spool(const ProducerOptions& options, std::shared_ptr<Router> router)
    : options_(options.spool),
      timeout_(std::max(options.sendTimeout, options.requestTimeout)),
      router_(std::move(router)) {}

Result<std::shared_ptr<Spool>> Spool::open(const ProducerOptions& options,
                                           std::shared_ptr<Router> router) {
  std::shared_ptr<Spool> spool(new Spool(options, std::move(router)));
  Status status = spool->openIntake();
  if (status) status = spool->openBacklogs();
  if (!status) return status.error();
  return spool;
}

Status Spool::openIntake() {
  if (Status opened = openQueue(options_.directory, intake_); !opened) return opened;
  if (intake_.bytes != 0) inheritedEnd_ = intake_.files->end();
  rejected_.emplace(intake_.files->directory() / "rejected", options_.maxBytes);
  return {};
}

Status Spool::openBacklogs() {
  const std::filesystem::path folder = intake_.files->directory() / kBacklogsFolder;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), last; !error && entry != last;
       entry.increment(error)) {
    if (entry->path().extension() != kBacklogSuffix) continue;
    Status opened = openQueue(entry->path(), backlogs_[entry->path().stem().native()]);
    if (!opened) return opened;
  }
  if (!error || error == std::errc::no_such_file_or_directory) return {};
  return fileError("list", folder, error.value());
}

Status Spool::openQueue(const std::filesystem::path& directory, Queue& queue) {
  SpoolFiles::Head head;
  Result<std::unique_ptr<SpoolFiles>> files = SpoolFiles::open(
      directory, std::clamp<std::uint64_t>(options_.maxBytes / 8, 1, kLargestSegmentBytes), head);
  if (!files) return files.error();
  queue.files = std::move(*files);
  Drain::Setup setup{.files = *queue.files,
                     .router = *router_,
                     .timeout = timeout_,
                     .missingTopicGrace = options_.missingTopicGrace,
                     .intake = &queue == &intake_,
                     .reject = std::bind_front(&Spool::reject, this)};
  if (&queue == &intake_) {
    const auto end = [this](const std::string& name) -> std::uint64_t {
      const Lock lock(mutex_);
      const Queue& backlog = backlogs_[name];
      return backlog.files ? backlog.files->end() : 0;
    };
    queue.drain = std::make_unique<Sorter>(
        std::move(setup), Sorter::Backlogs{end, std::bind_front(&Spool::moveToBacklog, this)});
  } else {
    queue.drain = std::make_unique<Replayer>(std::move(setup));
  }
  queue.bytes = head.unfinished.size() + queue.files->end() - head.position;
  return queue.drain->resume(head);
}

void Spool::start(Handlers handlers) {
  const Lock lock(mutex_);
  handlers_ = std::move(handlers);
  ++threads_;
  // Detached, like the others, because `onRejected` may destroy the producer.
  runtime_.startThread([self = shared_from_this()] { self->write(); });
  startDraining(intake_);
  for (auto& [name, backlog] : backlogs_) {
    if (backlog.drain) startDraining(backlog);
  }
}

void Spool::startDraining(Queue& queue) {
  ++threads_;
  runtime_.startThread([self = shared_from_this(), &queue] { self->drain(queue); });
}

void Spool::close(Deadline deadline) {
  gate_.close();
  Lock lock(mutex_);
  closed_ = true;
  changed_.notify_all();
  if (gate_.heldByThisThread()) return;
  if (!runtime_.waitUntil(changed_, lock, deadline, [&] { return !intake_.files; })) {
    log(LogLevel::kWarning, "the spool is still busy after the producer's drainTimeout");
  }
}

Status Spool::append(const SpooledBatch& batch, const std::string& broker) {
  std::string encoded;
  appendSpooledBatch(batch, encoded);
  const Lock lock(mutex_);
  if (const std::uint64_t used = totalBytes(); used + encoded.size() > options_.maxBytes) {
    return Error(ErrorCode::kResourceExhausted,
                 fmt::format("no broker has taken it, and the spool is full: it holds {} of {} "
                             "bytes. Bring the brokers back or raise spool.maxBytes.",
                             used, options_.maxBytes));
  }
  Queue& queue = broker.empty() ? intake_ : backlogs_[broker];
  if (queue.bytes == 0) queue.stalled = true;  // A send is spooled only after a failure.
  if (!queue.stalled) queue.allowance -= std::ssize(encoded);
  intake_.bytes += encoded.size();
  Unsorted& unsorted = broker.empty() ? unsortedTopics_[batch.topic] : unsortedGroups_[broker];
  ++unsorted.queued;
  queued_.push_back({std::move(encoded), &unsorted});
  changed_.notify_all();
  return {};
}

std::uint64_t Spool::totalBytes() const {
  std::uint64_t total = intake_.bytes;
  for (const auto& [name, backlog] : backlogs_) total += backlog.bytes;
  return total;
}

std::uint64_t Spool::bytes() const {
  const Lock lock(mutex_);
  return totalBytes();
}

SpoolHolds Spool::holds() const {
  const Lock lock(mutex_);
  SpoolHolds holds;
  holds.empty = totalBytes() == 0 && !failing_;
  if (inheritedEnd_) holds.everything = intake_.hold();
  for (const auto& [topic, unsorted] : unsortedTopics_) holds.topics[topic] = intake_.hold();
  for (const auto& [name, backlog] : backlogs_) {
    const bool unsorted = unsortedGroups_.contains(name);
    if (backlog.bytes == 0 && !unsorted) continue;
    holds.groups[name] = unsorted && intake_.stalled ? SpoolHolds::Hold::kSpool : backlog.hold();
    holds.nowhereToGo |= name.starts_with(kSharedBacklogMark) && backlog.stalled;
  }
  return holds;
}

void Spool::write() {
  Lock lock(mutex_);
  while (true) {
    runtime_.wait(changed_, lock, [&] {
      return closed_ || beforeCutOff_ == 0U || (!queued_.empty() && !failing_);
    });
    if (closed_ || beforeCutOff_ == 0U) {
      cutOff_ = intake_.files->end();
      beforeCutOff_.reset();
      writerEnded_ = closed_;
      changed_.notify_all();
      if (closed_) return leave(lock);
      continue;
    }
    const std::uint64_t start = intake_.files->end() + SpoolFiles::kFrameHeaderBytes;
    std::string payload;
    std::size_t count = 0;
    for (; !queued_.empty() && payload.size() < kFrameBytes && beforeCutOff_ != 0U;
         queued_.pop_front(), ++count) {
      if (beforeCutOff_) --*beforeCutOff_;
      const auto& [encoded, unsorted] = queued_.front();
      payload += encoded;
      --unsorted->queued;
      unsorted->end = start + payload.size();
    }
    intake_.bytes += SpoolFiles::kFrameHeaderBytes;
    lock.unlock();
    const Status written = intake_.files->append(payload);
    lock.lock();
    if (!written) {
      intake_.bytes -= SpoolFiles::kFrameHeaderBytes + payload.size();
      failing_ = true;
    }
    changed_.notify_all();
    runtime_.post([self = shared_from_this(), count, written] {
      if (!written) return self->failQueued(count, written.error());
      self->handlers_.onWritten(count, written);
    });
  }
}

// On the event loop, so that no batch can slip in behind the gap before the sender knows of it.
void Spool::failQueued(std::size_t alsoCount, const Error& cause) {
  Lock lock(mutex_);
  const std::deque<Queued> dropped = std::exchange(queued_, {});
  for (const auto& [encoded, unsorted] : dropped) {
    intake_.bytes -= encoded.size();
    --unsorted->queued;
  }
  failing_ = false;
  if (beforeCutOff_) beforeCutOff_ = 0;
  changed_.notify_all();
  forgetSorted(0);
  lock.unlock();
  handlers_.onWritten(alsoCount + dropped.size(), cause);
}

void Spool::forgetSorted(std::uint64_t position) {
  // What a failed write was to hold ends past the log.
  if (intake_.bytes == 0 && !failing_) {
    position = UINT64_MAX;
    intake_.stalled = false;
  }
  const auto sorted = [&](const auto& entry) {
    return entry.second.queued == 0 && entry.second.end <= position;
  };
  std::erase_if(unsortedTopics_, sorted);
  std::erase_if(unsortedGroups_, sorted);
  if (inheritedEnd_ && position != 0 && *inheritedEnd_ <= position) inheritedEnd_.reset();
  // Only a replay can end a stall, and a group whose batches may all go elsewhere has none.
  for (auto& [name, backlog] : backlogs_) backlog.stalled &= backlog.bytes != 0;
}

Status Spool::moveToBacklog(const Unfinished::Move& move, std::uint64_t freed) {
  Lock lock(mutex_);
  Queue& backlog = backlogs_[move.backlog];
  if (!backlog.files) {
    lock.unlock();
    if (move.backlog.empty() || move.backlog.find('/') != std::string::npos) {
      return Error(ErrorCode::kInvalidArgument,
                   wire::quoted(move.backlog) + " is not the name of a broker group.");
    }
    Queue created;
    Status opened = openQueue(
        intake_.files->directory() / kBacklogsFolder / (move.backlog + kBacklogSuffix), created);
    if (!opened) return opened;
    lock.lock();
    backlog.files = std::move(created.files);
    backlog.drain = std::move(created.drain);
    startDraining(backlog);
  }
  // Count the bytes first, since the replay may finish them before this thread has the lock again.
  const std::uint64_t added = SpoolFiles::kFrameHeaderBytes + move.batches.size();
  backlog.bytes += added;
  intake_.bytes -= freed;
  lock.unlock();
  Status appended = backlog.files->append(move.batches, /*fromReserve=*/true);
  lock.lock();
  if (!appended) {
    backlog.bytes -= added;
    intake_.bytes += freed;
  }
  changed_.notify_all();
  runtime_.post(handlers_.onChange);
  return appended;
}

void Spool::drain(Queue& queue) {
  Drain& drain = *queue.drain;
  std::chrono::milliseconds pause = kShortestPause;
  std::set<ErrorCode> warned;
  Lock lock(mutex_);
  while (true) {
    runtime_.wait(changed_, lock, [&] { return closed_ || !drain.idle(); });
    if (closed_) break;
    lock.unlock();
    const Result<bool> advanced = drain.step();
    const std::uint64_t finished = drain.takeFinishedBytes();
    if (!advanced && !router_->caller().cancelled() &&
        warned.insert(advanced.error().code()).second) {
      log(LogLevel::kWarning, "the spool's replay has to wait: " + advanced.error().message());
    }
    lock.lock();
    const bool wasStalled = queue.stalled;
    if (!advanced || *advanced) queue.stalled = !advanced;
    queue.bytes -= finished;
    queue.allowance = queue.stalled ? 0 : queue.allowance + static_cast<std::int64_t>(finished / 2);
    if (finished != 0 && &queue == &intake_) forgetSorted(drain.position());
    if (queue.bytes == 0 && intake_.bytes == 0) drain.mendOrders();
    if (finished != 0 || queue.stalled != wasStalled) runtime_.post(handlers_.onChange);
    if (!advanced) {
      const auto asked = std::min(advanced.error().retryAfter(), kLongestQuotaPause);
      runtime_.waitUntil(changed_, lock, runtime_.deadlineAfter(asked.count() > 0 ? asked : pause),
                         [&] { return closed_; });
      pause = std::min(2 * pause, kLongestPause);
    } else if (*advanced) {
      pause = kShortestPause;
      warned.clear();
    }
  }
  lock.unlock();
  // This only spares the next run some requests that the brokers would recognise.
  static_cast<void>(drain.save());
  lock.lock();
  leave(lock);
}

Result<std::uint64_t> Spool::reject(std::span<const Rejection> rejections) {
  const std::lock_guard alone(reporting_);
  if (const Lock lock(mutex_); closed_) return shutDown();
  if (Status kept = rejected_->keep(rejections); !kept) return kept.error();
  const Rejection& first = rejections.front();
  log(LogLevel::kError,
      fmt::format("{} spooled message(s) were rejected, and are kept in {}: {}", rejections.size(),
                  rejected_->fileOf(*first.topic).native(), first.cause.message()));

  RejectionNotice notice{.rejections = rejections, .reported = options_.onRejected != nullptr};
  std::promise<void> handled;
  std::future<void> done = handled.get_future();
  runtime_.post([this, &notice, handled = std::move(handled)]() mutable {
    handlers_.onRejected(&notice);
    const Lock lock(mutex_);
    beforeCutOff_ = queued_.size();
    changed_.notify_all();
    handled.set_value();
  });
  runtime_.get(done);
  Lock lock(mutex_);
  runtime_.wait(changed_, lock, [&] { return !beforeCutOff_ || writerEnded_; });
  const std::uint64_t cutOff = cutOff_;
  lock.unlock();
  for (const Rejection& rejection : rejections) {
    const Gate::Pass pass(gate_);
    if (!pass || !options_.onRejected) break;
    if (const auto gap = notice.breaches.find(&rejection); gap != notice.breaches.end()) {
      gap->second->told = true;
    }
    try {
      options_.onRejected(rejection.send());
    } catch (...) {
      log(LogLevel::kError, "spool.onRejected threw: " + describeCurrentException());
    }
  }
  return cutOff;
}

void Spool::leave(Lock& lock) {
  if (--threads_ > 0) return;
  const bool empty = totalBytes() == 0;
  lock.unlock();
  // Backlogs that cannot be removed are empty, and the next run reuses them.
  if (empty && intake_.drain->idle()) static_cast<void>(removeBacklogs());
  lock.lock();
  for (auto& [name, backlog] : backlogs_) {
    backlog.drain.reset();
    backlog.files.reset();
  }
  intake_.drain.reset();
  intake_.files.reset();
  const auto callback = std::exchange(options_.onRejected, nullptr);
  changed_.notify_all();
  lock.unlock();  // What the callback owns may own the producer.
}

// An empty spool goes back to format 1, which every version opens. That comes last, and first the
// head lets go of moves that are done, because a backlog's log begins anew.
Status Spool::removeBacklogs() {
  SpoolFiles& files = *intake_.files;
  if (files.end() == 0) return {};
  Status status = files.save({.position = files.end(), .format = SpoolFiles::kFormat});
  for (auto& [name, backlog] : backlogs_) {
    if (status && backlog.files) status = backlog.files->remove();
  }
  if (!status) return status;
  std::error_code error;
  std::filesystem::remove(files.directory() / kBacklogsFolder, error);
  return files.save({.position = files.end()});
}

}  // namespace gantry::sdk
