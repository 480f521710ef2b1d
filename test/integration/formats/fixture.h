#pragma once

#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "gantry/v1/consumer.pb.h"
#include "gantry/v1/producer.pb.h"
#include "test/support/clients/clients.h"
#include "test/support/process/raw_call.h"

/// What the writer of fixtures and their tests share.
namespace gantry::testing {

/// What was random when a fixture was written, such as handles. Its file has `NAME=VALUE` lines.
using Facts = std::map<std::string, std::string>;

inline Facts readFacts(const std::filesystem::path& fixture) {
  Facts facts;
  std::ifstream file(fixture / "facts.txt");
  for (std::string name; std::getline(file, name, '=');) std::getline(file, facts[name]);
  return facts;
}

inline void copyTree(const std::filesystem::path& from, const std::filesystem::path& to) {
  std::filesystem::create_directories(to);
  copy(from, to, std::filesystem::copy_options::recursive);
}

/// Settings that let loopback do everything, and hold a client of `optionsOf` to its account.
inline Settings accountsIn(const std::filesystem::path& directory) {
  std::ofstream file(directory / "acl.yml");
  file << "globalWhiteRemoteAddresses: [127.0.0.1]\naccounts:\n";
  for (const std::string name : {"operator", "shop-team", "stranger"}) {
    file << "  - {accessKey: " << name << ", secretKey: " << name
         << "-secret, admin: " << (name == "operator" ? "true" : "false")
         << ", defaultTopicPerm: PUB|SUB, defaultGroupPerm: PUB|SUB}\n";
  }
  return {{"aclEnable", "true"}, {"aclFile", directory / "acl.yml"}};
}

inline ProducerOptions optionsOf(const std::string& account, const Endpoint& broker) {
  ProducerOptions options = producerOptions(broker);
  options.credentials = {account, account + "-secret", /*strict=*/true};
  return options;
}

/// Plain calls, which leave nothing of the caller's machine in the log.
class PlainClient {
 public:
  explicit PlainClient(const Endpoint& broker, const std::string& account = "shop-team")
      : channel_(must(sdk::Runtime::system().channelTo(broker.text, optionsOf(account, broker)))) {}

  /// Its id is "id-" and its body.
  static v1::SendRequest sending(const std::string& topic, const std::string& body) {
    v1::SendRequest request;
    request.set_topic(topic);
    v1::Message& message = *request.add_messages();
    message.set_id("id-" + body);
    message.set_body(body);
    return request;
  }
  /// As number `number` of the producer with that id, in its epoch 2.
  static v1::SendRequest sending(const std::string& topic, const std::string& body,
                                 std::uint64_t producer, std::uint64_t number) {
    v1::SendRequest request = sending(topic, body);
    v1::Sequence& sequence = *request.mutable_sequence();
    sequence.set_producer_id(producer);
    sequence.set_epoch(2);
    sequence.set_number(number);
    sequence.set_oldest_unanswered(number == 0 ? 0 : number - 1);
    return request;
  }
  /// For 10 hours, and from the first message on.
  static v1::ReceiveRequest receiving(const std::string& group, const std::string& topic,
                                      std::uint32_t most) {
    v1::ReceiveRequest request;
    v1::Membership& membership = *request.mutable_membership();
    membership.set_group(group);
    membership.set_topic(topic);
    membership.set_member("member");
    membership.set_timeout_ms(1000);
    membership.mutable_start()->set_first(true);
    request.set_max_messages(most);
    request.set_invisible_ms(10 * 3'600'000);
    request.set_wait_ms(30'000);
    return request;
  }

  Result<v1::SendResponse> trySend(const v1::SendRequest& request) {
    return call<v1::SendResponse>("/gantry.v1.ProducerService/Send", request);
  }
  v1::Receipt send(const v1::SendRequest& request) { return must(trySend(request)).receipts(0); }

  std::vector<v1::LeasedMessage> receive(const v1::ReceiveRequest& request) {
    const auto response =
        must(call<v1::ReceiveResponse>("/gantry.v1.ConsumerService/Receive", request));
    return {response.messages().begin(), response.messages().end()};
  }

  /// A failed message returns after 3 hours. Throws if the broker refuses.
  void settle(const std::string& group, const std::string& topic, const std::string& receipt,
              v1::Outcome outcome = v1::OUTCOME_ACK, const std::string& error = {}) {
    v1::SettleRequest request;
    request.set_group(group);
    request.set_topic(topic);
    v1::SettleRequest::Entry& entry = *request.add_entries();
    entry.set_receipt(receipt);
    entry.set_outcome(outcome);
    entry.set_error(error);
    if (outcome == v1::OUTCOME_FAIL) entry.set_delay_ms(3 * 3'600'000);
    const auto response =
        must(call<v1::SettleResponse>("/gantry.v1.ConsumerService/Settle", request));
    if (response.results(0).has_error()) throw std::runtime_error(response.ShortDebugString());
  }

  template <typename Response>
  Result<Response> call(const char* method, const google::protobuf::MessageLite& request) {
    return newCaller()->call<Response>(channel_, method, request,
                                       {sdk::Runtime::system().deadlineAfter(kPatience)});
  }

 private:
  sdk::ChannelPtr channel_;
};

}  // namespace gantry::testing
