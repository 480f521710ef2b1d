#include "server/net/proxied_clients.h"

#include <absl/strings/str_replace.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <utility>

#include "server/net/connection_counter.h"

namespace gantry::net {
namespace {

std::string bareHost(std::string_view host) {
  constexpr std::string_view kMapped = "::ffff:";
  if (host.starts_with(kMapped) && host.find('.') != std::string_view::npos) {
    host.remove_prefix(kMapped.size());
  }
  return std::string(host.substr(0, host.find('%')));
}

}  // namespace

TcpPeer TcpPeer::of(const sockaddr_storage& address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(reinterpret_cast<const sockaddr*>(&address), sizeof address, host.data(), host.size(),
              port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return {bareHost(host.data()), port.data()};
}

TcpPeer TcpPeer::named(const std::string& name) {
  const std::size_t begin = name.find(':') + 1;
  const std::size_t end = name.rfind(':');
  return {bareHost(absl::StrReplaceAll(name.substr(begin, end - begin),
                                       {{"%5B", ""}, {"%5D", ""}, {"[", ""}, {"]", ""}})),
          name.substr(end + 1)};
}

bool ProxiedClients::Connection::isOpen() const { return cookieOf(socket) == cookie; }

bool ProxiedClients::add(int socket, const TcpPeer& balancer, std::string client) {
  const std::lock_guard lock(mutex_);
  if (connections_.size() >= sweepAt_) {
    std::erase_if(connections_, [](const auto& entry) { return !entry.second.isOpen(); });
    sweepAt_ = std::max(kFewestToSweep, 2 * connections_.size());
  }
  const auto [entry, isNew] = connections_.try_emplace(balancer);
  if (!isNew && entry->second.isOpen()) return false;
  entry->second = {socket, cookieOf(socket), std::move(client)};
  return true;
}

std::string ProxiedClients::addressOf(const TcpPeer& peer) const {
  if (!trusts(peer.host)) return peer.host;
  const std::lock_guard lock(mutex_);
  const auto found = connections_.find(peer);
  // The balancer's own address may have rights that its client lacks.
  return found == connections_.end() ? "a client that has left" : found->second.client;
}

}  // namespace gantry::net
