#pragma once

#include <absl/strings/ascii.h>
#include <fmt/core.h>
#include <grpcpp/client_context.h>

#include <algorithm>
#include <map>
#include <memory>
#include <string>

#include "apache/rocketmq/v2/messaging.grpc.pb.h"
#include "server/access/rocketmq_signature.h"
#include "server/grpc/calls.h"
#include "server/grpc/outgoing.h"
#include "server/protocol/rocketmq/status.h"

namespace gantry::rpc::rocketmq {

/// Passes a producer's calls on to the master that they are for, because RocketMQ's clients cannot
/// be redirected. It must outlive the loop's open calls.
class Relay {
 public:
  using Stub = mq::MessagingService::Stub;

  /// Carries the client's x-mq-client-id in a relayed call.
  static constexpr const char* kClientIdHeader = "gantry-relayed-client-bin";
  static constexpr const char* kNoAccountHeader = "gantry-relayed-without-account";

  /// Whether `call` was relayed. It is not relayed again, so replicas that disagree make no loop.
  static bool hasPassed(const Call& call) {
    return call.context().client_metadata().contains(kClientIdHeader);
  }

  /// Answers `call` as `master` does. `prepare` is the generated `PrepareAsyncX` of the stub.
  template <typename Request, typename Response, typename Prepare>
  void pass(GrpcLoop& loop, const std::string& master, Prepare prepare, const Caller& caller,
            const std::shared_ptr<UnaryCall<Request, Response>>& call) {
    if (call->gone()) return;
    if (openBytes_ >= kMaxOpenBytes) {
      return refuse(call->reply(),
                    statusOf(mq::TOO_MANY_REQUESTS,
                             fmt::format("too many calls wait to be passed on to the master at {}. "
                                         "Nothing was stored",
                                         master)));
    }
    if (links_.size() == kMaxLinks && !links_.contains(master)) links_.clear();
    std::shared_ptr<Link>& link = links_[master];
    if (link == nullptr) link = std::make_shared<Link>(master, loop.peers().channelTo(master));
    std::make_shared<ForwardedCall<Request, Response, Prepare>>(*this, loop, link, prepare, caller,
                                                                call)
        ->start();
  }

 private:
  static constexpr std::size_t kMaxLinks = 64;
  static constexpr std::size_t kMaxOpenBytes = 64 << 20;
  static constexpr std::size_t kBytesOfCall = 16 << 10;  ///< Overhead besides the request.

  /// The connection to one master.
  struct Link {
    Link(std::string to, std::shared_ptr<grpc::Channel> over)
        : address(std::move(to)), channel(std::move(over)), stub(channel) {}

    std::string address;
    std::shared_ptr<grpc::Channel> channel;
    Stub stub;
    std::string challenge;  ///< Empty until the master has given one.
    std::uint64_t count = 0;
  };

  /// Proves the client's account as gantry.v1 does, so that no one can use the header again. A
  /// client that has no account, since its address lets it in, goes on as this server.
  static void prove(const Call& call, access::Authenticator& accounts, Link& link,
                    grpc::ClientContext& context) {
    const bool anonymous = call.identity()->accessKey.empty();
    const access::Account* account =
        anonymous ? accounts.clusterAccount() : accounts.guard()->find(call.identity()->accessKey);
    if (account == nullptr) return;
    // The master may trust this server's address, and the client must not inherit that trust.
    context.AddMetadata(anonymous ? kNoAccountHeader : wire::kStrictHeader, "1");
    if (!link.challenge.empty()) {
      const wire::Proof proof{account->accessKey, link.challenge, ++link.count};
      return context.AddMetadata(wire::kAuthorizationHeader,
                                 proof.sign(account->secretKey, call.method()));
    }
    // A master of version 0.1 takes no proof here. It is shown the client's own signature.
    for (const char* name : {wire::kAuthorizationHeader, access::RocketMqSignature::kDateHeader}) {
      const std::string_view value = call.header(name);
      if (std::ranges::all_of(value, absl::ascii_isprint))
        context.AddMetadata(name, std::string(value));
    }
  }

