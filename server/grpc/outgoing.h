#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "gantry/v1/auth.pb.h"
#include "server/grpc/grpc_loop.h"
#include "server/grpc/peer_credentials.h"
#include "wire/proof.h"

/// Calls from one server to another.
namespace gantry::rpc {

/// The client's end of a call with a stream in each direction. It waits for as long as the server
/// is out of reach. Destroying it cancels the call, and may be done in a handler. That must happen
/// before the loop is closed, which waits for it as for any open call.
template <typename Request, typename Response>
class OutgoingStream {
 public:
  /// Any handler may be empty. They run on the loop, never within a method and never after
  /// destruction.
  struct Handlers {
    std::function<void()> onOpen;  ///< The server has been reached.
    std::function<void(Response&)> onMessage;
    std::function<void()> onProgress;                   ///< queuedBytes() has fallen.
    std::function<void(const grpc::Status&)> onClosed;  ///< Runs last. Pause before reopening.
  };

  /// `method` is a literal such as "/gantry.v1.RegistryService/Register". Each stream has a
  /// connection of its own, since the last one may be what has failed.
  OutgoingStream(GrpcLoop& loop, const std::string& address, const char* method, Handlers handlers)
      : call_(std::make_shared<State>(loop, std::move(handlers))) {
    call_->address = address;
    call_->method = method;
    call_->channel = loop.peers().channelTo(address);
    call_->self = call_;
    ++loop.openCalls;
    loop.peers().signsCalls() ? call_->askForChallenge() : call_->start();
  }
  OutgoingStream(const OutgoingStream&) = delete;
  OutgoingStream& operator=(const OutgoingStream&) = delete;
  ~OutgoingStream() {
    call_->abandoned = true;
    call_->challengeContext.TryCancel();
    call_->context.TryCancel();
    call_->pump();
  }

  /// Queues `request`, even before the stream is open. The caller bounds the queue.
  void write(Request request) {
    if (call_->broken) return;
    call_->unwrittenBytes += request.ByteSizeLong();
    call_->unwritten.push_back(std::move(request));
    call_->pump();
  }
  /// How many bytes are written and not yet handed to the transport.
  [[nodiscard]] std::size_t queuedBytes() const { return call_->unwrittenBytes; }
  /// While paused, no further response is read, and the stream's end may go unnoticed.
  void pause(bool paused) {
    call_->paused = paused;
    call_->pump();
  }

 private:
  /// Owns itself until gRPC has finished with it.
  struct State {
    State(GrpcLoop& on, Handlers given) : loop(on), handlers(std::move(given)) {}

    void* begin(MethodCompletion<State>& completion) {
      ++operations;
      return completion.tag();
    }
    void end() {
      pump();
      if (--operations > 0 || !finishing) return;
      --loop.openCalls;
      self.reset();
    }
    template <typename Handler, typename... Arguments>
    void tell(const Handler& handler, Arguments&... arguments) {
      if (handler && !abandoned) handler(arguments...);
    }

    void pump() {
      if (starting || finishing) return;
      if (drained || abandoned) {
        if (reading || writing) return;
        finishing = true;
        return stream->Finish(&status, begin(finished));
      }
      if (!writing && !broken && !unwritten.empty()) {
        writing = true;
        stream->Write(unwritten.front(), begin(written));
        unwrittenBytes -= unwritten.front().GetCachedSize();
        unwritten.pop_front();
      }
      if (!reading && (!paused || broken)) {
        reading = true;
        stream->Read(&response, begin(read));
      }
    }
    void askForChallenge() {
      using Stub = grpc::TemplatedGenericStub<v1::ChallengeRequest, v1::ChallengeResponse>;
      challengeContext.set_wait_for_ready(true);
      challengeCall = Stub(channel).PrepareUnaryCall(&challengeContext, wire::kChallengeMethod, {},
                                                     loop.queue());
      challengeCall->StartCall();
      challengeCall->Finish(&challenge, &status, begin(challenged));
    }

    void onChallenged(bool /*ok*/) {
      if (!abandoned && (status.ok() || status.error_code() == grpc::UNIMPLEMENTED)) {
        loop.peers().sign(address, challenge.challenge(), method, context);
        start();
      } else {
        broken = finishing = true;
        tell(handlers.onClosed, status);
      }
      end();
    }

    void start() {
      context.set_wait_for_ready(true);
      stream = grpc::TemplatedGenericStub<Request, Response>(channel).PrepareCall(&context, method,
                                                                                  loop.queue());
      stream->StartCall(begin(started));
    }

    void onStarted(bool ok) {
      starting = false;
      broken = drained = !ok;
      if (ok) tell(handlers.onOpen);
      end();
    }
    void onRead(bool ok) {
      if (ok) {
        tell(handlers.onMessage, response);
      } else {
        broken = drained = true;
      }
      reading = false;
      end();
    }
    void onWritten(bool ok) {
      writing = false;
      broken = broken || !ok;
      pump();
      if (!broken) tell(handlers.onProgress);
      end();
    }
    void onFinished(bool /*ok*/) {
      tell(handlers.onClosed, status);
      end();
    }

    GrpcLoop& loop;
    Handlers handlers;
    std::shared_ptr<State> self;
    std::string address;
    const char* method = nullptr;
    std::shared_ptr<grpc::Channel> channel;
    grpc::ClientContext challengeContext;
    std::unique_ptr<grpc::ClientAsyncResponseReader<v1::ChallengeResponse>> challengeCall;
    v1::ChallengeResponse challenge;
    grpc::ClientContext context;
    std::unique_ptr<grpc::ClientAsyncReaderWriter<Request, Response>> stream;
    std::deque<Request> unwritten;
    std::size_t unwrittenBytes = 0;
    Response response;
    grpc::Status status;
    int operations = 0;
    bool starting = true;
    bool reading = false;
    bool writing = false;
    bool paused = false;
    bool broken = false;   ///< Nothing more can be written.
    bool drained = false;  ///< Nothing more can be read.
    bool finishing = false;
    bool abandoned = false;
    MethodCompletion<State> challenged{*this, &State::onChallenged};
    MethodCompletion<State> started{*this, &State::onStarted};
    MethodCompletion<State> read{*this, &State::onRead};
    MethodCompletion<State> written{*this, &State::onWritten};
    MethodCompletion<State> finished{*this, &State::onFinished};
  };

  std::shared_ptr<State> call_;
};

}  // namespace gantry::rpc
