#pragma once

#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/sync_stream.h>

#include <concepts>
#include <deque>
#include <functional>
#include <memory>
#include <utility>

#include "server/base/calls.h"
#include "server/grpc/call.h"
#include "server/grpc/frames.h"
#include "server/grpc/streamed_service.h"

/// Carries gRPC's calls to handlers on the event loop, and their answers back.
namespace gantry::rpc {

/// A call with one request. `Derived` gives the ways to answer it.
template <typename Derived, typename Request, typename Response>
class RequestCall : public Call {
 public:
  using Handler = std::function<void(const std::shared_ptr<Derived>&)>;
  struct Method {
    AwaitCall await;
    Handler handle;
    const MethodRule& rule;
  };

  static void accept(GrpcLoop& loop, const std::shared_ptr<const Method>& method) {
    const std::shared_ptr<RequestCall> call = std::make_shared<Derived>(loop, method->rule);
    call->method_ = method;
    method->await(&call->context_, &call->writer_, call->await());
  }

  [[nodiscard]] CallerGone callerGone() {
    return [call = self()] { return call->gone(); };
  }

  Request request;

 protected:
  std::shared_ptr<Derived> self() { return std::static_pointer_cast<Derived>(shared_from_this()); }
  /// The tag for the call's last operation.
  void* last() {
    markAnswered();
    return begin(finished_);
  }

  grpc::ServerAsyncReaderWriter<Response, Incoming> writer_{&context_};

 private:
  friend Derived;
  RequestCall(GrpcLoop& loop, const MethodRule& rule) : Call(loop, rule) {}

  void started() override {
    if (loop_.stopping) return context_.TryCancel();
    accept(loop_, method_);
    if (gone() || !enter()) return;
    awaitProbe(true);
    writer_.Read(&incoming_, begin(read_));
    loop_.expectEvent();
  }
  void take() {
    const Result<std::size_t> bytes = incoming_.take();
    if (gone()) return;
    if (loop_.stopping) return context_.TryCancel();
    if (!passes(bytes ? permit(request) : Status(bytes.error()))) return;
    if (!passes(hold(*bytes, /*fetches=*/rule_.revocation == MethodRule::kEnds))) return;
    makeInterruptible();
    method_->handle(self());
  }
  void onRead(bool ok) {
    awaitProbe(false);
    if (ok) {
      take();
    } else if (!gone()) {
      passes(Error(ErrorCode::kInvalidArgument, "the call has no request"));
    }
    end();
  }
  void onFinished(bool /*ok*/) {
    setUnread(0);
    end();
  }

  std::shared_ptr<const Method> method_;
  Incoming incoming_{request, rule_};
  MethodCompletion<RequestCall> read_{*this, &RequestCall::onRead};
  MethodCompletion<RequestCall> finished_{*this, &RequestCall::onFinished};
};

/// A call with one request and one response.
template <typename Request, typename Response>
class UnaryCall final : public RequestCall<UnaryCall<Request, Response>, Request, Response> {
 public:
  UnaryCall(GrpcLoop& loop, const MethodRule& rule) : UnaryCall::RequestCall(loop, rule) {}

  void respond(const Response& response) {
    if (this->gone()) return;
    if (!this->redacts()) return finish(response);
    Response redacted = response;
    this->redact(redacted);
    finish(redacted);
  }
  void fail(const grpc::Status& status) {
    if (!this->gone()) this->writer_.Finish(status, this->last());
  }
  void interrupt() override {
    fail(this->interruption());
    this->giveUp();
  }
  [[nodiscard]] Reply<Response> reply() {
    return [call = this->self()](const Response& response) { call->respond(response); };
  }

 private:
  void finish(const Response& response) {
    this->writer_.WriteAndFinish(response, grpc::WriteOptions(), grpc::Status::OK, this->last());
    this->setUnread(response.GetCachedSize());
  }

