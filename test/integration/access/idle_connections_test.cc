// Connections that make no call, at either port.

#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <deque>
#include <filesystem>
#include <string_view>

#include "test/integration/access/teams.h"
#include "test/support/process/certificates.h"
#include "test/support/process/http.h"

namespace gantry::testing {
namespace {

using namespace std::string_view_literals;

/// It completes HTTP/2's handshake, after which gRPC would keep it for ever.
constexpr std::string_view kHttp2Greeting = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"sv;

class IdleConnection {
 public:
  IdleConnection(std::string_view endpoint, std::string_view opening) {
    const sockaddr_in address = loopbackAddress(endpoint);
    EXPECT_EQ(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    send(socket_, opening.data(), opening.size(), MSG_NOSIGNAL);
  }
  IdleConnection(const IdleConnection&) = delete;
  ~IdleConnection() { close(socket_); }

  /// Waits for the first byte of an answer. False if the server has closed it without one.
  [[nodiscard]] bool answered() const {
    char byte = 0;
    return recv(socket_, &byte, 1, 0) == 1;
  }

 private:
  int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

std::string httpEndpointOf(const ServerProcess& server) {
  const std::string url = server.httpUrl();
  return url.substr(0, url.size() - 1);
}

std::ptrdiff_t openDescriptorsOf(const ServerProcess& server) {
  return std::ranges::distance(
      std::filesystem::directory_iterator("/proc/" + std::to_string(server.pid()) + "/fd"));
}

TEST(IdleConnectionsTest, LeaveDescriptorsToTheStoreAndMakeWayForClients) {
  rlimit own{};
  getrlimit(RLIMIT_NOFILE, &own);
  own.rlim_cur = own.rlim_max;
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &own), 0);
  const BrokerProcess broker;
  const rlimit few{1024, 1024};
  ASSERT_EQ(prlimit(broker.pid(), RLIMIT_NOFILE, &few, nullptr), 0);
  RawCaller earlier(broker.endpoint(), "");
  const auto stream = earlier.open("ProducerService/SendStream", "topic: 'orders' messages {}");
  ASSERT_THAT(stream->read(), StartsWith("receipts"));

  std::deque<IdleConnection> crowd;
  for (int i = 0; i < 1200; ++i) {
    ASSERT_TRUE(crowd.emplace_back(broker.endpoint(), kHttp2Greeting).answered()) << i;
  }
  for (int i = 0; i < 500; ++i) crowd.emplace_back(httpEndpointOf(broker), "GET / HT");

  EXPECT_EQ(httpGet(broker.httpUrl() + "healthz").status, 200);
  EXPECT_THAT(
      RawCaller(broker.endpoint(), "").call("ProducerService/Send", "topic: 'orders' messages {}"),
      StartsWith("receipts"));
  stream->write("topic: 'orders' messages {}");
  EXPECT_THAT(stream->read(), StartsWith("receipts"));
  EXPECT_LT(openDescriptorsOf(broker), 1024 - 256 - 64);  // The views and the log may open so many.
}

TEST(IdleConnectionsTest, BodiesThatNeverComeHoldUpNoProbeOrScrape) {
  const BrokerProcess broker;
  std::deque<IdleConnection> crowd;
  for (int i = 0; i < 300; ++i) {
    crowd.emplace_back(httpEndpointOf(broker),
                       "POST /api/send HTTP/1.1\r\nHost: localhost\r\nX-Gantry-Console: 1\r\n"
                       "Content-Length: 9\r\n\r\n");
  }
  for (const char* path : {"healthz", "readyz", "metrics"}) {
    EXPECT_EQ(httpGet(broker.httpUrl() + path).status, 200) << path;
  }
}

TEST(FullPortTest, RefusesClientsAndStillTakesServers) {
  const BrokerProcess broker({.settings = {{"maxConnections", "1"}}});
  RawCaller first(broker.endpoint(), "");
  ASSERT_THAT(first.call("AdminService/ListTopics"), succeeds());
  EXPECT_THAT(RawCaller(broker.endpoint(), "").call("AdminService/ListTopics"),
              AllOf(StartsWith("gRPC 8"), HasSubstr("maxConnections")));
  RawCaller slave(broker.endpoint(), "");
  EXPECT_THAT(slave.call("ReplicationService/Follow"), Not(HasSubstr("maxConnections")));
  EXPECT_THAT(httpGet(broker.httpUrl() + "metrics").body,
              HasSubstr("\ngantry_refused_connections_total 1\n"));
}

TEST(HandshakeLimitTest, AnAddressGetsOnlySoManyAndPlaintextGoesOn) {
  const BrokerProcess broker({.settings = {{"maxHandshakesPerSecond", "1"}}});
  std::deque<IdleConnection> crowd;
  for (int i = 0; i < 100; ++i) crowd.emplace_back(broker.endpoint(), "\x16");
  EXPECT_THAT(RawCaller(broker.endpoint(), "").call("AdminService/ListTopics"), succeeds());
  EXPECT_THAT(broker.log(), HasSubstr("from 127.0.0.1: its address is past the server's maxHand"));
}

TEST(HandshakeLimitTest, TheHttpsPortHasTheSameLimit) {
  const Certificates certificates;
  certificates.issue("server");
  const auto serve = [&](const char* limit) {
    return BrokerOptions{.settings = {{"tlsCertificateFile", certificates.file("server.crt")},
                                      {"tlsKeyFile", certificates.file("server.key")},
                                      {"httpTls", "true"},
                                      {"maxHandshakesPerSecond", limit}}};
  };
  const auto turnsAway = [](const BrokerProcess& broker) {
    for (int i = 0; i < 50; ++i) {
      if (httpGet(broker.httpUrl() + "healthz").status != 200) return true;
    }
    return false;
  };
  EXPECT_FALSE(turnsAway(BrokerProcess(serve("100"))));
  const BrokerProcess strict(serve("1"));
  EXPECT_TRUE(turnsAway(strict));
  EXPECT_TRUE(eventually([&] { return httpGet(strict.httpUrl() + "healthz").status == 200; }));
}

}  // namespace
}  // namespace gantry::testing
