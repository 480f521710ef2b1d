#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/descriptor_database.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <deque>
#include <fstream>
#include <sstream>

#include "grpc/health/v1/health.grpc.pb.h"
#include "grpc/reflection/v1/reflection.grpc.pb.h"
#include "grpc/reflection/v1alpha/reflection.grpc.pb.h"
#include "test/integration/rocketmq/raw_client.h"

namespace gantry::testing {
namespace {

namespace fs = std::filesystem;
namespace health = grpc::health::v1;
namespace reflection = grpc::reflection::v1;
using ::testing::HasSubstr;
using PortTest = RocketMqFixture;

std::string contentsOf(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

fs::path keptFile(const BrokerProcess& broker, const char* name) {
  return broker.dataDirectory() / "tls" / name;
}

std::string portOf(const std::string& endpoint) { return endpoint.substr(endpoint.rfind(':') + 1); }

std::shared_ptr<grpc::Channel> tlsTo(const std::string& endpoint, const std::string& trusted) {
  return channelTo(endpoint, grpc::SslCredentials({.pem_root_certs = trusted}));
}

grpc::StatusCode checkHealth(const std::shared_ptr<grpc::Channel>& channel,
                             const std::string& service = "") {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kPatience);
  health::HealthCheckRequest request;
  request.set_service(service);
  health::HealthCheckResponse response;
  const grpc::Status status = health::Health::NewStub(channel)->Check(&context, request, &response);
  EXPECT_EQ(status.ok(), response.status() == health::HealthCheckResponse::SERVING);
  return status.error_code();
}

/// A TCP connection that says nothing, or only `opening`.
class SilentConnection {
 public:
  explicit SilentConnection(const BrokerProcess& broker, std::string_view opening = "") {
    const sockaddr_in address{.sin_family = AF_INET,
                              .sin_port = htons(std::stoi(portOf(broker.endpoint()))),
                              .sin_addr = {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    EXPECT_EQ(write(socket_, opening.data(), opening.size()), opening.size());
  }
  SilentConnection(const SilentConnection&) = delete;
  ~SilentConnection() { close(socket_); }

  [[nodiscard]] bool dropped() const {
    char byte = 0;
    return recv(socket_, &byte, 1, MSG_DONTWAIT) == 0;
  }

 private:
  int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

std::vector<std::string> serveOn(const TemporaryDirectory& data, const std::string& address,
                                 const std::vector<std::string>& settings = {}) {
  std::vector<std::string> command = {
      gantryProgram(), "serve", "--data", data.path(),
      "--listen",      address, "--set",  "mappedFileSizeCommitLog=65536"};
  for (const std::string& setting : settings) command.insert(command.end(), {"--set", setting});
  return command;
}

TEST_F(PortTest, TlsAndPlaintextShareThePort) {
  const std::string trusted = contentsOf(keptFile(broker, "certificate.pem"));
  RawClient secure(broker);
  for (const std::string host : {"127.0.0.1", "localhost"}) {
    secure.stub =
        mq::MessagingService::NewStub(tlsTo(host + ":" + portOf(broker.endpoint()), trusted));
    secure.send(order(host));
    EXPECT_EQ(client.receiveOne().body(), host);
  }
  EXPECT_EQ(stored(broker, "orders").size(), 2);
}

TEST_F(PortTest, TheCertificateIsKeptUntilItIsDamaged) {
  const std::string first = contentsOf(keptFile(broker, "certificate.pem"));
  EXPECT_EQ(fs::status(keptFile(broker, "key.pem")).permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
  broker.restart();
  EXPECT_EQ(checkHealth(tlsTo(broker.endpoint(), first)), grpc::StatusCode::OK);

  fs::resize_file(keptFile(broker, "key.pem"), 40);
  broker.restart();
  EXPECT_THAT(broker.log(), HasSubstr("certificate is replaced"));
  EXPECT_EQ(checkHealth(tlsTo(broker.endpoint(), first)), grpc::StatusCode::UNAVAILABLE);
  EXPECT_EQ(checkHealth(tlsTo(broker.endpoint(), contentsOf(keptFile(broker, "certificate.pem")))),
            grpc::StatusCode::OK);
}

TEST_F(PortTest, AConfiguredCertificateIsUsedAndABadOneIsNamed) {
  const std::string chain = keptFile(broker, "certificate.pem");
  const std::string key = keptFile(broker, "key.pem");
  const BrokerProcess configured(
      {.settings = {{"tlsCertificateFile", chain}, {"tlsKeyFile", key}}});
  EXPECT_EQ(checkHealth(tlsTo(configured.endpoint(), contentsOf(chain))), grpc::StatusCode::OK);
  EXPECT_FALSE(fs::exists(keptFile(configured, "key.pem")));

  const BrokerProcess stranger;
  const TemporaryDirectory data;
  const auto complaint = [&](const std::vector<std::string>& settings) {
    const RunResult result = run(serveOn(data, "127.0.0.1:0", settings));
    EXPECT_EQ(result.exitCode, 1);
    return result.errors;
  };
  const std::string withChain = "tlsCertificateFile=" + chain;
  EXPECT_THAT(complaint({withChain, "tlsKeyFile=" + key + ".missing"}), HasSubstr("No such file"));
  EXPECT_THAT(complaint({withChain, "tlsKeyFile=" + chain}),
              HasSubstr("no unencrypted private key"));
  EXPECT_THAT(complaint({"tlsCertificateFile=" + key, "tlsKeyFile=" + key}),
              HasSubstr("no certificate"));
  EXPECT_THAT(complaint({withChain, "tlsKeyFile=" + keptFile(stranger, "key.pem").string()}),
              HasSubstr("is not that of the first certificate"));
}

TEST_F(PortTest, ASilentConnectionHoldsNoOneUpAndIsDropped) {
  const SilentConnection silent(broker);
  EXPECT_EQ(checkHealth(channelTo(broker.endpoint())), grpc::StatusCode::OK);
  EXPECT_TRUE(eventually([&] { return silent.dropped(); }));
  const SilentConnection another(broker);
  EXPECT_EQ(broker.stop(), 0);
}

TEST_F(PortTest, AStalledHandshakeKeepsNoOneOutAndIsDropped) {
  const BrokerProcess small({.settings = {{"maxConnections", "2"}}});
  const SilentConnection tls(small, "\x16");
  const SilentConnection plaintext(small, "PRI * HTTP/2.0");
  EXPECT_EQ(RawClient(small).code(&Stub::Heartbeat, ""), client.code(&Stub::Heartbeat, ""));
  EXPECT_TRUE(eventually([&] { return tls.dropped() && plaintext.dropped(); }));
}

TEST_F(PortTest, ACrowdOfSilentConnectionsMakesWay) {
  std::deque<SilentConnection> crowd;
  for (int i = 0; i < 300; ++i) crowd.emplace_back(broker);
  EXPECT_EQ(checkHealth(channelTo(broker.endpoint())), grpc::StatusCode::OK);
  EXPECT_TRUE(eventually([&] { return crowd.front().dropped(); }));
}

TEST_F(PortTest, ConnectionsLeaveDescriptorsForTheLog) {
  client.send(order("before"));
  const rlimit few{128, 128};
  ASSERT_EQ(prlimit(broker.pid(), RLIMIT_NOFILE, &few, nullptr), 0);
  std::deque<SilentConnection> crowd;
  for (int i = 0; i < 200; ++i) crowd.emplace_back(broker, "PRI * HTTP/2.0");
  EXPECT_EQ(checkHealth(channelTo(broker.endpoint())), grpc::StatusCode::OK);
  for (int i = 0; i < 6; ++i) {  // Into new segments.
    mq::Message large = order(std::to_string(i));
    large.set_body(std::string(3 << 20, 'x'));
    client.send(large);
  }
}

TEST_F(PortTest, APortInUseIsNamed) {
  const TemporaryDirectory data;
  const RunResult result = run(serveOn(data, broker.endpoint()));
  EXPECT_EQ(result.exitCode, 1);
  EXPECT_THAT(result.errors, HasSubstr(broker.endpoint() + "\": the port is in use"));
}

TEST(PortAddressTest, AHostNameIsResolved) {
  const TemporaryDirectory data;
  ChildProcess server(serveOn(data, "localhost:0"));
  const std::string ready = server.readLine().value_or("");
  ASSERT_THAT(ready, ::testing::StartsWith("ready on localhost:")) << server.errors();
  EXPECT_EQ(checkHealth(channelTo("127.0.0.1:" + portOf(ready))), grpc::StatusCode::OK);
}

TEST(PortAddressTest, Ipv6IsServedIfTheMachineHasIt) {
  const int probe = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const sockaddr_in6 loopback{.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
  const bool hasIpv6 =
      bind(probe, reinterpret_cast<const sockaddr*>(&loopback), sizeof loopback) == 0;
  close(probe);
  const TemporaryDirectory data;
  ChildProcess server(serveOn(data, "[::1]:0"));
  if (hasIpv6) {
    const std::string endpoint = "[::1]:" + portOf(server.readLine().value_or(""));
    EXPECT_EQ(checkHealth(channelTo(endpoint)), grpc::StatusCode::OK) << server.errors();
  } else {
    EXPECT_EQ(server.wait(), 1);
    EXPECT_THAT(server.errors(), HasSubstr("cannot listen on \"[::1]:0\""));
  }
}

TEST_F(PortTest, HealthKnowsTheServicesAndAWatchEndsWithTheBroker) {
  const auto channel = channelTo(broker.endpoint());
  EXPECT_EQ(checkHealth(channel, "gantry.v1.ProducerService"), grpc::StatusCode::OK);
  EXPECT_EQ(checkHealth(channel, "nonsense"), grpc::StatusCode::NOT_FOUND);
  const auto context = client.context();
  const auto stub = health::Health::NewStub(channel);
  const auto watch = stub->Watch(context.get(), {});
  health::HealthCheckResponse response;
  ASSERT_TRUE(watch->Read(&response));
  EXPECT_EQ(response.status(), health::HealthCheckResponse::SERVING);
  EXPECT_EQ(broker.stop(), 0);
  EXPECT_FALSE(watch->Read(&response));
}

template <typename Service>
void describeEveryService(const BrokerProcess& broker, const RawClient& client) {
  const auto stub = Service::NewStub(channelTo(broker.endpoint()));
  const auto context = client.context();
  const auto stream = stub->ServerReflectionInfo(context.get());
  const auto ask = [&](const std::string& request) {
    reflection::ServerReflectionResponse response;
    EXPECT_TRUE(stream->Write(parse<reflection::ServerReflectionRequest>(request)) &&
                stream->Read(&response));
    return response;
  };
  EXPECT_TRUE(ask("file_containing_symbol: 'gantry.v1.AdminService.PutTopic'")
                  .has_file_descriptor_response());
  const auto services = ask("list_services: ''").list_services_response().service();
  EXPECT_EQ(services.size(), 13);
  for (const reflection::ServiceResponse& service : services) {
    google::protobuf::SimpleDescriptorDatabase files;
    const auto found = ask("file_containing_symbol: '" + service.name() + "'");
    for (const std::string& bytes : found.file_descriptor_response().file_descriptor_proto()) {
      google::protobuf::FileDescriptorProto file;
      ASSERT_TRUE(file.ParseFromString(bytes) && files.Add(file));
    }
    EXPECT_NE(google::protobuf::DescriptorPool(&files).FindServiceByName(service.name()), nullptr)
        << service.name();
  }
  EXPECT_TRUE(ask("file_by_filename: 'gantry/v1/message.proto'").has_file_descriptor_response());
  EXPECT_EQ(ask("file_containing_symbol: 'nonsense'").error_response().error_code(),
            grpc::StatusCode::NOT_FOUND);
  stream->WritesDone();
  EXPECT_TRUE(stream->Finish().ok());
}

TEST_F(PortTest, ReflectionDescribesEveryServiceUnderBothOfItsNames) {
  describeEveryService<reflection::ServerReflection>(broker, client);
  describeEveryService<grpc::reflection::v1alpha::ServerReflection>(broker, client);
}

}  // namespace
}  // namespace gantry::testing
