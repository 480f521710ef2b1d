// The input is the first bytes of a load balancer's connection.
#include "server/net/address_list.h"
#include "server/net/proxy_header.h"
#include "test/fuzz/property.h"
#include "test/fuzz/targets.h"

namespace gantry::fuzz {

void proxy(std::string_view input) {
  using State = net::ProxyHeader::State;
  net::ProxyHeader whole;
  const std::size_t taken = whole.take(input);
  require(taken <= std::min(input.size(), net::ProxyHeader::kMaxBytes), "a header is bounded");
  require(whole.state() != State::kIncomplete || input.size() < net::ProxyHeader::kMaxBytes,
          "no more is awaited past the limit");

  net::ProxyHeader piecemeal;
  std::size_t at = 0;
  while (at < input.size() && piecemeal.state() == State::kIncomplete) {
    at += piecemeal.take(input.substr(at, 1));
  }
  require(piecemeal.state() == whole.state() && piecemeal.source() == whole.source() &&
              (whole.state() != State::kComplete || at == taken),
          "a header means the same however it is cut", input);

  net::AddressList all;
  requireOk(all.add("*"), "a star is a pattern");
  require(whole.source().empty() || all.contains(whole.source()), "a client is an address",
          whole.source());
}

}  // namespace gantry::fuzz
