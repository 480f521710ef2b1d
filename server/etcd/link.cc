#include "server/etcd/link.h"

#include <spdlog/spdlog.h>

namespace gantry::etcd {
namespace {

/// The shortest lease that etcd grants with its default election timeout.
constexpr std::chrono::seconds kLeaseTtl(2);
constexpr std::chrono::milliseconds kRenewalInterval(400);

}  // namespace

Link::Link(Endpoint endpoint, std::string keyPrefix, Board& board, std::function<void(bool)> left)
    : board_(board),
      client_(std::move(endpoint), std::move(keyPrefix)),
      left_(std::move(left)),
      worker_([this] { work(); }),
      watcher_([this] { watch(); }) {}

Link::~Link() {
  leave();
  client_.close();
}

void Link::wake() {
  const std::lock_guard lock(mutex_);
  woken_ = true;
  changed_.notify_all();
}

void Link::leave() {
  const std::lock_guard lock(mutex_);
  leaving_ = true;
  changed_.notify_all();
}

void Link::work() {
  std::unique_lock lock(mutex_);
  while (!leaving_) {
    woken_ = false;
    lock.unlock();
    const Status status = round();
    if (!status && status.error().retryable()) board_.reportLost(client_.address());
    lock.lock();
    if (leaving_) break;
    logChange(status);
    answering_ = status.ok();
    changed_.notify_all();
    changed_.wait_until(lock, nextRenewal_, [&] { return woken_ || leaving_; });
  }
  lock.unlock();
  left_(client_.revoke(board_.lease()).ok());
}

void Link::watch() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return answering_ || leaving_; });
    if (leaving_) return;
    lock.unlock();
    client_.watch([this] { wake(); });
    lock.lock();
    changed_.wait_for(lock, kRenewalInterval, [&] { return leaving_; });
  }
}

Status Link::round() {
  // A member that does not answer ends the round. A member that refuses a step may allow the
  // others.
  Status trouble;
  const auto silent = [&](const Status& status) {
    if (!status) trouble = status;
    return !status && status.error().retryable();
  };
  const Clock::time_point now = Clock::now();
  const std::vector<Board::Swap> swaps = board_.openSwaps(now);
  if (now >= nextRenewal_) {
    nextRenewal_ = now + kRenewalInterval;
    if (board_.presence() && silent(client_.renew(board_.lease()))) return trouble;
  }
  for (const Board::Swap& swap : swaps) {
    const Status answered = exchange(swap.write).status();
    if (silent(answered)) return trouble;
    if (answered) board_.endSwap(swap.id);
  }
  const Result<Snapshot> snapshot = exchange(std::nullopt);
  if (!snapshot) {
    board_.reportLost(client_.address());
    return snapshot.error();
  }
  silent(keepPresence(*snapshot));
  return trouble;
}

Status Link::keepPresence(const Snapshot& snapshot) {
  std::optional<Write> write = board_.presence();
  if (!write) return {};
  if (const auto stored = snapshot.entries.find(write->key); stored != snapshot.entries.end()) {
    write->entry.revision = stored->second.revision;
    if (write->entry == stored->second) return {};
  }
  // Two processes with one id would otherwise overwrite each other as fast as etcd lets them.
  if (write->entry.value == lastPut_ && Clock::now() < nextRepair_) return {};
  if (Status granted = client_.grant(board_.lease(), kLeaseTtl); !granted) return granted;
  if (const Result<Snapshot> put = exchange(write); !put) return put.error();
  lastPut_ = write->entry.value;
  nextRepair_ = nextRenewal_;
  return {};
}

Result<Snapshot> Link::exchange(const std::optional<Write>& write) {
  const std::uint64_t ticket = board_.ticket();
  Result<Snapshot> snapshot = client_.exchange(write);
  if (snapshot) board_.report(client_.address(), ticket, *snapshot);
  return snapshot;
}

void Link::logChange(const Status& status) {
  const std::string trouble = status ? "" : status.error().message();
  if (trouble == trouble_) return;
  trouble_ = trouble;
  if (status) {
    spdlog::info("etcd at {} works again", client_.address());
  } else {
    spdlog::log(status.error().retryable() ? spdlog::level::warn : spdlog::level::err,
                "etcd at {} {}", client_.address(), trouble);
  }
}

}  // namespace gantry::etcd
