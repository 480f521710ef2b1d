#include "server/net/address_list.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "server/text/spelling.h"

namespace gantry::net {
namespace {

using Bits = absl::uint128;
using Bytes = std::array<std::uint8_t, 16>;
using Text = std::string_view;

constexpr Bits kFirstOfFour = absl::MakeUint128(0, 0xffff'0000'0000);
constexpr Bits kLastOfFour = absl::MakeUint128(0, 0xffff'ffff'ffff);

bool isFour(Bits bits) { return bits >= kFirstOfFour && bits <= kLastOfFour; }
bool hasColon(Text text) { return text.find(':') != Text::npos; }
Bits lowBits(std::size_t count) {
  return count == 128 ? absl::Uint128Max() : (Bits(1) << static_cast<int>(count)) - 1;
}

std::optional<Bits> parseAddress(Text text) {
  const std::string six = (hasColon(text) ? "" : "::ffff:") + std::string(text);
  Bytes bytes{};
  if ((!hasColon(text) && text.find('.') == Text::npos) || text.find('\0') != Text::npos ||
      inet_pton(AF_INET6, six.c_str(), bytes.data()) != 1) {
    return std::nullopt;
  }
  Bits bits = 0;
  for (const std::uint8_t byte : bytes) bits = bits << 8 | byte;
  return bits;
}

std::string formatAddress(Bits bits) {
  const bool four = isFour(bits);
  Bytes bytes{};
  for (auto byte = bytes.rbegin(); byte != bytes.rend(); ++byte, bits >>= 8) {
    *byte = static_cast<std::uint8_t>(bits);
  }
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(four ? AF_INET : AF_INET6, &bytes[four ? 12 : 0], text.data(), text.size());
}

std::optional<std::uint32_t> parseNumber(Text text, int base, std::uint32_t max) {
  std::uint32_t number = 0;
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number, base);
  if (error != std::errc() || stop != end || number > max) return std::nullopt;
  return number;
}

/// The values that one part of a pattern allows: `7`, `10-40` or `*`.
std::optional<std::pair<std::uint32_t, std::uint32_t>> parsePart(Text part, bool six) {
  const std::uint32_t max = six ? 0xffff : 0xff;
  if (part == "*") return std::pair(0U, max);
  const std::size_t dash = part.find('-');
  const auto first = parseNumber(part.substr(0, dash), six ? 16 : 10, max);
  const auto last =
      dash == Text::npos ? first : parseNumber(part.substr(dash + 1), six ? 16 : 10, max);
  if (!first || !last || *first > *last) return std::nullopt;
  return std::pair(*first, *last);
}

Error malformed() {
  return {ErrorCode::kInvalidArgument,
          "this is no address pattern. Write IP addresses such as 10.1.2.3, 10.1.0.0/16, 10.1.*.*, "
          "10.1.2.10-40, 10.1.2.{3,9} or fd00::/8, with commas between them"};
}

}  // namespace

Status AddressList::add(Text patterns) {
  std::size_t start = 0;
  bool inSet = false;
  for (std::size_t at = 0; at <= patterns.size(); ++at) {
    if (at == patterns.size() || (patterns[at] == ',' && !inSet)) {
      if (Status added = addPattern(trimmed(patterns.substr(start, at - start))); !added) {
        return added;
      }
      start = at + 1;
    } else if (patterns[at] == '{' || patterns[at] == '}') {
      inSet = patterns[at] == '{';
    }
  }
  return {};
}

Status AddressList::addPattern(Text pattern) {
  if (pattern.empty()) return {};
  if (pattern == "*" || pattern == "*.*.*.*" || pattern == "*:*:*:*:*:*:*:*") {
    addRange(kFirstOfFour, kLastOfFour);
    addRange(0, absl::Uint128Max());
    return {};
  }
  if (const std::size_t brace = pattern.find('{'); brace != Text::npos && pattern.ends_with('}')) {
    return addSet(pattern.substr(0, brace), pattern.substr(brace + 1, pattern.size() - brace - 2));
  }
  if (const std::size_t slash = pattern.find('/'); slash != Text::npos) {
    return addNetwork(pattern.substr(0, slash), pattern.substr(slash + 1));
  }
  if (pattern.find_first_of("*-") != Text::npos) return addWildcard(pattern);
  const std::optional<Bits> address = parseAddress(pattern);
  if (!address) return malformed();
  addRange(*address, *address);
  return {};
}

