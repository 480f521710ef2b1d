#include <array>
#include <atomic>
#include <deque>
#include <optional>

#include "sdk/src/runtime/event_loop.h"
#include "sdk/src/runtime/grpc_channel.h"

namespace gantry::sdk {

using google::protobuf::MessageLite;

namespace {

class GrpcStream final : public Stream {
 public:
  GrpcStream(std::shared_ptr<GrpcChannel> channel, std::unique_ptr<MessageLite> response,
             Handlers<MessageLite> handlers)
      : channel_(std::move(channel)),
        response_(std::move(response)),
        handlers_(std::move(handlers)) {}

  void start(std::shared_ptr<GrpcStream> self, const char* method) {
    self_ = std::move(self);
    method_ = method;
    if (!channel_->hasCredentials()) return startCall();
    // A stream fetches its own challenge, because it cannot be retried unseen if the shared one has
    // gone stale.
    asking_ = std::make_unique<Exchange>();
    asking_->context.set_wait_for_ready(true);
    asking_->startChallenge(*channel_, challenged_.tag());
  }

  void write(const MessageLite& request) override { enqueue(serialize(request)); }

  void writeEncoded(std::string_view head, std::shared_ptr<const std::string> tail) override {
    using Owner = std::shared_ptr<const std::string>;
    char* const data = const_cast<char*>(tail->data());
    const std::size_t size = tail->size();
    const std::array slices = {
        grpc::Slice(head.data(), head.size()),
        grpc::Slice(
            data, size, [](void* owner) { delete static_cast<Owner*>(owner); },
            new Owner(std::move(tail)))};
    enqueue(grpc::ByteBuffer(slices.data(), slices.size()));
  }

  void cancel() override {
    cancelled_ = true;
    if (asking_) asking_->context.TryCancel();
    context_.TryCancel();
  }

 private:
  void onChallenged(bool /*ok*/) {
    challenge_ = asking_->challenge();
    if (challenge_ && !cancelled_) {
      channel_->sign(context_, method_, *challenge_, /*count=*/1);
      return startCall();
    }
    status_ = asking_->status;
    stopWriting();
    onEnded(true);
  }

  void startCall() {
    context_.set_wait_for_ready(true);
    call_ = channel_->stub.PrepareCall(&context_, method_, &completionQueue());
    call_->StartCall(started_.tag());
  }

  void enqueue(const grpc::ByteBuffer& request) {
    std::unique_lock lock(mutex_);
    if (!writable_) return;
    if (!open_ || writing_) return outbox_.push_back(request);
    writing_ = true;
    lock.unlock();
    call_->Write(request, written_.tag());
  }

  /// Returns false if nothing was waiting.
  bool writeNext() {
    std::unique_lock lock(mutex_);
    open_ = true;
    writing_ = !outbox_.empty();
    if (!writing_) return false;
    const grpc::ByteBuffer request = outbox_.front();
    outbox_.pop_front();
    lock.unlock();
    call_->Write(request, written_.tag());
    return true;
  }

  void stopWriting() {
    const std::lock_guard lock(mutex_);
    writable_ = false;
    outbox_.clear();
  }

  void onStarted(bool ok) {
    if (!ok) return end();
    if (!cancelled_ && handlers_.onOpen) handlers_.onOpen();
    writeNext();
    call_->Read(&incoming_, read_.tag());
  }

  void onRead(bool ok) {
    if (!ok || cancelled_) return end();
    if (!deserialize(incoming_, *response_)) {
      malformed_ = true;
      context_.TryCancel();
      return end();
    }
    answered_ = true;
    handlers_.onMessage(*response_);
    call_->Read(&incoming_, read_.tag());
  }

  void onWritten(bool ok) {
    if (!ok) stopWriting();
    if (writeNext()) return;
    if (finished_) return releaseIfIdle();
    if (ok && !cancelled_ && handlers_.onDrained) handlers_.onDrained();
  }

  void end() {
    stopWriting();
    call_->Finish(&status_, ended_.tag());
  }

  void onEnded(bool /*ok*/) {
    if (malformed_) status_ = malformedResponse();
    if (!cancelled_) handlers_.onClose(outcome());
    handlers_ = {};
    finished_ = true;
    releaseIfIdle();
  }

  [[nodiscard]] Status outcome() const {
    if (status_.ok()) return {};
    const CallFailure failure = explain(status_, channel_->address);
    if (challenge_ && !answered_ && wantsNewChallenge(status_, context_, *challenge_)) {
      // The next stream gets a new challenge.
      return Error(ErrorCode::kUnavailable, failure.cause);
    }
    const bool noEffect = !open_ || failure.code == ErrorCode::kPermissionDenied ||
                          (failure.turnedAway() && !answered_);
    return Error(failure.code, failure.cause,
                 noEffect ? Error::Effect::kNone : Error::Effect::kUnknown);
  }

  void releaseIfIdle() {
    std::shared_ptr<GrpcStream> last;
    const std::lock_guard lock(mutex_);
    if (!writing_) last = std::move(self_);
  }

  const std::shared_ptr<GrpcChannel> channel_;
  const char* method_ = nullptr;
  std::unique_ptr<Exchange> asking_;  ///< The call that fetches this stream's challenge.
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  std::atomic<bool> cancelled_ = false;
  CompletionOf<GrpcStream, &GrpcStream::onChallenged> challenged_{*this};
  CompletionOf<GrpcStream, &GrpcStream::onStarted> started_{*this};
  CompletionOf<GrpcStream, &GrpcStream::onRead> read_{*this};
  CompletionOf<GrpcStream, &GrpcStream::onWritten> written_{*this};
  CompletionOf<GrpcStream, &GrpcStream::onEnded> ended_{*this};

  // Only the event loop uses the fields below.
  std::shared_ptr<GrpcStream> self_;  ///< While gRPC holds one of the tags.
  const std::unique_ptr<MessageLite> response_;
  Handlers<MessageLite> handlers_;
  grpc::ByteBuffer incoming_;
  grpc::Status status_;
  std::optional<std::string> challenge_;
  bool answered_ = false;
  bool malformed_ = false;
  bool finished_ = false;

  std::mutex mutex_;
  std::deque<grpc::ByteBuffer> outbox_;
  bool open_ = false;
  bool writable_ = true;
  bool writing_ = false;
};

}  // namespace

std::shared_ptr<Stream> GrpcChannel::openUntyped(const char* method,
                                                 std::unique_ptr<MessageLite> response,
                                                 Stream::Handlers<MessageLite> handlers) {
  auto stream = std::make_shared<GrpcStream>(self(), std::move(response), std::move(handlers));
  stream->start(stream, method);
  return stream;
}

}  // namespace gantry::sdk
