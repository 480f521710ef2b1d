// The header in which a load balancer names a connection's client.
#include "server/net/proxy_header.h"

#include <gmock/gmock.h>

namespace gantry::rpc {
namespace {

using namespace std::string_literals;

std::string binaryHeader(char command, char transport, const std::string& block) {
  return "\r\n\r\n\0\r\nQUIT\n"s + command + transport + static_cast<char>(block.size() >> 8) +
         static_cast<char>(block.size()) + block;
}

const std::string kBlockOfIpv4 = "\xc0\x00\x02\x07\x0a\x00\x00\x01\x59\xd8\x1f\x91"s;

/// What a header says, and what it leaves of `bytes`, when they come in pieces of that size.
std::string readInPieces(const std::string& bytes, std::size_t pieceBytes) {
  net::ProxyHeader header;
  std::size_t at = 0;
  while (at < bytes.size() && header.state() == net::ProxyHeader::State::kIncomplete) {
    at += header.take(bytes.substr(at, pieceBytes));
  }
  switch (header.state()) {
    case net::ProxyHeader::State::kComplete: return header.source() + "|" + bytes.substr(at);
    case net::ProxyHeader::State::kIncomplete: return "incomplete";
    case net::ProxyHeader::State::kAbsent: return "absent";
    case net::ProxyHeader::State::kInvalid: break;
  }
  return std::string(header.fault());
}

TEST(ProxyHeaderTest, BothVersionsGiveTheClientAndLeaveWhatFollows) {
  const std::string six = "\x20\x01\x0d\xb8"s + std::string(11, '\0') + "\x07";
  const std::string widest = "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"PROXY TCP4 192.0.2.7 10.0.0.1 0 65535\r\n", "192.0.2.7"},
      {"PROXY TCP6 2001:DB8:0::7 ::1 23000 8081\r\n", "2001:db8::7"},
      {"PROXY UNKNOWN\r\n", ""},
      {"PROXY UNKNOWN " + widest + " " + widest + " 65535 65535\r\n", ""},
      {binaryHeader(0x21, 0x11, kBlockOfIpv4), "192.0.2.7"},
      {binaryHeader(0x21, 0x11, kBlockOfIpv4 + std::string(4068, '\x04')), "192.0.2.7"},
      {binaryHeader(0x21, 0x21, six + std::string(20, '\1')), "2001:db8::7"},
      {binaryHeader(0x20, 0x00, ""), ""},
      {binaryHeader(0x20, 0x11, kBlockOfIpv4), ""},
      {binaryHeader(0x21, 0x31, std::string(216, 'x')), ""},
  };
  for (const auto& [header, client] : cases) {
    EXPECT_TRUE(net::ProxyHeader::begins(header.substr(0, net::ProxyHeader::kTellingBytes)));
    for (const std::size_t pieceBytes : {1, 7, 10000}) {
      EXPECT_EQ(readInPieces(header + "PRI *\r\n", pieceBytes), client + "|PRI *\r\n") << header;
    }
    EXPECT_EQ(readInPieces(header.substr(0, header.size() - 1), 5), "incomplete");
  }
}

TEST(ProxyHeaderTest, AnythingElseIsAbsentOrInvalid) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"PRI * HTTP/2.0\r\n", "absent"},
      {"\x16\x03\x01", "absent"},
      {"PROXY \r\n", "is not TCP4 or TCP6"},
      {"PROXY UDP4 192.0.2.7 10.0.0.1 1 2\r\n", "is not TCP4 or TCP6"},
      {"PROXY TCP4 ::1 ::1 1 2\r\n", "is not TCP4 or TCP6"},
      {"PROXY TCP4 192.0.2.07 10.0.0.1 1 2\r\n", "is not TCP4 or TCP6"},
      {"PROXY TCP4 192.0.2.7\0x 10.0.0.1 1 2\r\n"s, "is not TCP4 or TCP6"},
      {"PROXY TCP4 192.0.2.7  10.0.0.1 1 2\r\n", "is not TCP4 or TCP6"},
      {"PROXY TCP4 192.0.2.7 10.0.0.1 01 2\r\n", "is not TCP4 or TCP6"},
      {"PROXY TCP4 192.0.2.7 10.0.0.1 1 65536\r\n", "is not TCP4 or TCP6"},
      {"PROXY TCP4 192.0.2.7 10.0.0.1 1 2\n" + std::string(100, 'x') + "\r\n", "first 107 bytes"},
      {binaryHeader(0x11, 0x11, kBlockOfIpv4), "unknown version or command"},
      {binaryHeader(0x22, 0x11, kBlockOfIpv4), "unknown version or command"},
      {binaryHeader(0x21, 0x41, kBlockOfIpv4), "unknown address family"},
      {binaryHeader(0x21, 0x21, kBlockOfIpv4), "too short"},
      {binaryHeader(0x21, 0x11, std::string(4081, 'x')).substr(0, 16), "limit of 4096 bytes"},
  };
  for (const auto& [bytes, verdict] : cases) {
    for (const std::size_t pieceBytes : {1, 10000}) {
      EXPECT_THAT(readInPieces(bytes, pieceBytes), ::testing::HasSubstr(verdict)) << bytes;
    }
  }
  for (const char* first : {"PRI", "PR", "\x16\x03\x01"})
    EXPECT_FALSE(net::ProxyHeader::begins(first));
}

}  // namespace
}  // namespace gantry::rpc
