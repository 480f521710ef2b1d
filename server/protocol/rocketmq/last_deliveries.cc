#include "server/protocol/rocketmq/last_deliveries.h"

#include "server/protocol/rocketmq/producers.h"

namespace gantry::rpc::rocketmq {

void LastDeliveries::sweep(std::int64_t steadyMs) {
  // A consumer that has been away for this long has lost its leases anyway.
  constexpr std::int64_t kKeptMs = 4 * kClientTimeoutMs;
  if (steadyMs < sweepMs_) return;
  std::erase_if(deliveries_,
                [&](const auto& entry) { return entry.second.steadyMs + kKeptMs <= steadyMs; });
  std::erase_if(streams_, [](const auto& entry) { return entry.second.expired(); });
  sweepMs_ = steadyMs + kClientTimeoutMs;
}

LastDeliveries::StreamChanged LastDeliveries::watchStream(const std::string& client,
                                                          std::int64_t steadyMs) {
  sweep(steadyMs);
  std::weak_ptr<bool>& current = streams_[client];
  std::shared_ptr<bool> changed = current.lock();
  if (!changed) current = changed = std::make_shared<bool>(false);
  return changed;
}

void LastDeliveries::note(const std::string& client, const std::string& poller, Delivery delivery) {
  deliveries_.emplace(std::pair(client, poller), std::move(delivery));
}

void LastDeliveries::noteStreamChange(const std::string& client) {
  const auto stream = streams_.extract(client);
  if (!stream) return;
  if (const std::shared_ptr<bool> changed = stream.mapped().lock()) *changed = true;
}

std::vector<std::string> LastDeliveries::takeInDoubt(const std::string& client,
                                                     const std::string& poller) {
  std::vector<std::string> receipts;
  while (const auto last = deliveries_.extract({client, poller})) {
    const Delivery& delivery = last.mapped();
    if (*delivery.written && !*delivery.streamChanged) continue;
    receipts.insert(receipts.end(), delivery.receipts.begin(), delivery.receipts.end());
  }
  return receipts;
}

}  // namespace gantry::rpc::rocketmq
