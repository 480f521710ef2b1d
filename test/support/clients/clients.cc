#include "test/support/clients/clients.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <sstream>

#include "gantry/v1/consumer.pb.h"
#include "gantry/v1/route.pb.h"
#include "sdk/src/message/received_batch.h"
#include "test/support/process/raw_call.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kSegmentBytes = 64 << 10;

MATCHER(Succeeded, "is ok") { return arg.ok(); }

MATCHER_P3(Failed, code, text, unknown,
           "fails with " + std::string(toString(code)) + ", says \"" + text + "\", and " +
               (unknown ? "has an unknown outcome" : "had no effect")) {
  return !arg.ok() && arg.error().code() == code && arg.error().outcomeUnknown() == unknown &&
         arg.error().message().find(text) != std::string::npos;
}

std::set<std::filesystem::path> segmentsOf(const BrokerProcess& broker) {
  std::set<std::filesystem::path> segments;
  for (const auto& file :
       std::filesystem::directory_iterator(broker.dataDirectory() / "commitlog")) {
    const std::string name = file.path().filename();
    if (name.find_first_not_of("0123456789") == std::string::npos) segments.insert(file.path());
  }
  return segments;
}

template <typename Response>
Result<Response> ask(const sdk::ChannelPtr& channel, const char* method,
                     const google::protobuf::MessageLite& request,
                     std::chrono::milliseconds timeout = kPatience) {
  return newCaller()->call<Response>(
      channel, method, request,
      {sdk::Runtime::system().deadlineAfter(timeout), sdk::CallKind::kReadOnly});
}

using Visit = std::function<void(const ReceivedMessage&)>;

void forEachStoredAt(const std::string& address, const std::string& broker,
                     const std::string& topic, const Visit& visit) {
  const sdk::ChannelPtr channel = plainChannel(address);
  v1::GetOffsetsRequest where;
  where.set_topic(topic);
  const auto offsets = [&] {
    return must(
        ask<v1::GetOffsetsResponse>(channel, "/gantry.v1.ConsumerService/GetOffsets", where));
  };
  where.mutable_position()->set_first(true);
  const v1::GetOffsetsResponse firsts = offsets();
  where.mutable_position()->set_last(true);
  const v1::GetOffsetsResponse ends = offsets();
  for (int queue = 0; queue < firsts.offsets_size(); ++queue) {
    v1::ReadRequest request;
    request.set_topic(topic);
    request.set_max_messages(1024);
    request.set_wait_ms(30'000);  // A slave's end may lie past what it knows to be committed.
    v1::QueueOffset& from = *request.add_from();
    from.set_queue(queue);
    from.set_offset(firsts.offsets(queue));
    while (from.offset() < ends.offsets(queue)) {
      auto response =
          must(ask<v1::ReadResponse>(channel, "/gantry.v1.ConsumerService/Read", request));
      const auto batch =
          must(sdk::ReceivedBatch::parse(topic, std::move(*response.mutable_batch()), broker));
      for (std::size_t i = 0; i < batch->size(); ++i) visit(must(batch->message(i)));
      ASSERT_GT(response.next(0).offset(), from.offset());
      from = response.next(0);
    }
  }
}

}  // namespace

::testing::Matcher<const Status&> isOk() { return Succeeded(); }

::testing::Matcher<const Status&> failsWith(ErrorCode code, std::string text, bool outcomeUnknown) {
  return Failed(code, std::move(text), outcomeUnknown);
}

ProducerOptions producerOptions(const Endpoint& endpoint, const std::string& group) {
  ProducerOptions options;
  options.group = group;
  options.endpoint = endpoint.text;
  options.requestTimeout = options.sendTimeout = options.drainTimeout = kPatience;
  return options;
}

DefaultMQProducer startProducer(const ProducerOptions& options) {
  DefaultMQProducer producer(options);
  EXPECT_OK(producer.start());
  return producer;
}

DefaultMQProducer startProducer(const Endpoint& endpoint) {
  return startProducer(producerOptions(endpoint));
}

