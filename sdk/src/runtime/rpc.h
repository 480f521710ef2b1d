#pragma once

#include <absl/functional/any_invocable.h>
#include <gantry/client_options.h>
#include <gantry/result.h>
#include <google/protobuf/message_lite.h>

#include <atomic>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "sdk/src/runtime/runtime.h"
#include "wire/errors.h"

/// Calls to servers, without gRPC's headers. A method is a string literal such as
/// "/gantry.v1.ConsumerService/Receive". All handlers run, and are destroyed, on the event loop,
/// never within the call that set them up. Every function may be called from any thread.
namespace gantry::sdk {

/// The error text for a broker group without a master, with the remedy.
std::string hasNoMaster(const std::string& broker);

/// How long work in the background waits before it asks whether its rights are back.
inline constexpr std::chrono::milliseconds kPauseAfterDenial{2000};
inline bool isDenial(const Error& error) { return error.code() == ErrorCode::kPermissionDenied; }

/// Whether no server served the call, so that another try or another server may succeed.
inline bool isUnanswered(const Error& error) {
  return error.code() == ErrorCode::kUnavailable || error.code() == ErrorCode::kDeadlineExceeded;
}

/// What may be done when a connection breaks during a call.
enum class CallKind {
  kOnce,        ///< Fail, with the outcome unknown.
  kIdempotent,  ///< Repeat it until the deadline.
  kReadOnly,    ///< Repeat it likewise. No error has an unknown outcome.
};

struct CallOptions {
  Deadline deadline;
  CallKind kind = CallKind::kOnce;
  /// False: fail as soon as an attempt to connect has failed, instead of at the deadline.
  bool waitForConnection = true;
};

/// Calls `start(done)` to begin an asynchronous call, and returns the future that `done` completes.
template <typename Response, typename Start>
std::future<Result<Response>> futureOf(const Start& start) {
  std::promise<Result<Response>> promise;
  std::future<Result<Response>> future = promise.get_future();
  start([promise = std::move(promise)](Result<Response> result) mutable {
    promise.set_value(std::move(result));
  });
  return future;
}

/// A transport's side of one call of a Caller's, with its repetitions.
class UnaryCall {
 public:
  /// `repeated`: an earlier attempt, which may have taken effect, went unanswered.
  using OnFinished = absl::AnyInvocable<void(const Status& status, bool repeated)>;

  virtual ~UnaryCall() = default;
  virtual void start() = 0;
  /// May come before start(). `cause` has no full stop.
  virtual void cancel(ErrorCode code, std::string cause) = 0;
};

/// Makes one client's unary calls, so that its shutdown can end them all. Create it with
/// make_shared. A call that never got a connection fails with kUnavailable and had no effect; a
/// response whose `error` is set becomes that Error. A call that the server turns away fails at
/// once, with kPermissionDenied or kResourceExhausted.
class Caller : public std::enable_shared_from_this<Caller> {
 public:
  explicit Caller(Runtime& runtime) : runtime_(runtime) {}

  [[nodiscard]] Runtime& runtime() const { return runtime_; }
  /// Calls `done(Result<Response>)` exactly once.
  template <typename Response, typename Done>
  void callAsync(const ChannelPtr& channel, const char* method,
                 const google::protobuf::MessageLite& request, const CallOptions& options,
                 Done done) {
    auto response = std::make_unique<Response>();
    Response& target = *response;
    start(channel, method, request, options, target,
          [response = std::move(response), done = std::move(done)](const Status& status,
                                                                   bool repeated) mutable {
            if (!status) return done(Result<Response>(status.error()));
            if (response->has_error()) {
              return done(Result<Response>(refusal(response->error(), repeated)));
            }
            return done(Result<Response>(std::move(*response)));
          });
  }

  /// Blocks, so it is not for the event loop.
  template <typename Response>
  Result<Response> call(const ChannelPtr& channel, const char* method,
                        const google::protobuf::MessageLite& request, const CallOptions& options) {
    auto future = futureOf<Response>([&](auto done) {
      callAsync<Response>(channel, method, request, options, std::move(done));
    });
    return runtime_.get(future);
  }

  /// Fails all running and later calls with kCancelled.
  void cancelAll();
  [[nodiscard]] bool cancelled();

 private:
  friend class GroupCall;

  static Error refusal(const v1::Error& error, bool repeated);
  /// Ends a call as if its connection had broken.
  static void abandon(const std::weak_ptr<UnaryCall>& call, std::string cause);
  std::weak_ptr<UnaryCall> start(const ChannelPtr& channel, const char* method,
                                 const google::protobuf::MessageLite& request,
                                 const CallOptions& options,
                                 google::protobuf::MessageLite& response,
                                 UnaryCall::OnFinished done);

