#include "test/simulation/simulated_channel.h"

#include "test/simulation/verdict.h"

namespace gantry::simulation {
namespace {

using broker::Broker;
using google::protobuf::MessageLite;

constexpr Milliseconds kRedialPause{100};

/// Where a channel leads.
struct Destination {
  World& world;
  sdk::Runtime& runtime;
  Replica& replica;
};

/// A call that only reads, so that the network may repeat it and no failure leaves a doubt.
template <typename Request, typename Response>
class ReadingCall final : public sdk::UnaryCall,
                          public std::enable_shared_from_this<ReadingCall<Request, Response>> {
 public:
  using Serve = std::function<void(Replica&, const Request&, Reply<Response>)>;

  ReadingCall(Destination to, Serve serve, const MessageLite& request,
              const sdk::CallOptions& options, MessageLite& response, OnFinished done)
      : to_(to),
        serve_(std::move(serve)),
        request_(static_cast<const Request&>(request)),
        options_(options),
        response_(static_cast<Response&>(response)),
        done_(std::move(done)) {}

  void start() override {
    deadline_ = to_.runtime.runAt(options_.deadline, [self = this->shared_from_this()] {
      const bool connected = self->to_.replica.up();
      self->finish(
          Error(connected ? ErrorCode::kDeadlineExceeded : ErrorCode::kUnavailable, "no answer."));
    });
    attempt();
  }

  void cancel(ErrorCode code, std::string cause) override {
    cancelled_ = true;
    to_.runtime.post([self = this->shared_from_this(), error = Error(code, std::move(cause))] {
      self->finish(error);
    });
  }

 private:
  void attempt() {
    if (!done_ || cancelled_) return;
    if (!to_.replica.up()) return onAnswer(std::nullopt);
    to_.world.network.call<Response>(
        to_.replica,
        [&replica = to_.replica, serve = serve_, request = request_](
            Broker&, Reply<Response> reply) { serve(replica, request, std::move(reply)); },
        [weak = this->weak_from_this()](const std::optional<Response>& answer, History::Source) {
          if (const auto self = weak.lock()) self->onAnswer(answer);
        });
  }

  void onAnswer(const std::optional<Response>& answer) {
    const auto self = this->shared_from_this();
    if (!answer && options_.waitForConnection) {
      to_.runtime.runAfter(kRedialPause, [self] { self->attempt(); });
      return;
    }
    to_.runtime.post([self, answer] {
      if (answer && self->done_) self->response_ = *answer;
      self->finish(answer ? Status() : Error(ErrorCode::kUnavailable, "no connection."));
    });
  }

  void finish(const Status& status) {
    to_.runtime.cancel(deadline_);
    if (done_) std::exchange(done_, nullptr)(status, /*repeated=*/false);
  }

  const Destination to_;
  const Serve serve_;
  const Request request_;
  const sdk::CallOptions options_;
  Response& response_;
  OnFinished done_;
  sdk::Timer deadline_;
  bool cancelled_ = false;
};

template <typename Request, typename Response>
class ClientStream final : public sdk::Stream,
                           public std::enable_shared_from_this<ClientStream<Request, Response>> {
 public:
  using Wire = Network::Stream<Request, Response>;

  static std::shared_ptr<sdk::Stream> open(Destination to, typename Wire::Accept accept,
                                           Handlers<MessageLite> handlers) {
    auto stream = std::make_shared<ClientStream>(to, std::move(accept), std::move(handlers));
    stream->self_ = stream;
    stream->soon([](ClientStream& self) { self.connect(); });
    return stream;
  }

  ClientStream(Destination to, typename Wire::Accept accept, Handlers<MessageLite> handlers)
      : to_(to), accept_(std::move(accept)), handlers_(std::move(handlers)) {}

  void write(const MessageLite& request) override { writeBytes(request.SerializeAsString()); }
  void writeEncoded(std::string_view head, std::shared_ptr<const std::string> tail) override {
    writeBytes(std::string(head) + *tail);
  }
  void cancel() override {
    if (!self_) return;
    to_.runtime.post([self = std::move(self_)] { self->handlers_ = {}; });
    if (wire_) wire_->hangUp();
  }

 private:
  /// Runs `event` on the SDK's event loop, unless the stream has ended by then.
  template <typename Event>
  void soon(Event event, Milliseconds delay = {}) {
    if (!self_) return;
    to_.runtime.runAfter(delay, [self = self_, event = std::move(event)]() mutable {
      if (self->self_) event(*self);
    });
  }

  void connect() {
    if (!to_.replica.up()) return soon([](ClientStream& self) { self.connect(); }, kRedialPause);
    const auto weak = this->weak_from_this();
    wire_ = std::make_shared<Wire>(
        to_.world.network, to_.replica, accept_, [weak](const Response& response, History::Source) {
          if (const auto alive = weak.lock()) {
            alive->soon(
                [copy = response](ClientStream& self) mutable { self.handlers_.onMessage(copy); });
          }
        });
    wire_->onEnded = [weak] {
      if (const auto alive = weak.lock()) alive->soon([](ClientStream& self) { self.close(); });
    };
    flush();
    if (handlers_.onOpen) handlers_.onOpen();
  }

  void writeBytes(const std::string& bytes) {
    require(outbox_.emplace_back().ParseFromString(bytes),
            "the SDK has written a malformed request");
    if (wire_) flush();
  }

  void flush() {
    if (outbox_.empty()) return;
    for (Request& request : std::exchange(outbox_, {})) wire_->send(std::move(request));
    soon([](ClientStream& self) {
      if (self.handlers_.onDrained) self.handlers_.onDrained();
    });
  }

  void close() {
    cancel();
    handlers_.onClose(Error(ErrorCode::kUnavailable, "the stream broke.", Error::Effect::kUnknown));
  }

  const Destination to_;
  const typename Wire::Accept accept_;
  Handlers<MessageLite> handlers_;
  std::shared_ptr<ClientStream> self_;  ///< Until the stream ends.
  std::shared_ptr<Wire> wire_;
  std::vector<Request> outbox_;
};

/// The broker's end of `ProducerService.SendStream`.
class SendHandler final : public StreamHandler<v1::SendRequest> {
 public:
  SendHandler(Broker& broker, std::shared_ptr<StreamWriter<v1::SendResponse>> client)
      : broker_(broker), client_(std::move(client)) {}

