#pragma once

#include <grpcpp/server_context.h>

#include <memory>

#include "server/access/request_context.h"
#include "server/grpc/grpc_loop.h"
#include "server/grpc/incoming.h"
#include "server/grpc/method_rule.h"

namespace gantry::rpc {

/// Stands for the header x-mq-namespace in a call that a slave passes on.
inline constexpr const char* kRelayedNamespaceHeader = "gantry-relayed-namespace-bin";

/// One gRPC call, from the wait for its client until gRPC has finished with it. A handler may hold
/// the call for longer, and is then ignored. No request is read before enter() has accepted the
/// call's headers.
class Call : public access::RequestContext {
 public:
  Call(GrpcLoop& loop, const MethodRule& rule)
      : RequestContext(loop.access(), rule), loop_(loop), rule_(rule) {}

  /// Metadata, peer and deadline. Valid while the call is not gone().
  [[nodiscard]] const grpc::ServerContext& context() const { return context_; }
  /// The last value of a header, or nothing.
  [[nodiscard]] std::string_view header(const char* name) const;
  /// The namespace of a RocketMQ client.
  [[nodiscard]] std::string_view space() const;
  void addTrailer(const char* name) { context_.AddTrailingMetadata(name, "1"); }
  /// Whether the caller may make this request now.
  Status permit(const MethodRule::Message& request);

 protected:
  static grpc::Status interruption() {
    return {grpc::StatusCode::UNAVAILABLE, "the broker is stopping or has changed its role"};
  }

  /// Returns the tag for the request that waits for a client.
  void* await();
  /// Returns the tag for an operation, whose method must call end() last.
  template <typename Owner>
  void* begin(MethodCompletion<Owner>& completion) {
    ++operations_;
    return completion.tag();
  }
  void end();

  [[nodiscard]] bool redacts() const { return identity() != nullptr && rule_.redact; }
  void redact(MethodRule::Message& response) const { rule_.redact(rights(), response); }
  void evict() override;

  /// A client's call has arrived. An override must await the next call, and start serving this one.
  virtual void started() = 0;
  /// Ends the call with a refusal, and lets go of its handler.
  virtual void turnAway(const Error& why, const grpc::Status& status) = 0;
  virtual void ended() {}

  GrpcLoop& loop_;
  const MethodRule& rule_;
  grpc::ServerContext context_;

 private:
  [[nodiscard]] net::TcpPeer peer() const final { return net::TcpPeer::named(context_.peer()); }
  [[nodiscard]] access::Claim credentials() const final;
  void noteStaleChallenge() final;
  void refuse(const Error& why, Refusal kind) final;
  void onAccepted(bool ok);
  void onDone(bool ok);

  std::shared_ptr<RequestContext> self_;
  int operations_ = 0;
  MethodCompletion<Call> accepted_{*this, &Call::onAccepted};
  MethodCompletion<Call> done_{*this, &Call::onDone};
};

}  // namespace gantry::rpc