  Runtime& runtime_;
  std::atomic<std::uint64_t> started_ = 0;
  std::mutex mutex_;
  std::map<std::uint64_t, std::shared_ptr<UnaryCall>> calls_;
  bool cancelled_ = false;
};

/// A bidirectional stream. It waits for a connection without limit, and lives until it closes or
/// is cancelled, whether or not anyone holds it.
class Stream {
 public:
  template <typename Response>
  struct Handlers {
    /// Optional. The stream has a connection; nothing written has left the process before this.
    absl::AnyInvocable<void()> onOpen;
    /// May move from its argument. The next message is read once this returns.
    absl::AnyInvocable<void(Response&)> onMessage;
    /// Optional. All that was written has been handed to the transport.
    absl::AnyInvocable<void()> onDrained;
    /// The last call: ok if the server ended the stream with OK. An error whose outcome is not
    /// unknown says that no unanswered request has had an effect.
    absl::AnyInvocable<void(const Status&)> onClose;
  };

  virtual ~Stream() = default;
  /// Serializes and queues `request`, without blocking and without limit. After the stream has
  /// ended it is dropped.
  virtual void write(const google::protobuf::MessageLite& request) = 0;
  /// Like write(), for a request that is `head` followed by `tail`, already encoded. `tail` is not
  /// copied, and must stay unchanged while the stream holds a reference to it.
  virtual void writeEncoded(std::string_view head, std::shared_ptr<const std::string> tail) = 0;
  /// Ends the stream at once. No handler starts afterwards, not even onClose; but unless this is
  /// called on the event loop, one may just be starting.
  virtual void cancel() = 0;
};

/// A connection to one address. It reconnects by itself, at least twice a second.
class Channel : public std::enable_shared_from_this<Channel> {
 public:
  explicit Channel(std::string target) : address(std::move(target)) {}
  virtual ~Channel() = default;

  /// A channel to another address, with the same TLS options and credentials.
  [[nodiscard]] virtual ChannelPtr sibling(const std::string& target) const = 0;
  /// Whether the last attempt to connect failed.
  virtual bool isUnreachable() = 0;
  /// For Caller, which keeps the call and `response` alive until `done`.
  virtual std::shared_ptr<UnaryCall> makeCall(const char* method,
                                              const google::protobuf::MessageLite& request,
                                              const CallOptions& options,
                                              google::protobuf::MessageLite& response,
                                              UnaryCall::OnFinished done) = 0;
  template <typename Response>
  std::shared_ptr<Stream> openStream(const char* method, Stream::Handlers<Response> handlers) {
    return openUntyped(method, std::make_unique<Response>(),
                       {std::move(handlers.onOpen),
                        [onMessage = std::move(handlers.onMessage)](
                            google::protobuf::MessageLite& message) mutable {
                          onMessage(static_cast<Response&>(message));
                        },
                        std::move(handlers.onDrained), std::move(handlers.onClose)});
  }

  /// Notes that the address is that of a replica of `broker`, and has come in a route.
  void noteAdvertised(const std::string& broker);
  /// Why a unary call last failed to connect, if that is known. Otherwise empty.
  [[nodiscard]] std::string trouble() const;
  /// What to check when the server does not answer. Like cannotConnect(), it ends without a full
  /// stop.
  [[nodiscard]] std::string remedy() const;
  /// "cannot connect to ADDRESS", the trouble and the remedy.
  [[nodiscard]] std::string cannotConnect() const;
  /// The error text for a server that does not answer: whole sentences, with the remedy.
  [[nodiscard]] std::string doesNotAnswer() const;

  const std::string address;
  /// When a call last found the server out of reach, or unable to answer.
  std::atomic<Deadline> missedAt = Deadline::min();

 protected:
  /// Returns whether the trouble differs from the last.
  bool setTrouble(const std::string& trouble, bool ofTls);

 private:
  virtual std::shared_ptr<Stream> openUntyped(
      const char* method, std::unique_ptr<google::protobuf::MessageLite> response,
      Stream::Handlers<google::protobuf::MessageLite> handlers) = 0;

  mutable std::mutex mutex_;
  std::string trouble_;
  bool tlsTrouble_ = false;
  std::string advertisedFor_;  ///< A broker group, or empty.
};

}  // namespace gantry::sdk
