#include <google/protobuf/io/coded_stream.h>

#include "sdk/src/producer/sender.h"
#include "sdk/src/runtime/logging.h"

namespace gantry::sdk {
namespace {

/// Whether a refusal is about the broker and not the request, so that another broker or a later try
/// may succeed.
bool isBrokersTrouble(ErrorCode code) {
  return code == ErrorCode::kUnavailable || code == ErrorCode::kResourceExhausted ||
         code == ErrorCode::kIoError;
}

/// `request`, and the start of a `batch` field whose bytes follow without being copied.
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

Sender::Link& Sender::follow(const Route& route) {
  const auto [entry, created] = links_.try_emplace(route.broker);
  Link& link = entry->second;
  if (created) {
    link.broker = route.broker;
    link.number = links_.size();
  }
  link.elects = route.elects;
  link.masterless = !route.channel;
  if (link.masterless || (route.channel == link.channel && route.epoch == link.epoch)) return link;

  // The old master may be frozen, with its stream open for good.
  if (link.stream) dropStream(link);
  link.channel = route.channel;
  link.epoch = route.epoch;
  link.answered = false;
  link.probe = 0;
  link.failures = 0;
  link.refusal.reset();
  link.waitingSince.reset();
  link.isolation = {};
  return link;
}

void Sender::pump(Link& link, Lock& lock) {
  if (link.window.idle()) return link.waitingSince.reset();
  if (spooling_ && spoolsAtOnce(link)) steerBySpoolSoon();
  if (behindSpool(link)) return link.waitingSince.reset();
  if (!link.waitingSince) {
    link.waitingSince = Clock::now();
    reviewSoon();
  }
  if (!link.stream) return link.answered ? openStream(link) : probe(link);
  if (link.writing || !link.open) return;
  const std::optional<SendWindow::Write> write = link.window.nextToWrite();
  if (!write) return;

  Batch& batch = *write->batch;
  ledger_.countWrite(batch.sends);
  v1::SendRequest request;
  request.set_topic(batch.series().topic);
  *request.mutable_sequence() = write->sequence;
  request.set_selector_queues(batch.selectorQueues);
  if (const auto& firstCheck = batch.kind().transaction) {
    v1::TransactionOptions& transaction = *request.mutable_transaction();
    transaction.set_producer_group(options_.group);
    transaction.set_producer(name_);
    transaction.set_first_check_ms(firstCheck->count());
  }
  std::shared_ptr<const std::string> bytes = batch.bytes();
  const std::shared_ptr<Stream> stream = link.stream;
  link.writing = true;
  lock.unlock();
  const std::string head = encodeHead(request, bytes->size());
  stream->writeEncoded(head, std::move(bytes));
  lock.lock();
}

void Sender::openStream(Link& link) {
  link.stream = Stream::open<v1::SendResponse>(
      link.channel, "/gantry.v1.ProducerService/SendStream",
      {.onOpen = event([&link] { link.open = true; }),
       .onMessage =
           event([this, &link](v1::SendResponse& response) { onResponse(link, response); }),
       .onDrained = event([&link] { link.writing = false; }),
       .onClose = event([this, &link](const Status& status) {
         log(LogLevel::kInfo, status ? addressOf(*link.channel) + " ended the stream of sends"
                                     : status.error().message());
         if (!status && !status.error().outcomeUnknown()) return onTurnedAway(link, status.error());
         dropStream(link);
         onFailure(link);
       })});
}

void Sender::onTurnedAway(Link& link, const Error& cause) {
  if (isDenial(cause)) {
    failWhere([&](const Batch& batch, const PendingSend&, Stage stage) -> Status {
      if (stage == Stage::kHeld || seriesOf(batch).link != &link) return {};
      return Error(cause.code(), cause.message(),
                   batch.leftUnanswered ? Error::Effect::kUnknown : Error::Effect::kNone);
    });
  }
  const Batches& numbered = link.window.numbered();
  if (!numbered.empty() && std::ranges::none_of(numbered, &Batch::leftUnanswered)) {
    link.window.startEpoch();
  }
  dropStream(link);
  if (isDenial(cause)) return;
  if (cause.code() == ErrorCode::kResourceExhausted) link.refusal = cause;
  onFailure(link);
}

void Sender::dropStream(Link& link) {
  if (link.stream) std::exchange(link.stream, nullptr)->cancel();
  link.open = false;
  link.writing = false;
  link.window.loseStream();
  link.answered = false;
}

// A numbered batch outlives its sends while any other still has one, because leaving the epoch
// would make those unsafe to repeat.
void Sender::abandonFinished(Link& link) {
  const Batches& numbered = link.window.numbered();
  if (numbered.empty() || !std::ranges::all_of(numbered, &Batch::allFinished)) return;
  link.window.startEpoch();
  dropStream(link);
}

void Sender::onResponse(Link& link, v1::SendResponse& response) {
  const Deadline now = Clock::now();
  link.isolation.observe(now - link.waitingSince.value_or(now), now);
  link.waitingSince.reset();
  Batch* const batch = link.window.match();
  if (batch == nullptr) return;
  if (response.has_error()) return onRefusal(link, *batch, response);
  link.failures = 0;
  link.refusal.reset();
  link.isolation.readmit();
  Outcome& outcome = outcomes_.emplace_back();
  outcome.sends = std::move(link.window.confirm()->sends);
  outcome.response = std::move(response);
  outcome.broker = link.broker;
}

void Sender::onRefusal(Link& link, Batch& refused, const v1::SendResponse& response) {
  const Error cause = wire::fromProto(response.error());
  if (cause.retryAfter().count() > 0) return onThrottled(link, refused, cause);
  if (isBrokersTrouble(cause.code()) && !response.has_refused_index()) {
    // It says nothing about an earlier copy, which only the same number can ask after.
    if (!refused.leftUnanswered) link.window.startEpoch();
    link.refusal = cause;
    dropStream(link);
    return onFailure(link);
  }

  const bool staleRoute = contradictsRoute(cause.code());
  const bool oneToBlame =
      response.has_refused_index() && response.refused_index() < refused.sends.size();
  // These refusals would have met any earlier copy too, and so all that were numbered after it.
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
  for (const auto& batch : link.window.numbered()) {
    if (noCopyStored || !batch->leftUnanswered) continue;
    const Error inDoubt(ErrorCode::kOutOfSequence,
                        "the connection broke, and then the broker refused: " + cause.message());
    for (const PendingSend& send : batch->sends) markFailed(*batch, send, inDoubt);
  }

  const Series& share = seriesOf(refused);
  link.window.startEpoch();
  failWhere([&](const Batch&, const PendingSend& send, Stage) {
    const auto failure = failures.find(send.serial);
    return failure == failures.end() ? Status() : Status(failure->second);
  });

  if (staleRoute) {
    Topic& topic = *share.owner;
    if (cause.code() == ErrorCode::kTopicNotFound) {
      topic.absentFrom = link.broker;
      topic.absentAt = Clock::now();
    }
    Batches withdrawn = link.window.withdraw(share);
    for (const auto& batch : withdrawn) batch->moveTo(topic);
    std::ranges::move(topic.held, std::back_inserter(withdrawn));
    topic.held = std::move(withdrawn);
    lookUp(topic);
  }
}

}  // namespace gantry::sdk
