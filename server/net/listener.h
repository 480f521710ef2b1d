#pragma once

#include <gantry/result.h>

#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "server/base/descriptor.h"
#include "server/base/sparse_log.h"
#include "server/net/connection_counter.h"
#include "server/net/proxied_clients.h"
#include "server/net/proxy_header.h"
#include "server/net/refusal.h"
#include "server/net/tls_options.h"
#include "wire/rate_limits.h"

namespace gantry::net {

/// Accepts connections on one port, takes the PROXY header of those from a listed load balancer,
/// tells TLS from plaintext by the first byte that each client sends, and turns away those that
/// `tlsMode`, `maxHandshakesPerSecond` or the ConnectionCounter rule out. It has a thread of its
/// own, which plays no part in a connection that it has handed over.
class Listener {
 public:
  struct Options {
    TlsMode tlsMode = TlsMode::kPermissive;
    std::uint32_t maxHandshakesPerSecond = 0;  ///< From one address.
  };
  /// Takes over a non-blocking socket, from which nothing but a PROXY header has been read.
  using HandOver = std::function<void(Descriptor socket, bool tls)>;

  /// `address` is `host:port`, with an IPv6 address in brackets. A name is bound at each of its
  /// addresses that this machine has.
  static Result<std::unique_ptr<Listener>> bind(const std::string& address, const Options& options,
                                                ProxiedClients& proxiedClients,
                                                ConnectionCounter& connections);
  /// Closes the port. Nothing is handed over once it returns.
  ~Listener();

  /// Without brackets.
  [[nodiscard]] const std::string& host() const { return host_; }
  [[nodiscard]] std::uint16_t port() const { return port_; }
  [[nodiscard]] bool isLoopback() const;
  /// One of the listening sockets.
  [[nodiscard]] int descriptor() const { return sockets_.front().get(); }
  void start(HandOver handOver);

 private:
  using Clock = std::chrono::steady_clock;
  /// A connection whose client has sent nothing yet.
  struct Silent {
    Descriptor socket;
    Clock::time_point since;
    TcpPeer peer;
    bool fromBalancer = false;  ///< `proxyProtocolFrom` lists the peer.
    std::optional<ProxyHeader> header;

    [[nodiscard]] const std::string& clientAddress() const {
      return fromBalancer && !header->source().empty() ? header->source() : peer.host;
    }
  };

  /// A connection that is being told why it is not served. Closing it at once could destroy that
  /// answer.
  struct Refused {
    Descriptor socket;
    Clock::time_point since;
    std::optional<Refusal> plaintext;
  };

  Listener(const Options& options, ProxiedClients& proxiedClients, ConnectionCounter& connections)
      : mode_(options.tlsMode),
        handshakes_(options.maxHandshakesPerSecond, 3.0 * options.maxHandshakesPerSecond),
        connections_(connections),
        proxiedClients_(proxiedClients) {}
  void run();
  void accept(int listening);
  /// Returns whether the connection is done with: handed over, refused, or ended by its client.
  bool classify(Silent& silent);
  /// Reads what has come of the PROXY header. Returns whether the connection can go on.
  bool readHeader(Silent& silent);
  /// Hands over or refuses a connection whose client has begun to speak.
  void decide(Silent& silent, bool tls);
  void refuse(Silent& silent, bool tls, Refusal::Code code, const std::string& cause);
  /// Returns whether the connection is done with.
  static bool answer(Refused& refused);

  TlsMode mode_;
  wire::RateLimits handshakes_;
  ConnectionCounter& connections_;
  DescriptorPlan plan_;
  ProxiedClients& proxiedClients_;
  SparseLog log_;
  std::string host_;
  std::uint16_t port_ = 0;
  std::vector<Descriptor> sockets_;
  Descriptor stop_{-1};
  HandOver handOver_;
  std::deque<Silent> silent_;    ///< Oldest first.
  std::deque<Refused> refused_;  ///< Oldest first.
  Clock::time_point pausedUntil_;
  std::thread thread_;
};

}  // namespace gantry::net
