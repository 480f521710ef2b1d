#include <grpcpp/server_builder.h>

#include "gantry/v1/admin.grpc.pb.h"
#include "gantry/v1/consumer.grpc.pb.h"
#include "gantry/v1/producer.grpc.pb.h"
#include "gantry/v1/trace.grpc.pb.h"
#include "gantry/v1/transaction.grpc.pb.h"
#include "server/base/clock.h"
#include "server/broker/broker.h"
#include "server/grpc/calls.h"
#include "server/protocol/protocols.h"
#include "server/protocol/waiting_send.h"
#include "wire/errors.h"

namespace gantry::rpc {
namespace {

using broker::Broker;

/// The broker's end of `ProducerService.SendStream`.
class SendStream final : public StreamHandler<v1::SendRequest> {
 public:
  using Stream = StreamCall<v1::SendRequest, v1::SendResponse>;

  SendStream(Broker& broker, const GrpcLoop& loop, std::shared_ptr<Stream> stream)
      : broker_(broker), loop_(loop), stream_(std::move(stream)) {}

  void read(const v1::SendRequest& request) override {
    stream_->pause(true);
    WaitingSend send{
        .reply = [stream =
                      stream_](v1::SendResponse response) { stream->write(std::move(response)); },
        .actor = stream_->actor()};
    Status allowed = stream_->permit(request);
    if (allowed && broker_.readyForSends() &&
        broker_.trySend(request, send.reply, send.actor, send.gzipSizes)) {
      return readOn(broker_, stream_);
    }
    if (allowed) allowed = stream_->holdRequest();
    if (!allowed) {
      broker_.afterAnswers([reply = std::move(send.reply), allowed] {
        reply(wire::refusal<v1::SendResponse>(allowed.error()));
      });
      return readOn(broker_, stream_);
    }
    send.request = stream_->keepRequest();
    send.gone = [&loop = loop_, life = std::weak_ptr(life_)] {
      return life.expired() || loop.stopping;
    };
    send.sent = [&broker = broker_, stream = stream_] {
      stream->releaseRequest();
      readOn(broker, stream);
    };
    sendWhenReady(broker_, loop_.offload, std::move(send));
  }
  void drained() override {
    broker_.afterAnswers([stream = stream_] { stream->close(); });
  }

 private:
  static void readOn(Broker& broker, const std::shared_ptr<Stream>& stream) {
    broker.whenReadyForSends([stream] { stream->pause(false); });
  }

  Broker& broker_;
  const GrpcLoop& loop_;
  std::shared_ptr<Stream> stream_;
  std::shared_ptr<bool> life_ = std::make_shared<bool>();  ///< Its expiry drops a waiting send.
};

class GantryProtocol final : public Protocol {
 public:
  GantryProtocol(Broker& broker, ManualWallClock* calendar)
      : broker_(broker), calendar_(calendar) {}

  std::vector<std::string> registerWith(grpc::ServerBuilder& builder) override {
    builder.RegisterService(&producers_).RegisterService(&transactions_);
    builder.RegisterService(&consumers_).RegisterService(&admin_).RegisterService(&traces_);
    return {v1::ProducerService::service_full_name(), v1::TransactionService::service_full_name(),
            v1::ConsumerService::service_full_name(), v1::AdminService::service_full_name(),
            v1::TraceService::service_full_name()};
  }

