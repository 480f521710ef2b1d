#include <grpcpp/server_builder.h>

#include <chrono>
#include <optional>

#include "apache/rocketmq/v2/messaging.grpc.pb.h"
#include "server/grpc/calls.h"
#include "server/protocol/protocols.h"
#include "server/protocol/rocketmq/last_deliveries.h"
#include "server/protocol/rocketmq/pulling.h"
#include "server/protocol/rocketmq/receiving.h"
#include "server/protocol/rocketmq/relay.h"
#include "server/protocol/rocketmq/routes.h"
#include "server/protocol/rocketmq/sending.h"
#include "server/protocol/rocketmq/telemetry.h"
#include "server/protocol/rocketmq/validation.h"

namespace gantry::rpc {
namespace rocketmq {
namespace {

std::string_view viewOf(const grpc::string_ref& text) { return {text.data(), text.size()}; }

void noteQuirks(std::string_view language, std::string_view version, Caller& caller) {
  const bool node = language == "HTTP" || language == "NODE_JS";  // Node.js says HTTP.
  caller.takesLargeFrames = !node && language != "RUST";
  caller.readsGzip = node || language == "JAVA" || language == "GO" || language == "PYTHON";
  caller.namesLostPolls = node || language == "PYTHON";
  caller.heedsPermissions = language != "GO" && language != "RUST";
  caller.noticesMoves = !node;
  caller.keepsFirstRoute = node && isEarlyNodeVersion(std::string(version));
}

Caller callerOf(const Call& call, const Cluster& cluster) {
  const grpc::ServerContext& context = call.context();
  Caller caller{.space = std::string(call.space()),
                .authority = std::string(viewOf(context.ExperimentalGetAuthority())),
                .actor = call.actor()};
  std::string_view language;
  std::string_view version;
  for (const auto& [key, text] : context.client_metadata()) {
    const std::string_view name = viewOf(key);
    const std::string_view value = viewOf(text);
    if (name == "x-mq-client-id" || name == Relay::kClientIdHeader) {
      caller.clientId = value;
    } else if (name == "x-mq-client-version") {
      version = value;
    } else if (name == "x-mq-language") {
      language = value;
    }
  }
  if (caller.actor.admin && !call.header(Relay::kNoAccountHeader).empty()) {
    caller.actor.account.clear();
  }
  noteQuirks(language, version, caller);
  caller.member = cluster.memberName(caller);
  if (const auto deadline = context.deadline(); deadline != decltype(deadline)::max()) {
    const auto left = deadline - std::chrono::system_clock::now();
    caller.msToDeadline = std::chrono::floor<std::chrono::milliseconds>(left).count();
  }
  return caller;
}

void syncLiteSubscription(const Context& /*context*/,
                          const mq::SyncLiteSubscriptionRequest& /*request*/,
                          const Reply<mq::SyncLiteSubscriptionResponse>& reply) {
  refuse(reply, liteTopicsRefusal());
}

mq::Status nameServerRefusal() {
  return statusOf(
      mq::INTERNAL_SERVER_ERROR,
      "this is a name server. A route names it in place of a broker group that is down");
}

class MessagingProtocol final : public Protocol {
 public:
  explicit MessagingProtocol(Roles roles) : roles_(roles), cluster_(roles) {}

  std::vector<std::string> registerWith(grpc::ServerBuilder& builder) override {
    builder.RegisterService(&service_);
    return {mq::MessagingService::service_full_name()};
  }