AdminClient adminOf(const Endpoint& endpoint) {
  return AdminClient({{.endpoint = endpoint.text, .requestTimeout = kPatience}});
}

void forEachStored(const Endpoint& endpoint, const std::string& topic, const Visit& visit) {
  v1::GetRouteRequest request;
  request.set_topic(topic);
  std::vector<std::string> servers;
  std::istringstream list(endpoint.text);
  for (std::string server; std::getline(list, server, ';');) servers.push_back(server);
  // Any of several may be down, so each gets a short turn.
  const std::chrono::milliseconds turn = servers.size() == 1 ? kPatience : 1s;
  for (std::size_t i = 0;; ++i) {
    const std::string& server = servers.at(i % servers.size());
    auto response = ask<v1::GetRouteResponse>(plainChannel(server),
                                              "/gantry.v1.RouteService/GetRoute", request, turn);
    if (!response && response.error().retryable() && turn * (i + 1) < kPatience) continue;
    const v1::GetRouteResponse routes = must(std::move(response));
    for (const v1::Route& route : routes.routes()) {
      if (route.masterless()) throw std::runtime_error(route.broker() + " has no master");
      forEachStoredAt(route.address().empty() ? server : route.address(), route.broker(), topic,
                      visit);
    }
    return;
  }
}

std::vector<ReceivedMessage> storedOn(const BrokerProcess& replica, const std::string& topic) {
  std::vector<ReceivedMessage> messages;
  forEachStoredAt(replica.endpoint(), /*broker=*/"", topic,
                  [&](const ReceivedMessage& message) { messages.push_back(message); });
  return messages;
}

std::vector<ReceivedMessage> stored(const Endpoint& endpoint, const std::string& topic) {
  std::vector<ReceivedMessage> messages;
  forEachStored(endpoint, topic,
                [&](const ReceivedMessage& message) { messages.push_back(message); });
  return messages;
}

std::vector<std::string> storedBodies(const Endpoint& endpoint, const std::string& topic) {
  std::vector<std::string> bodies;
  forEachStored(endpoint, topic,
                [&](const ReceivedMessage& message) { bodies.emplace_back(message.body()); });
  return bodies;
}

void PrintTo(Upheaval upheaval, std::ostream* out) {
  switch (upheaval) {
    case Upheaval::kKill: *out << "Kill"; break;
    case Upheaval::kRebuild: *out << "Rebuild"; break;
    case Upheaval::kRetention: *out << "Retention"; break;
  }
}

BrokerOptions shortLivedLog() {
  return {.settings = {{"mappedFileSizeCommitLog", std::to_string(kSegmentBytes)},
                       {"fileReservedTime", "1"}},
          .manualClock = true};
}

void passRetention(BrokerProcess& broker) {
  const std::filesystem::path newest = *segmentsOf(broker).rbegin();
  DefaultMQProducer producer = startProducer(broker);
  for (int i = 0; i < 4; ++i)
    must(producer.send(Message("filler", std::string(kSegmentBytes, 'f'))));
  broker.advanceClock(2h);
  ASSERT_TRUE(eventually([&] { return *segmentsOf(broker).begin() > newest; }));
}

void undergo(BrokerProcess& broker, Upheaval upheaval) {
  if (upheaval == Upheaval::kRetention) passRetention(broker);
  broker.kill();
  if (upheaval != Upheaval::kKill) broker.deleteViews();
  broker.start();
  // Gets the shared connection past the old process, so that calls which may not be repeated work.
  must(adminOf(broker).listTopics());
}

CapturedLog::CapturedLog(LogLevel minimum) {
  const auto keep = [this](LogLevel level, std::string_view line) {
    const std::lock_guard lock(mutex_);
    text_.append(toString(level)).append(": ").append(line).append("\n");
  };
  setLogSink(keep, minimum);
}

CapturedLog::~CapturedLog() { setLogSink(nullptr); }

std::string CapturedLog::text() const {
  const std::lock_guard lock(mutex_);
  return text_;
}

}  // namespace gantry::testing