  void read(const v1::SendRequest& request) override {
    broker_.send(request,
                 [client = client_](v1::SendResponse answer) { client->write(std::move(answer)); });
  }
  void drained() override {}

 private:
  Broker& broker_;
  const std::shared_ptr<StreamWriter<v1::SendResponse>> client_;
};

void serveRoute(Replica& replica, const v1::GetRouteRequest& request,
                Reply<v1::GetRouteResponse> reply) {
  replica.broker().getRoute(request,
                            [&replica, reply = std::move(reply)](v1::GetRouteResponse answer) {
                              for (v1::Route& route : *answer.mutable_routes())
                                replica.node().locate(route);
                              reply(std::move(answer));
                            });
}

void serveOffsets(Replica& replica, const v1::GetOffsetsRequest& request,
                  Reply<v1::GetOffsetsResponse> reply) {
  replica.broker().getOffsets(request, std::move(reply));
}

class SimulatedChannel final : public sdk::Channel {
 public:
  explicit SimulatedChannel(Destination to) : Channel(to.replica.address), to_(to) {}

  [[nodiscard]] sdk::ChannelPtr sibling(const std::string& target) const override {
    return *to_.runtime.channelTo(target, {});
  }
  bool isUnreachable() override { return !to_.replica.up(); }

  std::shared_ptr<sdk::UnaryCall> makeCall(const char* method, const MessageLite& request,
                                           const sdk::CallOptions& options, MessageLite& response,
                                           sdk::UnaryCall::OnFinished done) override {
    if (std::string_view(method).ends_with("/GetRoute")) {
      return std::make_shared<ReadingCall<v1::GetRouteRequest, v1::GetRouteResponse>>(
          to_, serveRoute, request, options, response, std::move(done));
    }
    require(std::string_view(method).ends_with("/GetOffsets"), "{} is not simulated", method);
    return std::make_shared<ReadingCall<v1::GetOffsetsRequest, v1::GetOffsetsResponse>>(
        to_, serveOffsets, request, options, response, std::move(done));
  }

 private:
  std::shared_ptr<sdk::Stream> openUntyped(const char* method,
                                           std::unique_ptr<MessageLite> /*response*/,
                                           sdk::Stream::Handlers<MessageLite> handlers) override {
    if (std::string_view(method).ends_with("/SendStream")) {
      return ClientStream<v1::SendRequest, v1::SendResponse>::open(
          to_,
          [](Broker& broker, auto client) { return std::make_unique<SendHandler>(broker, client); },
          std::move(handlers));
    }
    require(std::string_view(method).ends_with("/Subscribe"), "{} is not simulated", method);
    return ClientStream<v1::SubscribeRequest, v1::SubscribeResponse>::open(
        to_, [](Broker& broker, auto client) { return broker.subscribe(std::move(client)); },
        std::move(handlers));
  }

  const Destination to_;
};

}  // namespace

sdk::ChannelPtr makeSimulatedChannel(World& world, sdk::Runtime& runtime,
                                     const std::string& address) {
  const auto replica = std::ranges::find(world.replicas, address, &Replica::address);
  require(replica != world.replicas.end(), "the SDK dials {}, which no replica has", address);
  return std::make_shared<SimulatedChannel>(Destination{world, runtime, **replica});
}

}  // namespace gantry::simulation