  void serve(GrpcLoop& loop) override {
    if (roles_.broker != nullptr) producers_.emplace(*roles_.broker, loop.offload);
    const auto general = [&](auto request, std::string_view name, auto handler) {
      rpc::serve(loop, service_, request, name, [this, handler](const auto& call) {
        const Caller caller = callerOf(*call, cluster_);
        if (const Refusal refusal = checkCaller(caller)) return refuse(call->reply(), *refusal);
        handler(cluster_, caller, call->request, call->reply());
      });
    };
    // Runs `handler`, unless the call lacks what every call to a broker needs.
    const auto admit = [this, &loop](const auto& call, auto handler, auto&&... arguments) {
      if (!producers_) return refuse(call->reply(), nameServerRefusal());
      const Caller caller = callerOf(*call, cluster_);
      if (const Refusal refusal = checkCaller(caller)) return refuse(call->reply(), *refusal);
      handler(Context{*roles_.broker, *producers_, lastDeliveries_, caller, loop.offload},
              call->request, std::forward<decltype(arguments)>(arguments)..., call->reply());
    };
    const auto plain = [&](auto request, std::string_view name, auto handler) {
      rpc::serve(loop, service_, request, name,
                 [admit, handler](const auto& call) { admit(call, handler); });
    };
    const auto waiting = [&](auto request, std::string_view name, auto handler) {
      rpc::serve(loop, service_, request, name,
                 [admit, handler](const auto& call) { admit(call, handler, call->callerGone()); });
    };
    // Returns whether this is a slave that has left the call to its master.
    const auto relayed = [this, &loop](const auto& call, auto prepare) {
      const std::string master = cluster_.masterAddress();
      if (master.empty() || Relay::hasPassed(*call)) return false;
      relay_.pass(loop, master, prepare, callerOf(*call, cluster_), call);
      return true;
    };
    // A name server keeps no track of clients.
    const auto notice = [&](auto request, std::string_view name, auto handler) {
      rpc::serve(loop, service_, request, name, [this, admit, handler](const auto& call) {
        producers_ ? admit(call, handler) : refuse(call->reply(), okStatus());
      });
    };

    general(&Service::QueryRoute, "QueryRoute", &queryRoute);
    general(&Service::QueryAssignment, "QueryAssignment", &queryAssignment);

    rpc::serve(loop, service_, &Service::Telemetry, "Telemetry", [this, &loop](const auto& call) {
      const Caller caller = callerOf(*call, cluster_);
      const auto fail = [call](const std::string& why) {
        call->closeWith({grpc::StatusCode::INVALID_ARGUMENT, why});
      };
      return producers_ ? openTelemetry(
                              {*roles_.broker, *producers_, lastDeliveries_, caller, loop.offload},
                              call, fail)
                        : openTelemetry(*roles_.directory, caller, call, fail);
    });
    notice(&Service::Heartbeat, "Heartbeat", &heartbeat);
    notice(&Service::NotifyClientTermination, "NotifyClientTermination", &notifyClientTermination);

    rpc::serve(loop, service_, &Service::SendMessage, "SendMessage",
               [&loop, admit, relayed](const auto& call) {
                 if (relayed(call, &Relay::Stub::PrepareAsyncSendMessage)) return;
                 admit(call, &sendMessage,
                       [&loop, call] { return loop.stopping || !call->stillAllowed(); });
               });
    // The Rust client sends every decision to its endpoint, wherever the transaction is.
    const auto decide = [this, &loop, admit, relayed](const auto& call) {
      if (Relay::hasPassed(*call)) return admit(call, &endTransaction);
      static constexpr auto kPrepare = &Relay::Stub::PrepareAsyncEndTransaction;
      const auto passOn = [this, &loop, admit, relayed, call](const std::string& home) {
        if (!call->stillAllowed()) return;
        if (!home.empty())
          return relay_.pass(loop, home, kPrepare, callerOf(*call, cluster_), call);
        if (!relayed(call, kPrepare)) admit(call, &endTransaction);
      };
      cluster_.findTransaction(callerOf(*call, cluster_), call->request, passOn);
    };
    rpc::serve(loop, service_, &Service::EndTransaction, "EndTransaction", decide);
    general(&Service::RecallMessage, "RecallMessage", &recallMessage);

    waiting(&Service::ReceiveMessage, "ReceiveMessage", &receiveMessage);
    plain(&Service::AckMessage, "AckMessage", &ackMessage);
    plain(&Service::ChangeInvisibleDuration, "ChangeInvisibleDuration", &changeInvisibleDuration);
    plain(&Service::ForwardMessageToDeadLetterQueue, "ForwardMessageToDeadLetterQueue",
          &forwardToDeadLetters);
    plain(&Service::SyncLiteSubscription, "SyncLiteSubscription", &syncLiteSubscription);

    waiting(&Service::PullMessage, "PullMessage", &pullMessage);
    plain(&Service::UpdateOffset, "UpdateOffset", &updateOffset);
    plain(&Service::GetOffset, "GetOffset", &getOffset);
    plain(&Service::QueryOffset, "QueryOffset", &queryOffset);
  }

  void leaveBroker() override {
    producers_.reset();
    relay_ = {};
  }

 private:
  using Service = StreamedService<mq::MessagingService>;

  Roles roles_;
  Cluster cluster_;
  Service service_{rocketMqRules()};
  Relay relay_;
  LastDeliveries lastDeliveries_;
  std::optional<Producers> producers_;  ///< Unless this is a name server.
};

}  // namespace
}  // namespace rocketmq

std::unique_ptr<Protocol> makeRocketMqProtocol(Roles roles) {
  return std::make_unique<rocketmq::MessagingProtocol>(roles);
}

}  // namespace gantry::rpc