  void turnAway(const Error& why, const grpc::Status& status) override {
    if (this->rule_.encodeRefusal != nullptr) {
      Response response;
      this->rule_.encodeRefusal(why, response);
      respond(response);
    } else {
      fail(status);
    }
    this->giveUp();
  }
};

/// A call with one request and a stream of responses.
template <typename Request, typename Response>
class ServerStreamCall final
    : public RequestCall<ServerStreamCall<Request, Response>, Request, Response> {
 public:
  using Source = Frames<Response>;

  ServerStreamCall(GrpcLoop& loop, const MethodRule& rule)
      : ServerStreamCall::RequestCall(loop, rule) {}

  /// Writes all that `source` has, and ends the call.
  void respond(Source source) {
    this->markAnswered();
    source_ = std::move(source);
    // The headers go with the first response, and gRPC would wait forever if that were held back.
    writeNext(grpc::WriteOptions());
  }
  /// Writes the only response, and leaves it to the client to end the call.
  void respondAndStayOpen(const Response& response) {
    if (!this->gone()) this->writer_.Write(response, this->last());
  }
  void interrupt() override {
    if (!this->gone()) this->writer_.Finish(this->interruption(), this->last());
    this->giveUp();
  }
  [[nodiscard]] Reply<Source> reply() {
    return [call = this->self()](Source source) { call->respond(std::move(source)); };
  }

 private:
  void writeNext(grpc::WriteOptions options) {
    if (this->gone()) return;
    if (std::function<void()> work = source_.prepare ? source_.prepare() : nullptr) {
      this->setUnread(source_.bytes, /*read=*/true);
      return this->loop_.offload(std::move(work),
                                 [call = this->self(), options] { call->writeNext(options); });
    }
    Response response;
    if (source_.next(response)) {
      this->writer_.Write(response, options, this->begin(written_));
    } else {
      this->writer_.WriteAndFinish(response, grpc::WriteOptions(), grpc::Status::OK, this->last());
    }
    this->setUnread(source_.bytes + response.GetCachedSize(), /*read=*/true);
  }

  void turnAway(const Error& why, const grpc::Status& status) override {
    if (this->rule_.encodeRefusal != nullptr) {
      respond({[&](Response& frame) {
        this->rule_.encodeRefusal(why, frame);
        return false;
      }});
    } else {
      this->writer_.Finish(status, this->last());
    }
    this->giveUp();
  }
  void onWritten(bool ok) {
    if (ok) writeNext(grpc::WriteOptions().set_buffer_hint());  // Small ones share a packet.
    this->end();
  }

  Source source_;
  MethodCompletion<ServerStreamCall> written_{*this, &ServerStreamCall::onWritten};
};

/// A call with a stream in each direction. It stops reading while the client leaves too many
/// responses unread, so a client cannot make it grow.
template <typename Request, typename Response>
class StreamCall final : public Call, public StreamWriter<Response> {
 public:
  using Handler =
      std::function<std::unique_ptr<StreamHandler<Request>>(const std::shared_ptr<StreamCall>&)>;
  struct Method {
    AwaitCall await;
    Handler open;
    const MethodRule& rule;
  };

  StreamCall(GrpcLoop& loop, std::shared_ptr<const Method> method)
      : Call(loop, method->rule), method_(std::move(method)) {}

  static void accept(GrpcLoop& loop, const std::shared_ptr<const Method>& method) {
    const auto call = std::make_shared<StreamCall>(loop, method);
    method->await(&call->context_, &call->stream_, call->await());
  }

  void write(Response response) override {
    if (gone() || closing_) return;
    if (redacts()) redact(response);
    unwrittenBytes_ += response.ByteSizeLong();
    unwritten_.push_back(std::move(response));
    pump();
    setUnread(writingBytes_ + unwrittenBytes_);
  }
  [[nodiscard]] bool backlogged() const override {
    return unwritten_.size() >= kMaxUnwritten || unwrittenBytes_ >= kMaxUnwrittenBytes;
  }
  /// While the server is short of memory for this account, every stream of it counts as full.
  [[nodiscard]] std::size_t queuedBytes() const override {
    return mustWait() ? kMaxUnwrittenBytes : unwrittenBytes_;
  }
  void close() override { closeWith(grpc::Status::OK); }
  void closeWith(grpc::Status status) {
    if (!std::exchange(closing_, true)) status_ = std::move(status);
    pump();
  }
  void interrupt() override {
    closeWith(interruption());
    handler_.reset();
  }
  /// While paused, no further request is read.
  void pause(bool paused) {
    paused_ = paused;
    pump();
  }
  /// Moves out the request that the handler is reading.
  std::shared_ptr<const Request> keepRequest() {
    return std::make_shared<const Request>(std::move(request_));
  }
  /// Counts the last request against the server's budget, until releaseRequest().
  Status holdRequest() { return hold(requestBytes_); }
  void releaseRequest() { static_cast<void>(hold(0)); }

 private:
  static constexpr std::size_t kMaxUnwritten = 1024;
  /// Above the largest delivery, so that a single delivery does not keep its member's pings from
  /// being read.
  static constexpr std::size_t kMaxUnwrittenBytes = 80 << 20;

  void started() override {
    if (loop_.stopping) return context_.TryCancel();
    accept(loop_, method_);
    if (gone() || !enter()) return;
    makeInterruptible();
    handler_ = method_->open(std::static_pointer_cast<StreamCall>(shared_from_this()));
    pump();
  }
  void turnAway(const Error& why, const grpc::Status& status) override {
    if (rule_.encodeRefusal != nullptr) {
      Response response;
      rule_.encodeRefusal(why, response);
      write(std::move(response));
    }
    closeWith(status);
    handler_.reset();
  }

  void evict() override {
    Call::evict();
    unwritten_.clear();
  }

  void resume() override {
    if (handler_ && !gone() && !loop_.stopping) handler_->progressed();
  }