  /// Owns itself until gRPC has finished with it. It ends no later than the client's call does.
  template <typename Request, typename Response, typename Prepare>
  class ForwardedCall final
      : public std::enable_shared_from_this<ForwardedCall<Request, Response, Prepare>> {
   public:
    ForwardedCall(Relay& relay, GrpcLoop& loop, std::shared_ptr<Link> link, Prepare prepare,
                  Caller caller, std::shared_ptr<UnaryCall<Request, Response>> call)
        : relay_(relay),
          loop_(loop),
          link_(std::move(link)),
          prepare_(prepare),
          caller_(std::move(caller)),
          call_(std::move(call)),
          bytes_(kBytesOfCall + call_->request.ByteSizeLong()) {}

    void start() {
      self_ = this->shared_from_this();
      relay_.openBytes_ += bytes_;
      ++loop_.openCalls;
      call_->identity() != nullptr && link_->challenge.empty() ? askForChallenge() : send();
    }

   private:
    void renewContext() {
      challengeReader_.reset();  // The readers live in the last context's memory.
      reader_.reset();
      context_ = grpc::ClientContext::FromServerContext(call_->context());
    }
    bool hasTrailer(const char* name) const {
      return context_->GetServerTrailingMetadata().contains(name);
    }

    void askForChallenge() {
      using Asker = grpc::TemplatedGenericStub<v1::ChallengeRequest, v1::ChallengeResponse>;
      renewContext();
      challengeReader_ =
          Asker(link_->channel)
              .PrepareUnaryCall(context_.get(), wire::kChallengeMethod, {}, loop_.queue());
      challengeReader_->StartCall();
      challengeReader_->Finish(&challenge_, &status_, challenged_.tag());
    }
    void onChallenged(bool /*ok*/) {
      if (!status_.ok() || call_->gone()) return onAnswered(true);
      // The challenge must fit in a header, as an access key does.
      if (hasTrailer(wire::kRelayedProofsTrailer) && wire::isAccessKey(challenge_.challenge())) {
        link_->challenge = challenge_.challenge();
        link_->count = 0;
      }
      send();
    }

    void send() {
      renewContext();
      // As binary headers, since gRPC takes in text that it refuses to send.
      context_->AddMetadata(kClientIdHeader, caller_.clientId);
      context_->AddMetadata(kRelayedNamespaceHeader, caller_.space);
      if (call_->identity() != nullptr)
        prove(*call_, loop_.access().authenticator, *link_, *context_);
      reader_ = (link_->stub.*prepare_)(context_.get(), call_->request, loop_.queue());
      reader_->StartCall();
      reader_->Finish(&response_, &status_, answered_.tag());
    }
    void onAnswered(bool /*ok*/) {
      if (!call_->gone() && hasTrailer(wire::kStaleChallengeTrailer) && renewalsLeft_-- > 0) {
        link_->challenge.clear();
        return askForChallenge();
      }
      if (!status_.ok()) {
        response_ = responseOf<Response>(
            statusOf(mq::INTERNAL_SERVER_ERROR,
                     fmt::format("the call was passed on to the master at {}, which did not answer "
                                 "(gRPC code {}). It may have taken effect",
                                 link_->address, static_cast<int>(status_.error_code()))));
      }
      call_->respond(response_);
      relay_.openBytes_ -= bytes_;
      --loop_.openCalls;
      self_.reset();
    }

    Relay& relay_;
    GrpcLoop& loop_;
    std::shared_ptr<Link> link_;
    Prepare prepare_;
    Caller caller_;
    std::shared_ptr<UnaryCall<Request, Response>> call_;
    std::size_t bytes_;
    int renewalsLeft_ = 2;
    std::unique_ptr<grpc::ClientContext> context_;
    std::unique_ptr<grpc::ClientAsyncResponseReader<v1::ChallengeResponse>> challengeReader_;
    std::unique_ptr<grpc::ClientAsyncResponseReader<Response>> reader_;
    v1::ChallengeResponse challenge_;
    Response response_;
    grpc::Status status_;
    std::shared_ptr<ForwardedCall> self_;
    MethodCompletion<ForwardedCall> challenged_{*this, &ForwardedCall::onChallenged};
    MethodCompletion<ForwardedCall> answered_{*this, &ForwardedCall::onAnswered};
  };

  std::map<std::string, std::shared_ptr<Link>> links_;  ///< By address.
  std::size_t openBytes_ = 0;
};

}  // namespace gantry::rpc::rocketmq
