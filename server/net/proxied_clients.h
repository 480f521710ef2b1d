#pragma once

#include <gantry/result.h>
#include <sys/socket.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "server/net/address_list.h"

namespace gantry::net {

/// The far end of a TCP connection.
struct TcpPeer {
  /// Numeric, without a scope. An IPv4 address that is mapped into IPv6 is spelled as IPv4.
  std::string host;
  std::string port;

  static TcpPeer of(const sockaddr_storage& address);
  /// gRPC names a peer as `ipv4:10.0.0.1:5000` or `ipv6:%5B::1%5D:5000`.
  static TcpPeer named(const std::string& name);

  auto operator<=>(const TcpPeer&) const = default;
};

/// Which client is behind each connection of a load balancer. gRPC knows a connection only by its
/// peer, so the listener notes here what each PROXY header said. For any thread.
class ProxiedClients {
 public:
  /// Lists the load balancers, as address patterns. Call it before all else.
  Status trust(std::string_view patterns) { return balancers_.add(patterns); }
  [[nodiscard]] bool trusts(std::string_view host) const { return balancers_.contains(host); }

  /// Fails if an open connection has the same peer, since their calls could not be told apart.
  [[nodiscard]] bool add(int socket, const TcpPeer& balancer, std::string client);
  /// The address of the client behind the connection from `peer`.
  [[nodiscard]] std::string addressOf(const TcpPeer& peer) const;

 private:
  struct Connection {
    int socket = -1;
    std::uint64_t cookie = 0;
    std::string client;

    [[nodiscard]] bool isOpen() const;
  };

  static constexpr std::size_t kFewestToSweep = 1024;

  AddressList balancers_;
  mutable std::mutex mutex_;
  /// gRPC does not tell when it closes a connection, so entries are swept whenever their number has
  /// doubled.
  std::map<TcpPeer, Connection> connections_;
  std::size_t sweepAt_ = kFewestToSweep;
};

}  // namespace gantry::net
