// Makes the requests that cost a broker most for their size. It speaks gantry.v1 itself, since the
// SDK would refuse or split some of them.
//
//   heavy SHAPE ADDRESS COUNT
//
// It prints "prepared" once the broker holds what the shape needs, and does the heavy part after a
// line of input. The broker must be empty, and needs `manualClock`.

#include <grpcpp/generic/generic_stub.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <vector>

#include "gantry/v1/admin.grpc.pb.h"
#include "gantry/v1/consumer.grpc.pb.h"
#include "gantry/v1/producer.grpc.pb.h"
#include "test/bench/native/call_loop.h"

namespace gantry::bench {
namespace {

using Admin = v1::AdminService::Stub;
using Consumer = v1::ConsumerService::Stub;
using Producer = v1::ProducerService::Stub;

constexpr const char* kTopic = "heavy";
constexpr std::int64_t kMinuteMs = 60'000;
constexpr std::int64_t kDayMs = 86'400'000;

void awaitStart() {
  std::cout << "prepared" << std::endl;
  if (std::string line; !std::getline(std::cin, line)) fail("the input has ended");
}

v1::Message small() {
  v1::Message message;
  message.set_body("x");
  return message;
}

v1::ReceiveRequest receiving(const std::string& group) {
  v1::ReceiveRequest request;
  v1::Membership& membership = *request.mutable_membership();
  membership.set_group(group);
  membership.set_topic(kTopic);
  membership.set_member("member");
  membership.set_timeout_ms(10 * kMinuteMs);
  membership.mutable_start()->set_first(true);
  request.set_max_messages(1024);
  return request;
}

class Heavy {
 public:
  explicit Heavy(const std::string& address) : channel_(connectTo(address)) {}

  /// Each request is 16 MB of empty messages, and must be refused.
  void tinyMessages(std::uint64_t count) {
    v1::SendRequest one;
    one.add_messages();
    const std::string entry = one.SerializeAsString();
    v1::SendRequest head;
    head.set_topic(kTopic);
    std::string bytes = head.SerializeAsString();
    while (bytes.size() < 16'000'000) bytes += entry;
    const grpc::Slice slice(bytes);
    grpc::GenericStub stub(channel_);
    awaitStart();
    for (std::uint64_t i = 0; i < count; ++i) {
      grpc::ClientContext context;
      grpc::ByteBuffer answer;
      grpc::Status status;
      bool answered = false;
      const auto call = stub.PrepareUnaryCall(&context, "/gantry.v1.ProducerService/Send",
                                              grpc::ByteBuffer(&slice, 1), loop_.queue());
      call->StartCall();
      call->Finish(&answer, &status, CallLoop::tag([&](bool /*ok*/) { answered = true; }));
      loop_.runUntil("a refusal", [&] { return answered; });
    }
    expectCount("topics", 1,
                loop_.call(admin_, &Admin::AsyncListTopics, v1::ListRequest()).topics_size());
  }

  /// A filter of 200 patterns looks through a long property of each message, and matches the last.
  void slowFilter(std::uint64_t count) {
    v1::Message message = small();
    v1::Property& property = *message.add_properties();
    property.set_name("p");
    property.set_value(std::string(4000, 'a'));
    fill(count, 500, message);
    property.set_value("a199");
    fill(1, 1, message);
    std::string sql = "p LIKE '%_0%'";
    for (int i = 1; i < 200; ++i) sql += fmt::format(" OR p LIKE '%_{}%'", i);
    v1::ReceiveRequest request = receiving("filtering");
    request.mutable_membership()->mutable_filter()->set_sql(sql);
    awaitStart();
    take(request, 1);
  }

  /// With the smallest segments, each batch has one. All expire at once.
  void massExpiry(std::uint64_t segments) {
    constexpr std::uint64_t kBatch = 2000;
    fill(segments * kBatch, kBatch, small());
    awaitStart();
    advanceClock(4 * kDayMs);
    awaitTopic([](const v1::Topic& topic) { return topic.messages() == 0; });
  }

  /// Each takes what it can of a backlog with 64 keys, settles nothing, and leaves.
  void orderlyGroups(std::uint64_t count) {
    v1::SendRequest batch = batchOf(5000, small());
    int key = 0;
    for (v1::Message& message : *batch.mutable_messages()) {
      message.set_message_group(std::to_string(++key % 64));
    }
    for (int i = 0; i < 60; ++i) loop_.call(producer_, &Producer::AsyncSend, batch);
    awaitStart();
    for (std::uint64_t group = 0; group < count; ++group) {
      v1::ReceiveRequest request = receiving(fmt::format("orderly{}", group));
      request.mutable_membership()->set_order(v1::ORDER_KEY);
      take(request, 1);
      while (receive(request) > 0) {
      }
      leave(request.membership().group());
    }
  }