  void ended() override {
    setUnread(0);
    unwritten_.clear();
    // What the client wrote before it went away may still be on its way in.
    if (!reading_) handler_.reset();
  }

  void pump() {
    if (gone()) return;
    if (!writing_ && !unwritten_.empty()) {
      writing_ = true;
      stream_.Write(unwritten_.front(), begin(written_));
      writingBytes_ = unwritten_.front().GetCachedSize();
      unwrittenBytes_ -= writingBytes_;
      unwritten_.pop_front();
    } else if (!writing_ && closing_) {
      writing_ = true;  // For good.
      stream_.Finish(status_, begin(finished_));
    }
    if (!reading_ && !drained_ && !closing_ && !paused_ && !backlogged() && handler_) {
      reading_ = true;
      stream_.Read(&incoming_, begin(read_));
    }
  }
  void take() {
    const Result<std::size_t> bytes = incoming_.take();
    if (!handler_ || loop_.stopping) return;
    if (!bytes) {
      // Its earlier requests may yet take effect, which RESOURCE_EXHAUSTED would rule out.
      return turnAway(bytes.error(), {grpc::INTERNAL, bytes.error().message()});
    }
    requestBytes_ = *bytes;
    if (rule_.revocation == MethodRule::kRefusesRequests || passes(permit(request_))) {
      handler_->read(request_);
    }
  }

  void onRead(bool ok) {
    if (ok) take();
    request_ = Request();  // Or each stream would keep the memory of its largest request.
    reading_ = false;
    drained_ = !ok;
    if (gone()) {
      handler_.reset();
    } else if (drained_ && handler_) {
      handler_->drained();
    }
    pump();
    end();
  }
  void onWritten(bool ok) {
    writing_ = !ok;
    writingBytes_ = 0;
    pump();
    if (!gone()) setUnread(writingBytes_ + unwrittenBytes_, /*read=*/true);
    if (ok && handler_ && !loop_.stopping) handler_->progressed();
    end();
  }
  void onFinished(bool /*ok*/) { end(); }

  std::shared_ptr<const Method> method_;
  grpc::ServerAsyncReaderWriter<Response, Incoming> stream_{&context_};
  std::unique_ptr<StreamHandler<Request>> handler_;
  Request request_;
  Incoming incoming_{request_, rule_};
  std::size_t requestBytes_ = 0;
  std::deque<Response> unwritten_;
  std::size_t unwrittenBytes_ = 0;
  std::size_t writingBytes_ = 0;
  grpc::Status status_;
  bool reading_ = false;
  bool drained_ = false;
  bool paused_ = false;
  bool writing_ = false;
  bool closing_ = false;
  MethodCompletion<StreamCall> read_{*this, &StreamCall::onRead};
  MethodCompletion<StreamCall> written_{*this, &StreamCall::onWritten};
  MethodCompletion<StreamCall> finished_{*this, &StreamCall::onFinished};
};

template <typename Served, typename Request, typename Service>
void acceptCalls(GrpcLoop& loop, Service& service, std::string_view name,
                 typename Served::Handler handler, std::size_t atOnce) {
  const auto method = std::make_shared<const typename Served::Method>(
      typename Served::Method{service.awaiting(name, loop.queue()), std::move(handler),
                              findRule(service.rules(), name, typeid(Request))});
  for (std::size_t i = 0; i < atOnce; ++i) Served::accept(loop, method);
}

/// Serves the unary method `name` of a StreamedService. The generated function gives its types.
template <typename Service, typename Base, typename Request,
          std::derived_from<MethodRule::Message> Response>
void serve(GrpcLoop& loop, Service& service,
           grpc::Status (Base::* /*method*/)(grpc::ServerContext*, const Request*, Response*),
           std::string_view name, typename UnaryCall<Request, Response>::Handler handle) {
  acceptCalls<UnaryCall<Request, Response>, Request>(loop, service, name, std::move(handle),
                                                     loop.acceptsAtOnce());
}

/// Serves a method that streams its responses.
template <typename Service, typename Base, typename Request, typename Response>
void serve(GrpcLoop& loop, Service& service,
           grpc::Status (Base::* /*method*/)(grpc::ServerContext*, const Request*,
                                             grpc::ServerWriter<Response>*),
           std::string_view name, typename ServerStreamCall<Request, Response>::Handler handle) {
  acceptCalls<ServerStreamCall<Request, Response>, Request>(loop, service, name, std::move(handle),
                                                            1);
}

/// Serves a method with a stream in each direction.
template <typename Service, typename Base, typename Request, typename Response>
void serve(GrpcLoop& loop, Service& service,
           grpc::Status (Base::* /*method*/)(grpc::ServerContext*,
                                             grpc::ServerReaderWriter<Response, Request>*),
           std::string_view name, typename StreamCall<Request, Response>::Handler open) {
  acceptCalls<StreamCall<Request, Response>, Request>(loop, service, name, std::move(open), 1);
}

}  // namespace gantry::rpc
