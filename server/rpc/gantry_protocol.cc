#include <grpcpp/server_builder.h>

#include "gantry/v1/admin.grpc.pb.h"
#include "gantry/v1/consumer.grpc.pb.h"
#include "gantry/v1/producer.grpc.pb.h"
#include "gantry/v1/trace.grpc.pb.h"
#include "gantry/v1/transaction.grpc.pb.h"
#include "server/broker/broker.h"
#include "server/broker/clock.h"
#include "server/rpc/calls.h"
#include "server/rpc/protocol.h"
#include "wire/errors.h"

namespace gantry::rpc {
namespace {

using broker::Broker;

/// The broker's end of `ProducerService.SendStream`.
class SendStream final : public broker::Conversation<v1::SendRequest> {
 public:
  using Stream = StreamCall<v1::SendRequest, v1::SendResponse>;

  SendStream(Broker& broker, std::shared_ptr<Stream> stream)
      : broker_(broker), stream_(std::move(stream)) {}

  void read(const v1::SendRequest& request) override {
    const auto answer = [stream = stream_](v1::SendResponse response) {
      stream->write(std::move(response));
    };
    if (const Status allowed = stream_->permit(request)) {
      broker_.send(request, answer, stream_->actor());
    } else {
      broker_.afterAnswers(
          [answer, allowed] { answer(wire::refusal<v1::SendResponse>(allowed.error())); });
    }
    stream_->pause(true);
    broker_.whenReadyForSends([stream = stream_] { stream->pause(false); });
  }
  void drained() override {
    broker_.afterAnswers([stream = stream_] { stream->close(); });
  }

 private:
  Broker& broker_;
  std::shared_ptr<Stream> stream_;
};

class GantryProtocol final : public Protocol {
 public:
  GantryProtocol(Broker& broker, broker::ManualCalendar* calendar)
      : broker_(broker), calendar_(calendar) {}

  std::vector<std::string> registerWith(grpc::ServerBuilder& builder) override {
    builder.RegisterService(&producers_).RegisterService(&transactions_);
    builder.RegisterService(&consumers_).RegisterService(&admin_).RegisterService(&traces_);
    return {v1::ProducerService::service_full_name(), v1::TransactionService::service_full_name(),
            v1::ConsumerService::service_full_name(), v1::AdminService::service_full_name(),
            v1::TraceService::service_full_name()};
  }

  void serve(EventLoop& loop) override {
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

    rpc::serve(loop, producers_, &Producers::RequestSend, "Send", [&broker](const auto& call) {
      broker.whenReadyForSends([&broker, call] {
        if (call->stillAllowed()) broker.send(call->request, call->reply(), call->actor());
      });
    });
    rpc::serve(loop, producers_, &Producers::RequestSendStream, "SendStream",
               [&broker](const auto& call) { return std::make_unique<SendStream>(broker, call); });
    acting(producers_, &Producers::RequestRecall, "Recall", &Broker::recall);

    acting(transactions_, &Transactions::RequestEndTransaction, "EndTransaction",
           &Broker::endTransaction);
    acting(transactions_, &Transactions::RequestEndTransactions, "EndTransactions",
           &Broker::endTransactions);
    rpc::serve(loop, transactions_, &Transactions::RequestChecks, "Checks",
               [&broker](const auto& call) { return broker.checks(call, call->actor()); });

    rpc::serve(loop, consumers_, &Consumers::RequestSubscribe, "Subscribe",
               [&broker](const auto& call) { return broker.subscribe(call); });
    waiting(consumers_, &Consumers::RequestReceive, "Receive", &Broker::receive);
    plain(consumers_, &Consumers::RequestSettle, "Settle", &Broker::settle);
    plain(consumers_, &Consumers::RequestHeartbeat, "Heartbeat", &Broker::heartbeat);
    waiting(consumers_, &Consumers::RequestRead, "Read", &Broker::read);
    plain(consumers_, &Consumers::RequestGetOffsets, "GetOffsets", &Broker::getOffsets);

    plain(admin_, &Admin::RequestPutTopic, "PutTopic", &Broker::putTopic);
    plain(admin_, &Admin::RequestDescribeTopic, "DescribeTopic", &Broker::describeTopic);
    plain(admin_, &Admin::RequestListTopics, "ListTopics", &Broker::listTopics);
    plain(admin_, &Admin::RequestDeleteTopic, "DeleteTopic", &Broker::deleteTopic);
    plain(admin_, &Admin::RequestForgetBroker, "ForgetBroker", &Broker::forgetBroker);
    plain(admin_, &Admin::RequestPutGroup, "PutGroup", &Broker::putGroup);
    plain(admin_, &Admin::RequestDescribeGroup, "DescribeGroup", &Broker::describeGroup);
    plain(admin_, &Admin::RequestListGroups, "ListGroups", &Broker::listGroups);
    plain(admin_, &Admin::RequestDeleteGroup, "DeleteGroup", &Broker::deleteGroup);
    plain(admin_, &Admin::RequestResetGroup, "ResetGroup", &Broker::resetGroup);
    plain(admin_, &Admin::RequestDeleteSubscription, "DeleteSubscription",
          &Broker::deleteSubscription);
    plain(admin_, &Admin::RequestSkipMessage, "SkipMessage", &Broker::skipMessage);
    plain(admin_, &Admin::RequestQuery, "Query", &Broker::query);
    plain(admin_, &Admin::RequestResend, "Resend", &Broker::resend);
    plain(admin_, &Admin::RequestDismiss, "Dismiss", &Broker::dismiss);
    plain(admin_, &Admin::RequestListTimers, "ListTimers", &Broker::listTimers);
    plain(admin_, &Admin::RequestListTransactions, "ListTransactions", &Broker::listTransactions);
    rpc::serve(loop, admin_, &Admin::RequestAdvanceClock, "AdvanceClock",
               [this, &broker](const auto& call) {
                 advanceClock(broker, call->request.by_ms(), call->reply());
               });

    plain(traces_, &Traces::RequestTrace, "Trace", &Broker::trace);
    rpc::serve(loop, traces_, &Traces::RequestReport, "Report", [&broker](const auto& call) {
      broker.whenReadyForSends([&broker, call] {
        if (call->stillAllowed()) broker.report(call->request, call->reply(), call->actor());
      });
    });
  }

 private:
  using Producers = v1::ProducerService::AsyncService;
  using Transactions = v1::TransactionService::AsyncService;
  using Consumers = v1::ConsumerService::AsyncService;
  using Admin = v1::AdminService::AsyncService;
  using Traces = v1::TraceService::AsyncService;

  void advanceClock(Broker& broker, std::int64_t byMs,
                    broker::Reply<v1::AdvanceClockResponse> reply) {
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
      broker.whenSettled([reply = std::move(reply), response] { reply(response); });
    }
  }

  Broker& broker_;
  broker::ManualCalendar* calendar_;
  Producers producers_;
  Transactions transactions_;
  Consumers consumers_;
  Admin admin_;
  Traces traces_;
};

}  // namespace

std::unique_ptr<Protocol> makeGantryProtocol(Broker& broker, broker::ManualCalendar* calendar) {
  return std::make_unique<GantryProtocol>(broker, calendar);
}

}  // namespace gantry::rpc