  /// That many timers fire, and then sends follow whose delivery time has passed.
  void pastTimers(std::uint64_t count) {
    constexpr std::uint64_t kLate = 500;
    v1::Message message = small();
    message.set_delay_ms(1000);
    fill(count, 10'000, message);
    awaitStart();
    advanceClock(2000);
    message.clear_delay_ms();
    message.set_deliver_time_ms(1);
    fill(kLate, 1, message);
    awaitTopic([&](const v1::Topic& topic) { return topic.messages() == count + kLate; });
  }

  /// The leases of that many messages of 4 MB run out at once.
  void largeLeases(std::uint64_t count) {
    v1::Message message;
    message.set_body(std::string(4'000'000, 'x'));
    fill(count, 1, message);
    v1::ReceiveRequest request = receiving("leasing");
    request.set_invisible_ms(kMinuteMs);
    take(request, count);
    awaitStart();
    advanceClock(2 * kMinuteMs);
    take(request, count);
  }

  /// That many unnamed broadcast members leave, and their groups are all removed at once.
  void passingGroups(std::uint64_t count) {
    fill(1, 1, small());
    std::uint64_t joined = 0;
    loop_.runAll("members to join", count, joined, [&](std::uint64_t member) {
      v1::ReceiveRequest request = receiving("passing");
      request.mutable_membership()->set_timeout_ms(1000);
      v1::Broadcast& broadcast = *request.mutable_membership()->mutable_broadcast();
      broadcast.set_name(fmt::format("member{}", member));
      broadcast.set_temporary(true);
      loop_.start(consumer_, &Consumer::AsyncReceive, request,
                  [&](const v1::ReceiveResponse&) { ++joined; });
    });
    awaitStart();
    while (loop_.call(admin_, &Admin::AsyncListGroups, v1::ListRequest()).groups_size() > 1) {
      advanceClock(kDayMs);
    }
  }

  /// These two only prepare.
  void commonKey(std::uint64_t count) {
    v1::Message message = small();
    message.add_keys("common");
    fill(count, 10'000, message);
    awaitStart();
  }
  void pendingTimers(std::uint64_t count) {
    v1::Message message = small();
    message.set_delay_ms(kDayMs);
    fill(count, 10'000, message);
    awaitStart();
  }

 private:
  static v1::SendRequest batchOf(std::uint64_t count, const v1::Message& message) {
    v1::SendRequest batch;
    batch.set_topic(kTopic);
    for (std::uint64_t i = 0; i < count; ++i) *batch.add_messages() = message;
    return batch;
  }

  void fill(std::uint64_t count, std::uint64_t batch, const v1::Message& message) {
    for (std::uint64_t sent = 0; sent < count; sent += batch) {
      loop_.call(producer_, &Producer::AsyncSend, batchOf(std::min(batch, count - sent), message));
    }
  }

  std::uint64_t receive(const v1::ReceiveRequest& request) {
    return loop_.call(consumer_, &Consumer::AsyncReceive, request).messages_size();
  }

  /// Receives at least that many.
  void take(v1::ReceiveRequest request, std::uint64_t count) {
    request.set_wait_ms(kMinuteMs);
    for (std::uint64_t taken = 0; taken < count;) {
      const std::uint64_t more = receive(request);
      if (more == 0) fail(fmt::format("{} of {} messages came", taken, count));
      taken += more;
    }
  }

  void leave(const std::string& group) {
    v1::HeartbeatRequest request;
    request.set_group(group);
    request.set_member("member");
    request.set_leave(true);
    loop_.call(consumer_, &Consumer::AsyncHeartbeat, request);
  }

  void advanceClock(std::int64_t byMs) {
    v1::AdvanceClockRequest request;
    request.set_by_ms(byMs);
    loop_.call(admin_, &Admin::AsyncAdvanceClock, request);
  }

  void awaitTopic(const std::function<bool(const v1::Topic&)>& reached) {
    v1::NameRequest request;
    request.set_name(kTopic);
    while (!reached(loop_.call(admin_, &Admin::AsyncDescribeTopic, request).topic())) {
      advanceClock(1);
    }
  }

  CallLoop loop_;
  std::shared_ptr<grpc::Channel> channel_;
  Admin admin_{channel_};
  Consumer consumer_{channel_};
  Producer producer_{channel_};
};

}  // namespace
}  // namespace gantry::bench

int main(int argc, char** argv) {
  using namespace gantry::bench;
  const std::map<std::string, void (Heavy::*)(std::uint64_t)> shapes = {
      {"tiny_messages", &Heavy::tinyMessages},   {"slow_filter", &Heavy::slowFilter},
      {"mass_expiry", &Heavy::massExpiry},       {"orderly_groups", &Heavy::orderlyGroups},
      {"past_timers", &Heavy::pastTimers},       {"large_leases", &Heavy::largeLeases},
      {"passing_groups", &Heavy::passingGroups}, {"common_key", &Heavy::commonKey},
      {"pending_timers", &Heavy::pendingTimers}};
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 3 || !shapes.contains(words[0])) fail("usage: heavy SHAPE ADDRESS COUNT");
  tuneProcess();
  Heavy heavy(words[1]);
  (heavy.*shapes.at(words[0]))(parseCount(words[2]));
  std::cout << "done" << std::endl;
}
