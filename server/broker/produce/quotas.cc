#include "server/broker/produce/quotas.h"

#include <fmt/core.h>

#include <algorithm>

#include "wire/rules.h"

namespace gantry::broker {
namespace {

/// The allowance gathers meanwhile, so this costs no throughput, and it keeps refusals few.
constexpr std::int64_t kShortestWaitMs = 50;

}  // namespace

double TokenBucket::spentAt(std::int64_t nowMs) const {
  const double refill = static_cast<double>(nowMs - timeMs_) * static_cast<double>(rate_) / 1000;
  return std::max(spent_ - refill, 0.0);
}

void TokenBucket::advance(std::int64_t nowMs, std::uint64_t rate) {
  spent_ = rate == 0 ? 0 : spentAt(nowMs);
  // A lower rate shrinks the bucket, and must not turn what was allowed into a debt.
  if (rate < rate_) spent_ *= static_cast<double>(rate) / static_cast<double>(rate_);
  timeMs_ = nowMs;
  rate_ = rate;
}

std::int64_t TokenBucket::waitMs() const {
  const auto rate = static_cast<double>(rate_);
  if (rate_ == 0 || spent_ < rate) return 0;
  return static_cast<std::int64_t>((spent_ - rate) * 1000 / rate) + 1;
}

void TokenBucket::take(std::uint64_t tokens) {
  if (rate_ != 0) spent_ += static_cast<double>(tokens);
}

Quotas::Buckets* Quotas::refilled(ByName& all, const std::string& name, Quota quota,
                                  std::int64_t nowMs) {
  if (quota == Quota()) return nullptr;
  Buckets& buckets = all[name];
  buckets.messages.advance(nowMs, quota.messages);
  buckets.bytes.advance(nowMs, quota.bytes);
  return &buckets;
}

Status Quotas::admit(const Payers& payers, std::int64_t nowMs) {
  if (size() >= sweepAt_) forgetFull(nowMs);
  std::int64_t longestMs = 0;
  std::string cause;
  const auto look = [&](std::string_view kind, ByName& all, const std::string& name, Quota quota) {
    const Buckets* buckets = refilled(all, name, quota, nowMs);
    if (buckets == nullptr) return;
    const std::int64_t waitMs = std::max(buckets->messages.waitMs(), buckets->bytes.waitMs());
    if (waitMs <= longestMs) return;
    longestMs = waitMs;
    const bool counted = waitMs == buckets->messages.waitMs();
    cause = fmt::format("{} {} is over its quota of {} {} a second", kind, wire::quoted(name),
                        counted ? quota.messages : quota.bytes, counted ? "messages" : "bytes");
  };
  look("topic", topics_, payers.topic, payers.ofTopic);
  look("account", accounts_, payers.account, payers.ofAccount);
  if (longestMs == 0) return {};
  const std::chrono::milliseconds wait(std::max(longestMs, kShortestWaitMs));
  return Error(ErrorCode::kResourceExhausted,
               fmt::format("{}. Nothing was stored. Send again in {} ms, or raise the quota", cause,
                           wait.count()))
      .setRetryAfter(wait);
}

void Quotas::charge(const Payers& payers, std::uint64_t messages, std::uint64_t bytes,
                    std::int64_t nowMs) {
  for (Buckets* buckets : {refilled(topics_, payers.topic, payers.ofTopic, nowMs),
                           refilled(accounts_, payers.account, payers.ofAccount, nowMs)}) {
    if (buckets == nullptr) continue;
    buckets->messages.take(messages);
    buckets->bytes.take(bytes);
  }
}

void Quotas::forgetFull(std::int64_t nowMs) {
  for (ByName* all : {&topics_, &accounts_}) {
    absl::erase_if(*all, [&](const auto& entry) {
      return entry.second.messages.full(nowMs) && entry.second.bytes.full(nowMs);
    });
  }
  sweepAt_ = std::max(kFewestToSweep, 2 * size());
}

}  // namespace gantry::broker
