#include "sdk/src/runtime/grpc_channel.h"

#include <absl/strings/match.h>
#include <absl/strings/strip.h>
#include <fmt/format.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <utility>

#include "gantry/v1/auth.pb.h"
#include "sdk/src/runtime/event_loop.h"
#include "sdk/src/runtime/logging.h"
#include "wire/proof.h"

namespace gantry::sdk {

using google::protobuf::MessageLite;

namespace {

std::string refusalBy(const std::string& address, const grpc::Status& status) {
  return fmt::format("{} refused: {}", address,
                     std::string(absl::StripSuffix(status.error_message(), ".")));
}

/// Explains gRPC's error text for a failed attempt to connect. Empty if the text names no known
/// cause.
std::string explainDialling(const std::string& account) {
  const auto says = [&](const char* phrase) { return absl::StrContains(account, phrase); };
  if (says("Connection refused")) return "nothing listens there";
  if (says("DNS resolution failed") || says("errors resolving")) return "its name does not resolve";
  if (says("No route to host") || says("is unreachable")) return "there is no route to its host";
  return {};
}

}  // namespace

void GrpcChannel::sign(grpc::ClientContext& context, const char* method,
                       const std::string& challenge, std::uint64_t count) const {
  if (challenge.empty()) return;
  const Credentials& credentials = dialer->credentials();
  const wire::Proof proof{
      .accessKey = credentials.accessKey, .challenge = challenge, .count = count};
  context.AddMetadata(wire::kAuthorizationHeader, proof.sign(credentials.secretKey, method));
  if (credentials.strict) context.AddMetadata(wire::kStrictHeader, "1");
}

std::optional<GrpcChannel::Ticket> GrpcChannel::takeTicket(std::optional<std::string> fetched) {
  if (!hasCredentials()) return Ticket();
  const std::lock_guard lock(ticketMutex_);
  if (!lastTicket_ && fetched) lastTicket_ = {std::move(*fetched)};
  if (lastTicket_) ++lastTicket_->count;
  return lastTicket_;
}

void GrpcChannel::dropChallenge(const std::string& stale) {
  const std::lock_guard lock(ticketMutex_);
  if (lastTicket_ && lastTicket_->challenge == stale) lastTicket_.reset();
}

void GrpcChannel::noteFailure(const grpc::Status& status) {
  if (status.error_code() != grpc::UNAVAILABLE) return;
  std::string cause = dialer->usesTls() ? dialer->explainHandshake(status.error_message()) : "";
  const bool ofTls = !cause.empty();
  if (!ofTls) cause = explainDialling(status.error_message());
  if (!setTrouble(cause, ofTls) || !ofTls) return;
  log(LogLevel::kWarning, fmt::format("cannot connect to {}: {}.", address, cause));
}

void Exchange::start(GrpcChannel& channel, const char* method, const grpc::ByteBuffer& request,
                     void* tag) {
  reader = channel.stub.PrepareUnaryCall(&context, method, request, &completionQueue());
  reader->StartCall();
  reader->Finish(&answer, &status, tag);
}

void Exchange::startChallenge(GrpcChannel& channel, void* tag) {
  start(channel, wire::kChallengeMethod, serialize(v1::ChallengeRequest()), tag);
}

bool Exchange::parse(MessageLite& response) {
  if (status.ok() && !deserialize(answer, response)) status = malformedResponse();
  return status.ok();
}

std::optional<std::string> Exchange::challenge() {
  if (status.error_code() == grpc::UNIMPLEMENTED) return "";
  v1::ChallengeResponse response;
  if (!parse(response)) return std::nullopt;
  // A challenge must obey the rule for access keys to fit in a header. gRPC aborts on a bad header.
  if (response.challenge().empty() || wire::isAccessKey(response.challenge())) {
    return response.challenge();
  }
  status = malformedResponse();
  return std::nullopt;
}

grpc::ByteBuffer serialize(const MessageLite& message) {
  const grpc::Slice slice(message.SerializeAsString());
  return {&slice, 1};
}

bool deserialize(grpc::ByteBuffer& bytes, MessageLite& message) {
  return grpc::GenericDeserialize<grpc::ProtoBufferReader, MessageLite>(&bytes, &message).ok();
}

const grpc::Status& malformedResponse() {
  static const auto* const status = new grpc::Status(grpc::INTERNAL, "a malformed response");
  return *status;
}

bool wantsNewChallenge(const grpc::Status& status, const grpc::ClientContext& context,
                       const std::string& challenge) {
  // A server that checked nothing may have been restarted with `aclEnable`.
  return status.error_code() == grpc::UNAUTHENTICATED &&
         (challenge.empty() ||
          context.GetServerTrailingMetadata().contains(wire::kStaleChallengeTrailer));
}

CallFailure explain(const grpc::Status& status, const std::string& address) {
  switch (status.error_code()) {
    case grpc::DEADLINE_EXCEEDED:
      return {ErrorCode::kDeadlineExceeded, address +
                                                " did not answer in time. Check that it is neither "
                                                "frozen nor overloaded, or raise requestTimeout"};
    case grpc::UNAVAILABLE:
    case grpc::CANCELLED:
      return {ErrorCode::kUnavailable,
              fmt::format("the connection to {} broke ({}). Check that the server is still running",
                          address, status.error_message())};
    case grpc::UNIMPLEMENTED:
      return {ErrorCode::kUnsupported, address + " does not offer this call"};
    case grpc::UNAUTHENTICATED:
    case grpc::PERMISSION_DENIED: return {ErrorCode::kPermissionDenied, refusalBy(address, status)};
    case grpc::RESOURCE_EXHAUSTED:
      // gRPC's words for a call that it has ended for lack of memory, whatever that had done.
      if (status.error_message().find("Buffers full") != std::string::npos ||
          status.error_message().find("RST_STREAM") != std::string::npos) {
        return {ErrorCode::kUnavailable,
                address +
                    " ended the call, as its buffers were full. Send less at once, or raise "
                    "its maxBytesInFlight"};
      }
      return {ErrorCode::kResourceExhausted, refusalBy(address, status)};
    default:
      return {ErrorCode::kInternal,
              fmt::format("the call to {} failed with gRPC status {} ({})", address,
                          static_cast<int>(status.error_code()), status.error_message())};
  }
}

}  // namespace gantry::sdk