Status AddressList::addSet(Text head, Text members) {
  if (!head.ends_with('.') && !head.ends_with(':')) return malformed();
  const std::vector<std::string> parts = absl::StrSplit(std::string(members), ',');
  for (const std::string& part : parts) {
    const std::optional<Bits> address = parseAddress(std::string(head) + trimmed(part));
    if (!address || trimmed(part).empty()) return malformed();
    addRange(*address, *address);
  }
  return {};
}

Status AddressList::addNetwork(Text base, Text length) {
  const std::uint32_t width = hasColon(base) ? 128 : 32;
  const std::optional<Bits> first = parseAddress(base);
  const std::optional<std::uint32_t> fixed = parseNumber(length, 10, width);
  if (!first || !fixed) return malformed();
  const Bits hosts = lowBits(width - *fixed);
  if ((*first & hosts) != 0) {
    return Error(ErrorCode::kInvalidArgument,
                 "the address is not the first of its network. For the whole network, begin with " +
                     formatAddress(*first & ~hosts) + "; for one machine, drop the slash");
  }
  addRange(*first, *first | hosts);
  return {};
}

Status AddressList::addWildcard(Text pattern) {
  const bool six = hasColon(pattern);
  const std::string separator = six ? ":" : ".";
  const std::size_t width = six ? 16 : 8;
  const std::size_t count = six ? 8 : 4;
  std::vector<std::string> parts = absl::StrSplit(std::string(pattern), separator);
  const auto open =
      std::ranges::find_if(parts, [](Text part) { return part.find_first_of("*-") != Text::npos; });
  const auto values = parsePart(*open, six);
  const auto isPart = [&](Text part) { return parsePart(part, six).has_value(); };
  // RocketMQ takes no wildcard in the first part, where `*.1.2.3` would let everybody in.
  if (open == parts.begin() || !std::all_of(open, parts.end(), isPart) ||
      (six && pattern.find('.') != Text::npos)) {
    return malformed();
  }
  std::fill(open, parts.end(), "0");
  const std::ptrdiff_t place = open - parts.begin();
  // Parts may be left out at the end, unless `::` already stands for those that are missing.
  if (pattern.find("::") == Text::npos && parts.size() < count) parts.resize(count, "0");
  const std::optional<Bits> base = parseAddress(absl::StrJoin(parts, separator));
  if (!base) return malformed();
  const int shift = static_cast<int>((parts.size() - place - 1) * width);
  addRange(*base | Bits(values->first) << shift,
           *base | Bits(values->second) << shift | lowBits(shift));
  return {};
}

void AddressList::addRange(Bits from, Bits to) {
  const bool six = !isFour(from) || !isFour(to);
  Address first(six, from);
  Address last(six, to);
  auto next = ranges_.upper_bound(first);
  if (next != ranges_.begin() && std::prev(next)->second >= first) --next;
  for (; next != ranges_.end() && next->first <= last; next = ranges_.erase(next)) {
    first = std::min(first, next->first);
    last = std::max(last, next->second);
  }
  ranges_.emplace(first, last);
}

bool AddressList::contains(Text address) const {
  if (empty()) return false;
  const std::optional<Bits> bits = parseAddress(address);
  if (!bits) return false;
  const Address wanted(!isFour(*bits), *bits);
  const auto next = ranges_.upper_bound(wanted);
  return next != ranges_.begin() && std::prev(next)->second >= wanted;
}

std::vector<std::string> AddressList::describe() const {
  std::vector<std::string> texts;
  texts.reserve(ranges_.size());
  for (const auto& [first, last] : ranges_) {
    texts.push_back(formatAddress(first.second));
    if (first != last) texts.back() += " to " + formatAddress(last.second);
  }
  return texts;
}

}  // namespace gantry::net
