#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace gantry::rpc::rocketmq {

/// What each poller of a push consumer was last sent, until it polls again. Java and Go do not say
/// when an answer was lost on its way, and their heartbeats would keep its leases alive for hours.
///
/// A client is its Caller::key(). Its connections tell nothing, since a proxy may open one for each
/// call. The sign of a break is that its Telemetry stream ends or is replaced.
class LastDeliveries {
 public:
  /// One generation of a client's Telemetry stream. It becomes true when the next begins.
  using StreamChanged = std::shared_ptr<const bool>;

  struct Delivery {
    std::int64_t steadyMs = 0;
    std::vector<std::string> receipts;
    std::shared_ptr<const bool> written;  ///< Becomes true with the answer's last frame.
    /// From the start of the poll, which may outlive its connection at the client's end.
    StreamChanged streamChanged;
  };

  StreamChanged watchStream(const std::string& client, std::int64_t steadyMs);
  void note(const std::string& client, const std::string& poller, Delivery delivery);
  void noteStreamChange(const std::string& client);
  /// Call it at each poll. Returns the receipts of earlier deliveries that may not have arrived.
  std::vector<std::string> takeInDoubt(const std::string& client, const std::string& poller);

 private:
  void sweep(std::int64_t steadyMs);

  /// By client and poller. A poll that its client has given up may be answered beside the next.
  std::multimap<std::pair<std::string, std::string>, Delivery> deliveries_;
  std::map<std::string, std::weak_ptr<bool>> streams_;
  std::int64_t sweepMs_ = 0;
};

}  // namespace gantry::rpc::rocketmq
