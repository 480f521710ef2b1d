#include "server/broker/journal/log_cache.h"

namespace gantry::broker {
namespace {

constexpr std::uint64_t kLapBytes = 32 << 20;

store::LogOffset blockOf(store::LogOffset offset) {
  return store::LogOffset{raw(offset) - raw(offset) % LogCache::kBlockBytes};
}

}  // namespace

void LogCache::noteSync(store::LogOffset synced, std::int64_t steadyMs) {
  if (lapStart_ && synced - *lapStart_ < kLapBytes) return;
  if (lapStart_ &&
      (synced - *lapStart_) * 1000 >= kFloodBytesPerSecond * (steadyMs - lapStartMs_)) {
    for (auto block = blockOf(*lapStart_); block < blockOf(synced); block = block + kBlockBytes) {
      pass(block);
    }
  }
  lapStart_ = synced;
  lapStartMs_ = steadyMs;
}

void LogCache::readAhead(store::LogOffset from, store::LogOffset until) {
  for (auto block = blockOf(from); block < until; block = block + kBlockBytes) {
    if (pass(block)) advise_(Hint::kPrefetch, block);
  }
}

bool LogCache::pass(store::LogOffset block) {
  const bool known = std::erase(window_, block) > 0;
  window_.push_back(block);
  if (window_.size() * kBlockBytes > kWindowBytes) {
    advise_(Hint::kEvict, window_.front());
    window_.pop_front();
  }
  return !known;
}

std::shared_ptr<void> LogCache::setAside(std::size_t bytes) {
  if (asideBytes_ > 0 && asideBytes_ + bytes > kMaxAsideBytes) return nullptr;
  asideBytes_ += bytes;
  return {this, [this, bytes](void*) { asideBytes_ -= bytes; }};
}

}  // namespace gantry::broker
