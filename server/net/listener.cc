#include "server/net/listener.h"

#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <span>
#include <system_error>
#include <utility>

#include "wire/address.h"
#include "wire/rules.h"

namespace gantry::net {
namespace {

using namespace std::chrono_literals;

constexpr unsigned char kTlsHandshake = 0x16;
/// How long a new connection may stay silent, unless its place is needed.
constexpr auto kPatience = 10s;
constexpr auto kPause = 100ms;
constexpr auto kPauseForClosing = 1ms;

void setOption(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

/// Ends a connection 90 s after its peer's host has vanished. The kernel answers these probes, so
/// unlike gRPC's pings they spare a client that is only busy or stopped in a debugger.
void keepAlive(int socket) {
  setOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  setOption(socket, IPPROTO_TCP, TCP_KEEPIDLE, 60);
  setOption(socket, IPPROTO_TCP, TCP_KEEPINTVL, 10);
  setOption(socket, IPPROTO_TCP, TCP_KEEPCNT, 3);
}

bool sendAll(const Descriptor& socket, std::string_view bytes) {
  return send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
}

bool isOnLoopback(const Descriptor& socket) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  getsockname(socket.get(), reinterpret_cast<sockaddr*>(&storage), &size);
  if (storage.ss_family == AF_INET) {
    return ntohl(reinterpret_cast<sockaddr_in*>(&storage)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  const in6_addr& address = reinterpret_cast<sockaddr_in6*>(&storage)->sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&address) ||
         (IN6_IS_ADDR_V4MAPPED(&address) && address.s6_addr[12] == IN_LOOPBACKNET);
}

/// Calls `serve` for each connection that has an event, and drops those that it is done with.
template <typename Connection, typename Serve>
void serveReady(std::deque<Connection>& connections, std::span<const pollfd> events, Serve serve) {
  std::deque<Connection> left;
  for (std::size_t i = 0; i < connections.size(); ++i) {
    if (events[i].revents == 0 || !serve(connections[i])) left.push_back(std::move(connections[i]));
  }
  connections = std::move(left);
}

in_port_t& portIn(sockaddr* address) {
  return address->sa_family == AF_INET6 ? reinterpret_cast<sockaddr_in6*>(address)->sin6_port
                                        : reinterpret_cast<sockaddr_in*>(address)->sin_port;
}

/// Returns 0 or the error number. Port 0 is replaced with the one that was bound.
int listenAt(const addrinfo& candidate, std::uint16_t& port, std::vector<Descriptor>& sockets) {
  sockaddr_storage storage{};
  std::memcpy(&storage, candidate.ai_addr, candidate.ai_addrlen);
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = candidate.ai_addrlen;
  portIn(address) = htons(port);
  Descriptor listening(socket(candidate.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (listening.get() < 0) return errno;
  // A restart must not wait for the last run's connections to time out.
  setOption(listening.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  // The kernel holds a silent connection for a second, so it seldom displaces a real client.
  setOption(listening.get(), IPPROTO_TCP, TCP_DEFER_ACCEPT, 1);
  if (candidate.ai_family == AF_INET6) setOption(listening.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (::bind(listening.get(), address, size) != 0 || listen(listening.get(), SOMAXCONN) != 0 ||
      getsockname(listening.get(), address, &size) != 0) {
    return errno;
  }
  port = ntohs(portIn(address));
  sockets.push_back(std::move(listening));
  return 0;
}

/// A name can resolve to the same address twice.
bool repeatsEarlier(const addrinfo* first, const addrinfo* candidate) {
  for (; first != candidate; first = first->ai_next) {
    if (first->ai_addrlen == candidate->ai_addrlen &&
        std::memcmp(first->ai_addr, candidate->ai_addr, first->ai_addrlen) == 0) {
      return true;
    }
  }
  return false;
}

std::string whyNotBound(int error) {
  switch (error) {
    case EADDRINUSE: return "the port is in use. Stop what holds it, or choose another";
    case EADDRNOTAVAIL: return "this machine has no such address";
    case EACCES: return "this user may not bind the port. Choose one from 1024";
    default: return std::generic_category().message(error);
  }
}

}  // namespace

Result<std::unique_ptr<Listener>> Listener::bind(const std::string& address, const Options& options,
                                                 ProxiedClients& proxiedClients,
                                                 ConnectionCounter& connections) {
  const auto failure = [&](std::string_view cause) {
    return Error(ErrorCode::kUnavailable,
                 fmt::format("cannot listen on {}: {}", wire::quoted(address), cause));
  };
  std::unique_ptr<Listener> listener(new Listener(options, proxiedClients, connections));
  const wire::Authority parts(address);
  const std::optional<std::uint16_t> port = parts.portNumber();
  if (!port) return failure("it is not of the form HOST:PORT");
  listener->port_ = *port;
  const std::string& host = listener->host_ = parts.host;

  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found); error != 0) {
    return failure(fmt::format("the host does not resolve: {}", gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> cleanup(found, freeaddrinfo);
  int error = 0;
  for (const addrinfo* candidate = found; candidate != nullptr; candidate = candidate->ai_next) {
    if (repeatsEarlier(found, candidate)) continue;
    error = listenAt(*candidate, listener->port_, listener->sockets_);
    // `localhost` may name an IPv6 address on a machine without IPv6.
    if (error != 0 && error != EADDRNOTAVAIL && error != EAFNOSUPPORT) {
      return failure(whyNotBound(error));
    }
  }
  if (listener->sockets_.empty()) return failure(whyNotBound(error));
  listener->stop_ = Descriptor(eventfd(0, EFD_CLOEXEC));
  if (listener->stop_.get() < 0) return failure(whyNotBound(errno));
  return listener;
}

Listener::~Listener() {
  if (!thread_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

bool Listener::isLoopback() const { return std::ranges::all_of(sockets_, isOnLoopback); }

void Listener::start(HandOver handOver) {
  handOver_ = std::move(handOver);
  thread_ = std::thread([this] { run(); });
  pthread_setname_np(thread_.native_handle(), "gantry-accept");
}

void Listener::run() {
  for (;;) {
    const Clock::time_point now = Clock::now();
    plan_ = DescriptorPlan::current();
    while (!silent_.empty() && silent_.front().since + kPatience <= now) silent_.pop_front();
    while (!refused_.empty() && refused_.front().since + kPatience <= now) refused_.pop_front();
    const bool full = connections_.tidy();

    // While the listener does not accept, clients wait in the kernel's backlog.
    const bool closing = connections_.awaitsClosing(plan_);
    const bool accepts = now >= pausedUntil_ && !closing;
    std::vector<pollfd> watched = {{.fd = stop_.get(), .events = POLLIN}};
    for (const Refused& refused : refused_) watched.push_back({refused.socket.get(), POLLIN});
    for (const Silent& silent : silent_) watched.push_back({silent.socket.get(), POLLIN});
    const std::size_t firstListening = watched.size();
    if (accepts) {
      for (const Descriptor& socket : sockets_) watched.push_back({socket.get(), POLLIN});
    }
    const bool idle = accepts && !full && silent_.empty() && refused_.empty();
    const std::chrono::milliseconds pause = closing ? kPauseForClosing : kPause;
    poll(watched.data(), watched.size(), idle ? -1 : static_cast<int>(pause.count()));
    if (watched.front().revents != 0) return;

    const std::span<const pollfd> events(watched);
    const std::size_t refusals = refused_.size();
    serveReady(refused_, events.subspan(1), answer);
    serveReady(silent_, events.subspan(1 + refusals),
               [this](Silent& silent) { return classify(silent); });
    for (std::size_t i = firstListening; i < watched.size(); ++i) {
      if (watched[i].revents != 0) accept(watched[i].fd);
    }
  }
}

void Listener::accept(int listening) {
  sockaddr_storage from{};
  socklen_t size = sizeof from;
  Descriptor socket(
      accept4(listening, reinterpret_cast<sockaddr*>(&from), &size, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (socket.get() < 0) {
    // Any other error concerns one connection, which it has removed from the backlog.
    if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
      log_.warn("descriptors",
                "connections wait for lack of file descriptors. Raise the limit (ulimit -n)");
      pausedUntil_ = Clock::now() + kPause;
    }
    return;
  }
  setOption(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  keepAlive(socket.get());
  Silent silent{std::move(socket), Clock::now(), TcpPeer::of(from)};
  silent.fromBalancer = proxiedClients_.trusts(silent.peer.host);
  if (silent.fromBalancer) silent.header.emplace();
  if (classify(silent)) return;
  while (silent_.size() >= plan_.silent) silent_.pop_front();
  silent_.push_back(std::move(silent));
}

bool Listener::classify(Silent& silent) {
  for (;;) {
    if (silent.header && silent.header->state() == ProxyHeader::State::kIncomplete) {
      if (!readHeader(silent)) return true;
      if (silent.header->state() == ProxyHeader::State::kIncomplete) return false;
    }
    std::array<char, ProxyHeader::kTellingBytes> first{};
    const ssize_t peeked = recv(silent.socket.get(), first.data(), first.size(), MSG_PEEK);
    if (peeked <= 0) return peeked == 0 || (errno != EAGAIN && errno != EINTR);
    if (silent.header || !ProxyHeader::begins({first.data(), first.data() + peeked})) {
      decide(silent, first[0] == kTlsHandshake);
      return true;
    }
    // The header is read only to get at the client behind it, which is then told the cause.
    log_.warn("unlisted balancer",
              fmt::format("{0} sends a PROXY header, so its connections are refused. If it "
                          "is a load balancer, add {0} to proxyProtocolFrom",
                          silent.peer.host));
    silent.header.emplace();
  }
}

bool Listener::readHeader(Silent& silent) {
  std::array<char, ProxyHeader::kMaxBytes> bytes{};
  const ssize_t peeked = recv(silent.socket.get(), bytes.data(), bytes.size(), MSG_PEEK);
  if (peeked <= 0) return peeked < 0 && (errno == EAGAIN || errno == EINTR);
  const std::size_t taken = silent.header->take({bytes.data(), bytes.data() + peeked});
  if (silent.header->state() == ProxyHeader::State::kInvalid) {
    log_.warn("bad PROXY header", fmt::format("refused a connection from {}: its PROXY header {}",
                                              silent.peer.host, silent.header->fault()));
    return false;
  }
  return taken == 0 || std::cmp_equal(recv(silent.socket.get(), bytes.data(), taken, 0), taken);
}

void Listener::decide(Silent& silent, bool tls) {
  const int socket = silent.socket.get();
  if (silent.header && !silent.fromBalancer) {
    refuse(silent, tls, Refusal::kUnauthenticated,
           "the connection begins with a PROXY header, and the server's proxyProtocolFrom does not "
           "list its sender");
  } else if (silent.header && silent.header->state() == ProxyHeader::State::kAbsent) {
    // Guessing would let a client write its own header, through a balancer that adds none.
    refuse(silent, tls, Refusal::kUnauthenticated,
           "the connection has no PROXY header, though the server's proxyProtocolFrom lists its "
           "address");
  } else if (mode_ == (tls ? TlsMode::kOff : TlsMode::kRequired)) {
    refuse(silent, tls, Refusal::kUnauthenticated,
           tls ? "the client uses TLS, and the server has tlsMode=off"
               : "the client uses plaintext, and the server requires TLS (tlsMode=required)");
  } else if (tls && !handshakes_.take(wire::rateKeyOf(silent.clientAddress()),
                                      Clock::now().time_since_epoch() / 1ms)) {
    refuse(silent, tls, Refusal::kResourceExhausted,
           "its address is past the server's maxHandshakesPerSecond");
  } else if (silent.header && !proxiedClients_.add(socket, silent.peer, silent.clientAddress())) {
    refuse(silent, tls, Refusal::kUnavailable,
           "the load balancer has another connection from the same port. Let it dial only one "
           "address of this server");
  } else if (const Status placed = connections_.admit(socket, silent.peer, plan_); !placed) {
    refuse(silent, tls, Refusal::kResourceExhausted, placed.error().message());
  } else {
    handOver_(std::move(silent.socket), tls);
  }
}

void Listener::refuse(Silent& silent, bool tls, Refusal::Code code, const std::string& cause) {
  connections_.noteRefusal();
  log_.warn(cause, fmt::format("refused a connection from {}: {}", silent.clientAddress(), cause));
  while (refused_.size() >= plan_.spare) refused_.pop_front();
  Refused& refused = refused_.emplace_back(Refused{std::move(silent.socket), Clock::now()});
  if (tls) {
    const std::string_view otherwise = mode_ == TlsMode::kOff ? kTlsIsOff : kTlsIsDenied;
    sendAll(refused.socket, code == Refusal::kResourceExhausted ? kTlsIsFull : otherwise);
  } else {
    refused.plaintext.emplace(code, cause);
  }
}

bool Listener::answer(Refused& refused) {
  std::array<char, 16 << 10> bytes{};
  const ssize_t size = recv(refused.socket.get(), bytes.data(), bytes.size(), 0);
  if (size <= 0) return size == 0 || (errno != EAGAIN && errno != EINTR);
  return !refused.plaintext ||
         !sendAll(refused.socket, refused.plaintext->answer({bytes.data(), bytes.data() + size}));
}

}  // namespace gantry::net
