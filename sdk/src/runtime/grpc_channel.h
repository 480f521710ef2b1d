#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "sdk/src/runtime/dialer.h"

/// What unary calls and streams share of gRPC. The rest of the SDK sees only rpc.h.
namespace gantry::sdk {

class GrpcChannel final : public Channel {
 public:
  GrpcChannel(std::shared_ptr<Dialer> maker, std::string target,
              std::shared_ptr<grpc::Channel> link)
      : Channel(std::move(target)),
        dialer(std::move(maker)),
        transport(std::move(link)),
        stub(transport) {}

  [[nodiscard]] ChannelPtr sibling(const std::string& target) const override {
    return dialer->channelTo(target);
  }
  bool isUnreachable() override {
    return transport->GetState(/*try_to_connect=*/true) == GRPC_CHANNEL_TRANSIENT_FAILURE;
  }
  std::shared_ptr<UnaryCall> makeCall(const char* method,
                                      const google::protobuf::MessageLite& request,
                                      const CallOptions& options,
                                      google::protobuf::MessageLite& response,
                                      UnaryCall::OnFinished done) override;

  [[nodiscard]] bool hasCredentials() const { return !dialer->credentials().accessKey.empty(); }
  /// Adds the proof of auth.proto, unless `challenge` is empty.
  void sign(grpc::ClientContext& context, const char* method, const std::string& challenge,
            std::uint64_t count) const;

  /// The challenge that a channel's unary calls share, and one call's count under it.
  struct Ticket {
    std::string challenge;  ///< Empty if the server checks nothing.
    std::uint64_t count = 0;
  };
  /// Returns nothing if a challenge must be fetched first. `fetched` is used if the channel has
  /// none.
  std::optional<Ticket> takeTicket(std::optional<std::string> fetched);
  /// Drops the `stale` challenge, unless another call has already replaced it.
  void dropChallenge(const std::string& stale);

  /// Records why a call found no connection, and logs the cause if it is a TLS failure.
  void noteFailure(const grpc::Status& status);
  void noteConnected() { setTrouble({}, /*ofTls=*/false); }

  const std::shared_ptr<Dialer> dialer;
  const std::shared_ptr<grpc::Channel> transport;
  grpc::GenericStub stub;

 private:
  std::shared_ptr<GrpcChannel> self() {
    return std::static_pointer_cast<GrpcChannel>(shared_from_this());
  }
  std::shared_ptr<Stream> openUntyped(
      const char* method, std::unique_ptr<google::protobuf::MessageLite> response,
      Stream::Handlers<google::protobuf::MessageLite> handlers) override;

  std::mutex ticketMutex_;
  std::optional<Ticket> lastTicket_;
};

/// A unary call on the event loop's queue. It must live until its tag has completed.
struct Exchange {
  void start(GrpcChannel& channel, const char* method, const grpc::ByteBuffer& request, void* tag);
  void startChallenge(GrpcChannel& channel, void* tag);
  /// Whether the call succeeded. A response that does not parse changes `status`.
  bool parse(google::protobuf::MessageLite& response);
  /// The answer to startChallenge(). Empty if the server checks nothing, and nothing if the call
  /// failed.
  std::optional<std::string> challenge();

  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
  grpc::ByteBuffer answer;
  grpc::Status status;
};

grpc::ByteBuffer serialize(const google::protobuf::MessageLite& message);
bool deserialize(grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message);
const grpc::Status& malformedResponse();

/// Whether a client with credentials, which signed under `challenge`, should ask for another.
bool wantsNewChallenge(const grpc::Status& status, const grpc::ClientContext& context,
                       const std::string& challenge);

/// An error's code and cause, before it is known what became of the request.
struct CallFailure {
  ErrorCode code;
  std::string cause;

  /// Whether the server refused the call before it began to process it.
  [[nodiscard]] bool turnedAway() const {
    return code == ErrorCode::kPermissionDenied || code == ErrorCode::kResourceExhausted ||
           code == ErrorCode::kUnsupported;
  }
};

CallFailure explain(const grpc::Status& status, const std::string& address);

}  // namespace gantry::sdk
