#pragma once

#include <absl/strings/str_cat.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/text_format.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <algorithm>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "server/access/rocketmq_signature.h"
#include "server/base/clock.h"
#include "test/support/process/eventually.h"
#include "test/support/process/proto_text.h"
#include "wire/proof.h"

/// Calls any method by its name, with requests and responses in Protobuf's text format.
namespace gantry::testing {

using Headers = std::map<std::string, std::string>;
using google::protobuf::MethodDescriptor;

/// `name` is such as "gantry.v1.AdminService/Query". Its package may be left out.
inline const MethodDescriptor& methodNamed(std::string name) {
  std::ranges::replace(name, '/', '.');
  for (const char* package : {"", "gantry.v1.", "apache.rocketmq.v2."}) {
    const auto* method =
        google::protobuf::DescriptorPool::generated_pool()->FindMethodByName(package + name);
    if (method != nullptr) return *method;
  }
  throw std::invalid_argument("no method " + name);
}

inline std::string pathOf(const MethodDescriptor& method) {
  return absl::StrCat("/", method.service()->full_name(), "/", method.name());
}

/// Any kind of call, as a stream in each direction.
class RawCall {
 public:
  RawCall(const std::shared_ptr<grpc::Channel>& channel, const MethodDescriptor& method,
          const Headers& headers)
      : method_(method) {
    for (const auto& [name, value] : headers) context_.AddMetadata(name, value);
    context_.set_deadline(std::chrono::system_clock::now() + 4 * kPatience);
    call_ = grpc::GenericStub(channel).PrepareCall(&context_, pathOf(method), &queue_);
    call_->StartCall(this);
    wait();
  }
  ~RawCall() { context_.TryCancel(); }

  void write(const std::string& text) {
    const auto request = make(method_.input_type());
    if (!google::protobuf::TextFormat::ParseFromString(text, request.get())) {
      throw std::invalid_argument(absl::StrCat("not a ", request->GetTypeName(), ": ", text));
    }
    writeBytes(request->SerializeAsString());
  }
  /// One request, of `bytes` so many times over.
  void writeBytes(const std::string& bytes, std::size_t times = 1) {
    const std::vector slices(times, grpc::Slice(bytes));
    grpc::WriteOptions options;
    if (!method_.client_streaming()) options.set_last_message();
    call_->Write(grpc::ByteBuffer(slices.data(), slices.size()), options, this);
    wait();
  }

  /// The next response, or else the end, such as "gRPC 7: the text".
  std::string read() {
    grpc::ByteBuffer bytes;
    call_->Read(&bytes, this);
    if (wait()) {
      const auto response = make(method_.output_type());
      grpc::GenericDeserialize<grpc::ProtoBufferReader, google::protobuf::Message>(&bytes,
                                                                                   response.get());
      return protoText(*response);
    }
    grpc::Status status;
    call_->Finish(&status, this);
    wait();
    const bool stale = context_.GetServerTrailingMetadata().contains(wire::kStaleChallengeTrailer);
    return "gRPC " + std::to_string(status.error_code()) + (stale ? " stale: " : ": ") +
           status.error_message();
  }

 private:
  static std::unique_ptr<google::protobuf::Message> make(const google::protobuf::Descriptor* type) {
    return std::unique_ptr<google::protobuf::Message>(
        google::protobuf::MessageFactory::generated_factory()->GetPrototype(type)->New());
  }

  bool wait() {
    void* tag = nullptr;
    bool ok = false;
    return queue_.Next(&tag, &ok) && ok;
  }

  const MethodDescriptor& method_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
};

/// The value of the first string field of that name in a response.
inline std::string fieldIn(const std::string& text, const std::string& name) {
  const std::size_t at = text.find(name + ": \"");
  if (at == std::string::npos) throw std::runtime_error("no " + name + " in " + text);
  const std::size_t begin = at + name.size() + 3;
  return text.substr(begin, text.find('"', begin) - begin);
}

/// One account's connection. The secret of account "x" is "secret-of-x", and "" signs nothing.
class RawCaller {
 public:
  RawCaller(const std::string& endpoint, const std::string& account,
            grpc::ChannelArguments arguments = {})
      : accessKey(account), secretKey("secret-of-" + account) {
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);  // What it does not read stays with the server.
    arguments.SetMaxReceiveMessageSize(-1);
    channel_ = grpc::CreateCustomChannel(endpoint, grpc::InsecureChannelCredentials(), arguments);
  }

  Headers headersFor(const MethodDescriptor& method) {
    Headers headers = {{"x-mq-client-id", "host@1@0@a"}};
    if (accessKey.empty()) return headers;
    if (method.full_name().starts_with("apache.")) {
      const std::string date = access::RocketMqSignature::dateAt(SystemClock().nowMs());
      headers["x-mq-date-time"] = date;
      headers["authorization"] = access::RocketMqSignature::sign(accessKey, secretKey, date);
    } else {
      if (challenge_.empty()) {
        challenge_ =
            fieldIn(open(methodNamed("AuthService/Challenge"), "", {})->read(), "challenge");
      }
      headers["authorization"] =
          wire::Proof{accessKey, challenge_, ++count_}.sign(secretKey, pathOf(method));
    }
    return headers;
  }

  std::unique_ptr<RawCall> open(const MethodDescriptor& method, const std::string& request,
                                const Headers& headers) {
    auto call = std::make_unique<RawCall>(channel_, method, headers);
    call->write(request);
    return call;
  }
  std::unique_ptr<RawCall> open(const std::string& method, const std::string& request) {
    return open(methodNamed(method), request, headersFor(methodNamed(method)));
  }
  /// One that has sent only its headers.
  std::unique_ptr<RawCall> start(const std::string& method) {
    return std::make_unique<RawCall>(channel_, methodNamed(method),
                                     headersFor(methodNamed(method)));
  }
  /// The first response, or the end.
  std::string call(const std::string& method, const std::string& request = "") {
    return open(method, request)->read();
  }

  std::string accessKey;
  std::string secretKey;

 private:
  std::shared_ptr<grpc::Channel> channel_;
  std::string challenge_;
  std::uint64_t count_ = 0;
};

}  // namespace gantry::testing
