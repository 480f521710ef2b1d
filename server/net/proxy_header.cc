#include "server/net/proxy_header.h"

#include <absl/strings/str_split.h>
#include <arpa/inet.h>

#include <array>
#include <charconv>
#include <cstdint>
#include <vector>

namespace gantry::net {
namespace {

constexpr std::string_view kTextSignature = "PROXY ";
constexpr std::string_view kBinarySignature{"\r\n\r\n\0\r\nQUIT\n", 12};

/// Whether `bytes` begin with `signature`, or still may.
bool mayBeginWith(std::string_view bytes, std::string_view signature) {
  return signature.starts_with(bytes.substr(0, signature.size()));
}

std::string numericAddress(int family, const void* bits) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(family, bits, text.data(), text.size());
  return text.data();
}

/// In its usual spelling, or empty if `text` is no address of `family`.
std::string parseProxiedAddress(int family, const std::string& text) {
  in6_addr bits{};
  const bool valid =
      text.find('\0') == std::string::npos && inet_pton(family, text.c_str(), &bits) == 1;
  return valid ? numericAddress(family, &bits) : "";
}

bool isProxiedPort(const std::string& text) {
  std::uint16_t port = 0;
  std::from_chars(text.data(), text.data() + text.size(), port);
  return std::to_string(port) == text;
}

}  // namespace

bool ProxyHeader::begins(std::string_view first) {
  return first.size() >= kTellingBytes &&
         (mayBeginWith(first, kTextSignature) || mayBeginWith(first, kBinarySignature));
}

std::size_t ProxyHeader::take(std::string_view bytes) {
  const std::size_t before = received_.size();
  received_ += bytes.substr(0, kMaxBytes - before);
  std::size_t length = 0;
  if (mayBeginWith(received_, kTextSignature)) {
    length = parseText();
  } else if (mayBeginWith(received_, kBinarySignature)) {
    length = parseBinary();
  } else {
    state_ = State::kAbsent;
  }
  if (length == 0) return state_ == State::kIncomplete ? received_.size() - before : 0;
  state_ = State::kComplete;
  return length - before;
}

std::size_t ProxyHeader::parseText() {
  constexpr std::size_t kLongestLine = 107;
  const std::size_t end = std::string_view(received_).substr(0, kLongestLine).find("\r\n");
  if (end == std::string_view::npos) {
    return received_.size() < kLongestLine ? 0 : reject("has no CRLF in its first 107 bytes");
  }
  const std::vector<std::string> words = absl::StrSplit(received_.substr(0, end), ' ');
  if (words[1] == "UNKNOWN") return end + 2;
  const int family = words[1] == "TCP4" ? AF_INET : AF_INET6;
  if (words.size() != 6 || (words[1] != "TCP4" && words[1] != "TCP6") ||
      parseProxiedAddress(family, words[2]).empty() ||
      parseProxiedAddress(family, words[3]).empty() || !isProxiedPort(words[4]) ||
      !isProxiedPort(words[5])) {
    return reject("is not TCP4 or TCP6, two such addresses and two ports");
  }
  source_ = parseProxiedAddress(family, words[2]);
  return end + 2;
}

std::size_t ProxyHeader::parseBinary() {
  constexpr std::size_t kFixedBytes = 16;
  constexpr unsigned kLocal = 0x20;
  constexpr unsigned kProxied = 0x21;
  constexpr unsigned kTcp4 = 0x11;
  constexpr unsigned kTcp6 = 0x21;
  if (received_.size() < kFixedBytes) return 0;
  const auto byteAt = [&](std::size_t at) -> unsigned {
    return static_cast<unsigned char>(received_[at]);
  };
  const unsigned command = byteAt(12);
  const unsigned transport = byteAt(13);
  const std::size_t length = kFixedBytes + (byteAt(14) << 8 | byteAt(15));
  if (command != kLocal && command != kProxied) return reject("has an unknown version or command");
  if (length > kMaxBytes) return reject("is longer than the limit of 4096 bytes");
  if (received_.size() < length) return 0;
  if (command == kLocal) return length;
  if (transport >> 4 > 3 || (transport & 0xf) > 2) return reject("has an unknown address family");
  if (transport != kTcp4 && transport != kTcp6) return length;
  // Two addresses and two ports.
  if (length < kFixedBytes + (transport == kTcp4 ? 12 : 36)) {
    return reject("is too short for its addresses");
  }
  source_ = numericAddress(transport == kTcp4 ? AF_INET : AF_INET6, &received_[kFixedBytes]);
  return length;
}

std::size_t ProxyHeader::reject(std::string_view fault) {
  state_ = State::kInvalid;
  fault_ = fault;
  return 0;
}

}  // namespace gantry::net
