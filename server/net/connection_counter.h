#pragma once

#include <gantry/result.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "server/base/sparse_log.h"
#include "server/net/proxied_clients.h"

namespace gantry::net {

/// A number that no other socket ever has, or 0 if `descriptor` is not a socket.
std::uint64_t cookieOf(int descriptor);

/// How a port shares out the descriptors that the process may open. It leaves 512 of them, or half,
/// to the log, the views, the HTTP port and the calls to other servers.
struct DescriptorPlan {
  static DescriptorPlan current();

  std::size_t silent = 0;  ///< For connections that have sent nothing yet.
  /// The allowance for each of: connections being refused, connections that are closing, and new
  /// connections at a full port.
  std::size_t spare = 0;
  std::size_t used = 0;  ///< The rest.
};

/// Counts the connections that gRPC has taken over. A connection is *used* once access control has
/// admitted one of its calls that needs an account. Only used connections count towards the limit.
/// The others are closed for new ones, oldest first, so idle unauthenticated clients keep no one
/// out, and a slave gets in at a full port.
///
/// gRPC does not tell when it closes a connection, so at the limit the kernel is asked which
/// descriptors are still the same sockets.
class ConnectionCounter {
 public:
  explicit ConnectionCounter(std::size_t maxConnections) : maxConnections_(maxConnections) {}

  // For the listener's thread.

  /// Counts `socket` in, unless no place can be made for it.
  Status admit(int socket, const TcpPeer& peer, const DescriptorPlan& plan);
  /// Forgets closed connections, if that matters. Returns whether it should soon be called again.
  bool tidy();
  /// Whether the connections that are still closing have used up their allowance.
  bool awaitsClosing(const DescriptorPlan& plan);

  // For any thread.

  /// Fails with kResourceExhausted if the connection is not used yet and the limit is reached.
  /// Another server's connection (`ofServer`) is exempt.
  Status noteUse(const TcpPeer& peer, bool ofServer);
  /// Counts a connection that is turned away, for whatever cause.
  void noteRefusal() { ++refusals_; }
  [[nodiscard]] std::uint64_t refusals() const { return refusals_; }
  /// The number of used connections, some of which may have closed.
  [[nodiscard]] std::size_t used() const { return used_; }

 private:
  using Clock = std::chrono::steady_clock;
  struct Connection {
    std::uint64_t cookie = 0;
    std::uint64_t serial = 0;
    TcpPeer peer;
    bool used = false;
  };
  struct Socket {
    int descriptor = -1;
    std::uint64_t cookie = 0;

    [[nodiscard]] bool isClosed() const { return cookieOf(descriptor) != cookie; }
  };

  // These need the mutex.
  void forget(int socket);
  void unlistUnused(int socket, const Connection& connection);
  void dismissOldestUnused();
  [[nodiscard]] Error fullError() const;

  std::size_t maxConnections_;
  std::mutex mutex_;
  std::size_t limit_ = maxConnections_;
  std::unordered_map<int, Connection> open_;  ///< By descriptor.
  std::map<std::uint64_t, int> unusedBySerial_;
  std::map<TcpPeer, int> unusedByPeer_;
  std::uint64_t serial_ = 0;
  std::atomic<std::size_t> used_ = 0;
  std::atomic<std::uint64_t> refusals_ = 0;
  SparseLog log_;
  // Only the listener's thread uses these.
  std::vector<Socket> closing_;
  Clock::time_point nextRecount_;
};

}  // namespace gantry::net
