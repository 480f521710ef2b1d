#include "server/access/request_budget.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace gantry::access {

RequestBudget::Share::~Share() {
  if (budget_ == nullptr) return;
  setUnread(0);
  add(-static_cast<std::int64_t>(requestBytes_));
  if (waiting_) budget_->waiting_.erase(*waiting_);
  --budget_->total_.streams;
  if (--account_->second.streams == 0) budget_->accounts_.erase(account_);
}

void RequestBudget::Share::add(std::int64_t bytes) {
  budget_->total_.bytes += bytes;
  account_->second.bytes += bytes;
}

void RequestBudget::Share::setUnread(std::uint64_t bytes, bool read) {
  if (budget_ == nullptr) return;
  std::list<Share*>& unread = account_->second.unread;
  const std::uint64_t before = std::exchange(unreadBytes_, bytes);
  add(static_cast<std::int64_t>(bytes - before));
  if (before != 0 && (bytes == 0 || read)) unread.erase(unread_);
  if (bytes != 0 && (before == 0 || read)) {
    unread_ = unread.insert(unread.end(), this);
    readMs_ = budget_->clock_.steadyMs();
  }
  if (bytes > before) budget_->evictOverLimit();
}

bool RequestBudget::Share::mustWait() const {
  if (budget_ == nullptr || !budget_->overdrawn(account_->second)) return false;
  std::list<Share*>& waiting = budget_->waiting_;
  if (!waiting_) waiting_ = waiting.insert(waiting.end(), const_cast<Share*>(this));
  return true;
}

Status RequestBudget::Share::hold(std::uint64_t requestBytes, bool fetches) {
  // Acknowledgements are smaller, and make room.
  constexpr std::uint64_t kSmallBytes = 4096;
  if (budget_ == nullptr) return {};
  const std::uint64_t taken = budget_->total_.bytes;
  const std::uint64_t limit = budget_->limits_.bytes;
  const bool large = requestBytes > kSmallBytes;
  if (((large || fetches) && budget_->overdrawn(account_->second)) || (large && taken >= limit)) {
    return Error(ErrorCode::kResourceExhausted,
                 fmt::format("{} bytes wait to be stored or read, and the server's "
                             "maxBytesInFlight is {}. Try again soon",
                             taken, limit));
  }
  add(static_cast<std::int64_t>(requestBytes - std::exchange(requestBytes_, requestBytes)));
  return {};
}

Status RequestBudget::admit(Share& share, const std::string& account) {
  const auto found = accounts_.find(account);
  const Usage none;
  const Usage& usage = found == accounts_.end() ? none : found->second;
  const auto full = [](std::string text) {
    return Error(ErrorCode::kResourceExhausted, std::move(text));
  };
  if (total_.streams >= limits_.streams) {
    return full(fmt::format("the server has {} open calls and streams, which is its maxStreams",
                            total_.streams));
  }
  if (usage.streams >=
      (account == kStrangers ? limits_.streamsOfStrangers : limits_.streamsOfAccount)) {
    return full(fmt::format(
        "the account has {} open calls and streams, which is its share of the server's maxStreams",
        usage.streams));
  }
  share.budget_ = this;
  share.account_ = found != accounts_.end() ? found : accounts_.emplace(account, Usage()).first;
  ++share.account_->second.streams;
  ++total_.streams;
  return {};
}

void RequestBudget::evictOldest(Usage& account) {
  Share& share = *account.unread.front();
  share.setUnread(0);
  share.evict();
  ++evictions_;
}

void RequestBudget::evictOverLimit() {
  while (total_.bytes > limits_.bytes) {
    // An account's last unread response stays, so that a response can be larger than the limit.
    const auto weight = [](const auto& entry) {
      return entry.second.unread.size() > 1 ? entry.second.bytes : 0;
    };
    auto& heaviest = *std::ranges::max_element(accounts_, {}, weight);
    if (weight(heaviest) == 0 || !overdrawn(heaviest.second)) return;
    evictOldest(heaviest.second);
  }
}

std::int64_t RequestBudget::poll() {
  std::int64_t idleMs = kNever;
  for (auto entry = accounts_.begin(); scarce() && entry != accounts_.end(); ++entry) {
    Usage& account = entry->second;
    while (overdrawn(account) && !account.unread.empty()) {
      const std::int64_t leftMs = account.unread.front()->readMs_ + kStallMs - clock_.steadyMs();
      if (leftMs > 0) {
        idleMs = std::min(idleMs, leftMs);
        break;
      }
      evictOldest(account);
    }
  }
  bool resumed = false;
  for (std::size_t left = waiting_.size(); left > 0 && !waiting_.empty() && !scarce(); --left) {
    Share& share = *waiting_.front();
    waiting_.pop_front();
    share.waiting_.reset();
    share.resume();
    resumed = true;
  }
  return resumed ? 0 : idleMs;
}

}  // namespace gantry::access
