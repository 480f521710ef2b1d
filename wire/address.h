#pragma once

#include <absl/strings/ascii.h>
#include <arpa/inet.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace gantry::wire {

/// The parts of `host:port` or `[host]:port`, unchecked. `port` is empty if it is missing.
struct Authority {
  explicit Authority(std::string_view text) {
    const std::size_t colon = text.ends_with(']') ? std::string_view::npos : text.rfind(':');
    host = hostAsWritten = text.substr(0, colon);
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
    if (colon != std::string_view::npos) port = text.substr(colon + 1);
  }

  [[nodiscard]] std::optional<std::uint16_t> portNumber() const {
    std::uint16_t number = 0;
    const char* const end = port.data() + port.size();
    const auto [parsed, error] = std::from_chars(port.data(), end, number);
    return error == std::errc() && parsed == end ? std::optional(number) : std::nullopt;
  }

  std::string_view hostAsWritten;
  std::string_view host;  ///< Without brackets.
  std::string_view port;
};

/// Where a server listens, or is reached.
struct Address {
  std::string host;  ///< A name or an IP address, without brackets.
  std::uint16_t port = 0;

  /// `host:port`, with an IPv6 address in brackets.
  static std::optional<Address> parse(std::string_view text) {
    constexpr std::size_t kMaxHostBytes = 255;
    const Authority parts(text);
    const auto allowed = [bracketed = parts.host != parts.hostAsWritten](char c) {
      return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_' || (c == ':' && bracketed);
    };
    const std::optional<std::uint16_t> port = parts.portNumber();
    if (!port || parts.host.empty() || parts.host.size() > kMaxHostBytes ||
        !std::ranges::all_of(parts.host, allowed)) {
      return {};
    }
    return Address{std::string(parts.host), *port};
  }

  [[nodiscard]] std::string text() const {
    return (host.find(':') == std::string::npos ? host : "[" + host + "]") + ":" +
           std::to_string(port);
  }

  /// Whether the host stands for all of a machine's addresses, so that no other machine can dial
  /// it.
  [[nodiscard]] bool isWildcard() const {
    in_addr four{};
    in6_addr six{};
    if (inet_aton(host.c_str(), &four) == 1) return four.s_addr == INADDR_ANY;
    return inet_pton(AF_INET6, host.c_str(), &six) == 1 && IN6_IS_ADDR_UNSPECIFIED(&six);
  }
};

/// Whether `text` is an address that can be dialled, which port 0 cannot.
inline bool isHostAndPort(std::string_view text) {
  const std::optional<Address> address = Address::parse(text);
  return address && address->port != 0;
}

}  // namespace gantry::wire
