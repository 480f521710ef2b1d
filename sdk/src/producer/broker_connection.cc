#include "sdk/src/producer/broker_connection.h"

#include <fmt/format.h>
#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <array>

#include "gantry/v1/route.pb.h"
#include "sdk/src/runtime/logging.h"
#include "wire/rules.h"

namespace gantry::sdk {
namespace {

using namespace std::chrono_literals;

/// After this much silence the router looks for another master.
constexpr auto kSuspicion = 1s;
/// A master has failed when it is silent for a third of `sendTimeout`, or for this long.
constexpr std::chrono::milliseconds kLongestSilence = 10s;
/// One broken stream may be transient. After this many failures, no answer is expected from the
/// master.
constexpr int kFailuresOfLostMaster = 2;
/// An attempt with less time than this is unlikely to be answered.
constexpr auto kShortestTry = 100ms;
/// A refusal is believed for this long, since the quota may be raised. Then one message asks again.
constexpr std::chrono::milliseconds kLongestPause = 1s;
/// A pause that holds up all topics is shorter than any silence that counts against a master.
constexpr std::chrono::milliseconds kLongestGroupPause = 200ms;

std::chrono::milliseconds pauseAfter(int failures) {
  return failures == 0 ? 0ms : 10ms * (1 << std::min(failures, 4));
}

/// The deadline of the send that goes first, if there is one.
std::optional<Deadline> firstDeadline(const Batches& batches) {
  if (batches.empty()) return std::nullopt;
  return batches.front()->sends.front().deadline;
}

/// Whether a refusal is about the broker and not the request, so that another broker or a later try
/// may succeed.
bool isBrokersTrouble(ErrorCode code) {
  return code == ErrorCode::kUnavailable || code == ErrorCode::kResourceExhausted ||
         code == ErrorCode::kIoError;
}

/// Encodes `request`, and the start of a `batch` field whose bytes follow without being copied.
std::string encodeHead(const v1::SendRequest& request, std::size_t batchBytes) {
  using google::protobuf::io::CodedOutputStream;
  constexpr std::uint32_t kLengthDelimited = 2;
  std::array<std::uint8_t, 16> field{};
  std::uint8_t* end = CodedOutputStream::WriteTagToArray(
      (v1::SendRequest::kBatchFieldNumber << 3) | kLengthDelimited, field.data());
  end = CodedOutputStream::WriteVarint64ToArray(batchBytes, end);
  return request.SerializeAsString().append(reinterpret_cast<const char*>(field.data()),
                                            end - field.data());
}

}  // namespace

Error noAnswerFrom(const std::string& address, const Channel& channel,
                   std::chrono::milliseconds limit) {
  const std::string trouble = channel.trouble();
  return {ErrorCode::kUnavailable,
          fmt::format("no broker at {} answered within {}{}. {}.", address, describe(limit),
                      trouble.empty() ? "" : ": " + trouble, channel.remedy())};
}

BrokerConnection::BrokerConnection(SenderContext& context, BatchAccumulator& batches,
                                   const Handlers& handlers, std::string group,
                                   std::uint16_t ordinal)
    : broker(std::move(group)),
      number(ordinal),
      window(batches.windows.try_emplace(broker, context.runtime.randomNumber() | 1).first->second),
      context_(context),
      batches_(batches),
      handlers_(handlers) {}

void BrokerConnection::follow(const Route& route) {
  elects_ = route.elects;
  masterless_ = !route.channel;
  if (masterless_ || (route.channel == channel_ && route.epoch == masterEpoch_)) return;

  // The old master may be frozen, with its stream open for good.
  if (stream_) dropStream();
  channel_ = route.channel;
  masterEpoch_ = route.epoch;
  answered_ = false;
  probe_ = 0;
  failures_ = 0;
  refusal_.reset();
  waitingSince_.reset();
  isolation = {};
}

void BrokerConnection::pump(Runtime::Lock& lock) {
  if (!waitingSince_) {
    waitingSince_ = context_.runtime.now();
    handlers_.onWaiting();
  }
  if (!stream_) return answered_ ? openStream() : probe();
  if (writing_ || !open_) return;
  const std::optional<SendWindow::Write> write = window.nextToWrite();
  if (!write) return;

  Batch& batch = *write->batch;
  batches_.ledger.countWrite(batch.sends);
  v1::SendRequest request;
  request.set_topic(batch.series().topic);
  *request.mutable_sequence() = write->sequence;
  request.set_selector_queues(batch.selectorQueues);
  if (const auto& firstCheck = batch.kind().transaction) {
    v1::TransactionOptions& transaction = *request.mutable_transaction();
    transaction.set_producer_group(context_.options.group);
    transaction.set_producer(context_.name);
    transaction.set_first_check_ms(firstCheck->count());
  }
  std::shared_ptr<const std::string> bytes = batch.bytes();
  const std::shared_ptr<Stream> stream = stream_;
  writing_ = true;
  lock.unlock();
  const std::string head = encodeHead(request, bytes->size());
  stream->writeEncoded(head, std::move(bytes));
  lock.lock();
}

void BrokerConnection::openStream() {
  stream_ = channel_->openStream<v1::SendResponse>(
      "/gantry.v1.ProducerService/SendStream",
      {.onOpen = context_.event([this] { open_ = true; }),
       .onMessage = context_.event([this](v1::SendResponse& response) { onResponse(response); }),
       .onDrained = context_.event([this] { writing_ = false; }),
       .onClose = context_.event([this](const Status& status) {
         log(LogLevel::kInfo,
             status ? channel_->address + " ended the stream of sends" : status.error().message());
         if (!status && !status.error().outcomeUnknown()) return onTurnedAway(status.error());
         dropStream();
         onFailure();
       })});
}

void BrokerConnection::onTurnedAway(const Error& cause) {
  if (isDenial(cause)) {
    batches_.failWhere([&](const Batch& batch, const PendingSend&, Stage stage) -> Status {
      if (stage == Stage::kHeld || seriesOf(batch).connection != this) return {};
      return Error(cause.code(), cause.message(),
                   batch.leftUnanswered ? Error::Effect::kUnknown : Error::Effect::kNone);
    });
  }
  const Batches& numbered = window.numbered();
  if (!numbered.empty() && std::ranges::none_of(numbered, &Batch::leftUnanswered)) {
    window.startEpoch();
  }
  dropStream();
  if (isDenial(cause)) return;
  if (cause.code() == ErrorCode::kResourceExhausted) refusal_ = cause;
  onFailure();
}

void BrokerConnection::dropStream() {
  if (stream_) std::exchange(stream_, nullptr)->cancel();
  open_ = false;
  writing_ = false;
  window.loseStream();
  answered_ = false;
}

// Numbered batches are kept while any of them has an unfinished send, because a new epoch would
// make that send unsafe to repeat.
void BrokerConnection::abandonFinished() {
  const Batches& numbered = window.numbered();
  if (numbered.empty() || !std::ranges::all_of(numbered, &Batch::allFinished)) return;
  window.startEpoch();
  dropStream();
}

void BrokerConnection::onResponse(v1::SendResponse& response) {
  const Deadline now = context_.runtime.now();
  isolation.observe(now - waitingSince_.value_or(now), now);
  waitingSince_.reset();
  Batch* const batch = window.match();
  if (batch == nullptr) return;
  if (response.has_error()) return onRefusal(*batch, response);
  failures_ = 0;
  refusal_.reset();
  isolation.readmit();
  Outcome& outcome = batches_.outcomes.emplace_back();
  outcome.sends = std::move(window.confirm()->sends);
  outcome.response = std::move(response);
  outcome.broker = broker;
}

void BrokerConnection::onRefusal(Batch& refused, const v1::SendResponse& response) {
  const Error cause = wire::fromProto(response.error());
  if (cause.retryAfter().count() > 0) return onThrottled(refused, cause);
  if (isBrokersTrouble(cause.code()) && !response.has_refused_index()) {
    // An unanswered copy may have been stored. Its number is kept, so that the broker can
    // deduplicate the resend.
    if (!refused.leftUnanswered) window.startEpoch();
    refusal_ = cause;
    dropStream();
    return onFailure();
  }

  const bool staleRoute = contradictsRoute(cause.code());
  const bool oneToBlame =
      response.has_refused_index() && response.refused_index() < refused.sends.size();
  // The broker would have refused an earlier copy likewise, and so all batches numbered after it.
  const bool noCopyStored = staleRoute || oneToBlame;
  std::unordered_map<std::uint64_t, Error> failures;  // By serial.
  const auto markFailed = [&](const Batch& batch, const PendingSend& send, const Error& error) {
    if (send.finished) return;
    failures.try_emplace(send.serial, error.code(), error.message(),
                         batch.leftUnanswered ? Error::Effect::kUnknown : Error::Effect::kNone);
  };
  const bool blameless = staleRoute || cause.code() == ErrorCode::kOutOfSequence;
  for (std::size_t i = 0; i < refused.sends.size() && !blameless; ++i) {
    if (!oneToBlame || i == response.refused_index()) markFailed(refused, refused.sends[i], cause);
  }
  for (const auto& batch : window.numbered()) {
    if (noCopyStored || !batch->leftUnanswered) continue;
    const Error inDoubt(ErrorCode::kOutOfSequence,
                        "the connection broke, and then the broker refused: " + cause.message());
    for (const PendingSend& send : batch->sends) markFailed(*batch, send, inDoubt);
  }

  const Series& share = seriesOf(refused);
  window.startEpoch();
  batches_.failWhere([&](const Batch&, const PendingSend& send, Stage) {
    const auto failure = failures.find(send.serial);
    return failure == failures.end() ? Status() : Status(failure->second);
  });

  if (staleRoute) {
    TopicState& topic = *share.owner;
    if (cause.code() == ErrorCode::kTopicNotFound) {
      topic.absentFrom = broker;
      topic.absentAt = context_.runtime.now();
    }
    Batches withdrawn = window.withdraw(share);
    for (const auto& batch : withdrawn) batch->moveTo(topic.unrouted);
    std::ranges::move(topic.held, std::back_inserter(withdrawn));
    topic.held = std::move(withdrawn);
    handlers_.onStaleRoute(topic);
  }
}

void BrokerConnection::onThrottled(Batch& refused, const Error& cause) {
  const Deadline now = context_.runtime.now();
  batches_.ledger.countThrottled(refused.sends.size());
  failures_ = 0;
  isolation.readmit();
  if (refused.leftUnanswered) {
    // An earlier copy may still be on its way, so the batch keeps its number and its place.
    refusal_ = cause;
    pausedUntil_ = deadlineAfter(std::min(cause.retryAfter(), kLongestGroupPause), now);
    dropStream();
    return window.resendSingly();
  }

  Series& share = seriesOf(refused);
  const Deadline resumeAt = deadlineAfter(std::min(cause.retryAfter(), kLongestPause), now);
  // A backlog is refused again within moments of resuming.
  share.throttle = {cause, deadlineAfter(cause.retryAfter(), now), resumeAt + kLongestPause};
  batches_.throttledUntil = std::max(batches_.throttledUntil, share.throttle->lapsesAt);
  share.owner->throttledUntil = std::max(share.owner->throttledUntil, share.throttle->lapsesAt);
  batches_.ledger.notify();

  const bool oldestFits = batches_.checkWait(share, refused.sends.front().deadline).ok();
  refusal_.reset();
  window.startEpoch();
  SendWindow::pause(share);
  context_.runtime.runAt(resumeAt, context_.weakEvent([this, &share] { window.resume(share); }));
  if (oldestFits) return;
  batches_.failWhere([&](const Batch& batch, const PendingSend& send, Stage) {
    return &batch.series() == &share ? batches_.checkWait(share, send.deadline) : Status();
  });
}

void BrokerConnection::probe() {
  if (probe_ != 0 || !channel_) return;
  probe_ = ++probes_;
  Deadline due = std::max(context_.runtime.deadlineAfter(pauseAfter(failures_)), pausedUntil_);
  // A try with no time to be answered would turn a plain refusal into an unknown outcome.
  const std::optional<Deadline> first = firstDeadline(window.queued());
  if (refusal_ && first && *first < due + kShortestTry) due = std::max(due, *first + 20ms);

  context_.runtime.runAt(due, context_.event([this, probe = probe_] {
    if (probe_ != probe) return;
    context_.router->caller().callAsync<v1::GetRouteResponse>(
        channel_, "/gantry.v1.RouteService/GetRoute", v1::GetRouteRequest(),
        {context_.router->requestDeadline(), CallKind::kReadOnly,
         /*waitForConnection=*/failures_ >= kFailuresOfLostMaster},
        context_.event([this, probe](const Result<v1::GetRouteResponse>& response) {
          if (probe_ == probe) onProbed(response.status());
        }));
  }));
}

void BrokerConnection::onProbed(const Status& status) {
  probe_ = 0;
  if (!status && status.error().retryable()) {
    refusal_.reset();
    return onFailure();
  }
  answered_ = true;
  waitingSince_.reset();
  isolation.readmit();
}

void BrokerConnection::onFailure() {
  ++failures_;
  isolation.fail(context_.runtime.now());
  context_.router->suspect(broker);
  handlers_.onFailure(*this);
}

void BrokerConnection::checkSilence(Deadline now, bool forgive) {
  const std::chrono::milliseconds patience =
      std::min(context_.options.sendTimeout / 3, kLongestSilence);
  if (forgive) waitingSince_ = now;
  const Clock::duration silence = now - *waitingSince_;
  // Only an open stream's silence counts as latency, or a master that has come back would be
  // avoided for the time that it was down.
  if (open_) isolation.observe(silence, now);
  if (silence >= std::min<Clock::duration>(patience, kSuspicion)) context_.router->suspect(broker);
  if (silence < patience) return;
  failures_ = std::max(failures_, kFailuresOfLostMaster);
  isolation.fail(now);
}

bool BrokerConnection::lostForGood() const {
  return !elects_ && isolation.failed() && failures_ >= kFailuresOfLostMaster;
}

Error BrokerConnection::explainTimeout(const Series& share, bool sent) const {
  const std::string limit = describe(context_.options.sendTimeout);
  const Error::Effect effect = sent ? Error::Effect::kUnknown : Error::Effect::kNone;
  if (!sent && open_ && share.throttle && context_.runtime.now() < share.throttle->lapsesAt) {
    return share.throttle->errorAt(context_.runtime.now());
  }
  if (refusal_) {
    return {refusal_->code(),
            fmt::format("it was tried for {}, and {} refused: {}", limit, channel_->address,
                        refusal_->message()),
            effect};
  }
  if (masterless_ && !open_) {
    return {sent ? ErrorCode::kDeadlineExceeded : ErrorCode::kUnavailable,
            fmt::format("broker group {} has no master, and got none within {}. Check its brokers.",
                        wire::quoted(broker), limit),
            effect};
  }
  if (!sent && !open_)
    return noAnswerFrom(channel_->address, *channel_, context_.options.sendTimeout);
  return {ErrorCode::kDeadlineExceeded,
          fmt::format("{} did not confirm {} within {}. Check the broker's health or raise "
                      "sendTimeout.",
                      channel_->address, sent ? "the send" : "earlier sends", limit),
          effect};
}

}  // namespace gantry::sdk