  void serve(GrpcLoop& loop) override {
    Broker& broker = broker_;
    const auto plain = [&](auto& service, auto request, std::string_view name, auto method) {
      rpc::serve(loop, service, request, name, [&broker, method](const auto& call) {
        (broker.*method)(call->request, call->reply());
      });
    };
    const auto waiting = [&](auto& service, auto request, std::string_view name, auto method) {
      rpc::serve(loop, service, request, name, [&broker, method](const auto& call) {
        (broker.*method)(call->request, call->callerGone(), call->reply());
      });
    };
    const auto acting = [&](auto& service, auto request, std::string_view name, auto method) {
      rpc::serve(loop, service, request, name, [&broker, method](const auto& call) {
        (broker.*method)(call->request, call->reply(), call->actor());
      });
    };

    rpc::serve(loop, producers_, &Producers::Send, "Send", [&broker, &loop](const auto& call) {
      sendWhenReady(broker, loop.offload,
                    {.request = {call, &call->request},
                     .reply = call->reply(),
                     .actor = call->actor(),
                     .gone = [&loop, call] { return loop.stopping || !call->stillAllowed(); }});
    });
    rpc::serve(loop, producers_, &Producers::SendStream, "SendStream",
               [&broker, &loop](const auto& call) {
                 return std::make_unique<SendStream>(broker, loop, call);
               });
    acting(producers_, &Producers::Recall, "Recall", &Broker::recall);

    acting(transactions_, &Transactions::EndTransaction, "EndTransaction", &Broker::endTransaction);
    acting(transactions_, &Transactions::EndTransactions, "EndTransactions",
           &Broker::endTransactions);
    rpc::serve(loop, transactions_, &Transactions::Checks, "Checks",
               [&broker](const auto& call) { return broker.checks(call, call->actor()); });

    rpc::serve(loop, consumers_, &Consumers::Subscribe, "Subscribe",
               [&broker](const auto& call) { return broker.subscribe(call); });
    waiting(consumers_, &Consumers::Receive, "Receive", &Broker::receive);
    plain(consumers_, &Consumers::Settle, "Settle", &Broker::settle);
    plain(consumers_, &Consumers::Heartbeat, "Heartbeat", &Broker::heartbeat);
    waiting(consumers_, &Consumers::Read, "Read", &Broker::read);
    plain(consumers_, &Consumers::GetOffsets, "GetOffsets", &Broker::getOffsets);

    plain(admin_, &Admin::PutTopic, "PutTopic", &Broker::putTopic);
    plain(admin_, &Admin::DescribeTopic, "DescribeTopic", &Broker::describeTopic);
    plain(admin_, &Admin::ListTopics, "ListTopics", &Broker::listTopics);
    plain(admin_, &Admin::DeleteTopic, "DeleteTopic", &Broker::deleteTopic);
    plain(admin_, &Admin::ForgetBroker, "ForgetBroker", &Broker::forgetBroker);
    plain(admin_, &Admin::PutGroup, "PutGroup", &Broker::putGroup);
    plain(admin_, &Admin::DescribeGroup, "DescribeGroup", &Broker::describeGroup);
    plain(admin_, &Admin::ListGroups, "ListGroups", &Broker::listGroups);
    plain(admin_, &Admin::DeleteGroup, "DeleteGroup", &Broker::deleteGroup);
    plain(admin_, &Admin::ResetGroup, "ResetGroup", &Broker::resetGroup);
    plain(admin_, &Admin::DeleteSubscription, "DeleteSubscription", &Broker::deleteSubscription);
    plain(admin_, &Admin::SkipMessage, "SkipMessage", &Broker::skipMessage);
    plain(admin_, &Admin::Query, "Query", &Broker::query);
    plain(admin_, &Admin::Resend, "Resend", &Broker::resend);
    plain(admin_, &Admin::Dismiss, "Dismiss", &Broker::dismiss);
    plain(admin_, &Admin::ListTimers, "ListTimers", &Broker::listTimers);
    plain(admin_, &Admin::ListTransactions, "ListTransactions", &Broker::listTransactions);
    rpc::serve(loop, admin_, &Admin::AdvanceClock, "AdvanceClock",
               [this, &broker](const auto& call) {
                 advanceClock(broker, call->request.by_ms(), call->reply());
               });

    plain(traces_, &Traces::Trace, "Trace", &Broker::trace);
    rpc::serve(loop, traces_, &Traces::Report, "Report", [&broker](const auto& call) {
      broker.whenReadyForSends([&broker, call] {
        if (call->stillAllowed()) broker.report(call->request, call->reply(), call->actor());
      });
    });
  }

 private:
  using Producers = StreamedService<v1::ProducerService>;
  using Transactions = StreamedService<v1::TransactionService>;
  using Consumers = StreamedService<v1::ConsumerService>;
  using Admin = StreamedService<v1::AdminService>;
  using Traces = StreamedService<v1::TraceService>;

  void advanceClock(Broker& broker, std::int64_t byMs, Reply<v1::AdvanceClockResponse> reply) {
    constexpr std::chrono::milliseconds kLongestStep = std::chrono::years(10);
    const auto refusal = wire::refusal<v1::AdvanceClockResponse>;
    if (calendar_ == nullptr) {
      reply(refusal({ErrorCode::kUnsupported, "this broker was not started with manualClock"}));
    } else if (byMs < 0 || byMs > kLongestStep.count()) {
      reply(refusal({ErrorCode::kInvalidArgument, "the clock moves forward by 0 to 10 years"}));
    } else {
      calendar_->advance(std::chrono::milliseconds(byMs));
      v1::AdvanceClockResponse response;
      response.set_now_time_ms(calendar_->nowMs());
      broker.testing().whenIdle([reply = std::move(reply), response] { reply(response); });
    }
  }

  Broker& broker_;
  ManualWallClock* calendar_;
  Producers producers_{gantryRules()};
  Transactions transactions_{gantryRules()};
  Consumers consumers_{gantryRules()};
  Admin admin_{gantryRules()};
  Traces traces_{gantryRules()};
};

}  // namespace

std::unique_ptr<Protocol> makeGantryProtocol(Broker& broker, ManualWallClock* calendar) {
  return std::make_unique<GantryProtocol>(broker, calendar);
}

}  // namespace gantry::rpc
