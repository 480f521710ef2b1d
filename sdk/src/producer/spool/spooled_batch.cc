#include "sdk/src/producer/spool/spooled_batch.h"

#include <google/protobuf/io/coded_stream.h>

#include <array>
#include <climits>

#include "sdk/src/producer/batch.h"
#include "wire/compression.h"
#include "wire/rules.h"

namespace gantry::sdk {
namespace {

/// The flags of an item, with its position above them. Format 1 has only the first.
constexpr std::uint64_t kWithdrawn = 1;
constexpr std::uint64_t kBehindGap = 2;
constexpr int kItemFlagBits = 2;
/// The flags of a batch. Format 1 has only the first.
constexpr std::uint64_t kAtomicBatch = 1;
constexpr std::uint64_t kRejectedBatch = 2;

void putNumber(std::uint64_t number, std::string& bytes) {
  std::array<std::uint8_t, 10> varint{};
  const std::uint8_t* const end =
      google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(number, varint.data());
  bytes.append(reinterpret_cast<const char*>(varint.data()), end - varint.data());
}

void putText(std::string_view text, std::string& bytes) {
  putNumber(text.size(), bytes);
  bytes.append(text);
}

/// Reads what putNumber() and putText() wrote. After a failure, yields zeros and empty texts.
class Reader {
 public:
  explicit Reader(std::string_view bytes)
      : input_(reinterpret_cast<const std::uint8_t*>(bytes.data()),
               static_cast<int>(bytes.size())) {}

  std::uint64_t number() {
    std::uint64_t value = 0;
    ok_ = ok_ && input_.ReadVarint64(&value);
    return ok_ ? value : 0;
  }
  std::string text() {
    std::string value;
    const std::uint64_t size = number();
    ok_ = ok_ && size <= INT_MAX && input_.ReadString(&value, static_cast<int>(size));
    return value;
  }
  /// Fails on a value past `last`.
  template <typename Enum>
  Enum enumerator(Enum last) {
    const std::uint64_t value = number();
    ok_ = ok_ && value <= static_cast<std::uint64_t>(last);
    return ok_ ? static_cast<Enum>(value) : last;
  }
  [[nodiscard]] bool ok() const { return ok_; }
  [[nodiscard]] std::size_t position() const { return input_.CurrentPosition(); }
  [[nodiscard]] bool atEnd() { return input_.ExpectAtEnd(); }

 private:
  google::protobuf::io::CodedInputStream input_;
  bool ok_ = true;
};

/// Whether `batch` holds exactly one message, as viewOf() demands. A checksum shows only that the
/// bytes are those that somebody wrote.
bool isOneMessage(std::string_view batch) {
  const auto messages = wire::splitBatch(batch, 1);
  wire::MessageView message;
  return messages && messages->size() == 1 && wire::parseMessage(messages->front(), message);
}

}  // namespace

std::size_t SpooledBatch::messageBytes() const {
  std::size_t bytes = 0;
  for (const Item& item : items) bytes += item.encoded.size();
  return bytes;
}

v1::SendRequest SpooledBatch::request() const {
  v1::SendRequest request;
  request.set_topic(topic);
  *request.mutable_sequence() = ticket->sequence;
  request.set_selector_queues(ticket->selectorQueues);
  request.mutable_batch()->reserve(messageBytes());
  for (const Item& item : items) request.mutable_batch()->append(item.encoded);
  return request;
}

void appendSpooledBatch(const SpooledBatch& batch, std::string& bytes) {
  putText(batch.topic, bytes);
  putNumber((batch.atomic ? kAtomicBatch : 0) | (batch.rejection ? kRejectedBatch : 0), bytes);
  if (batch.rejection) {
    putNumber(static_cast<std::uint64_t>(batch.rejection->code()), bytes);
    putText(batch.rejection->message(), bytes);
  }
  putNumber(batch.ticket ? 1 : 0, bytes);
  if (batch.ticket) {
    putText(batch.ticket->broker, bytes);
    putText(batch.ticket->sequence.SerializeAsString(), bytes);
    putNumber(batch.ticket->selectorQueues, bytes);
  }
  putNumber(batch.items.size(), bytes);
  for (const SpooledBatch::Item& item : batch.items) {
    putText(item.encoded, bytes);
    putNumber(static_cast<std::uint64_t>(item.selector), bytes);
    putNumber(item.selectorValue, bytes);
    putNumber(static_cast<std::uint64_t>(item.affinity.kind), bytes);
    putNumber(item.affinity.hash, bytes);
    putNumber(item.bodyBytes, bytes);
    putNumber((item.withdrawn ? kWithdrawn : 0) | (item.behindGap ? kBehindGap : 0) |
                  (item.position << kItemFlagBits),
              bytes);
  }
}

bool parseSpooledBatches(std::string_view bytes, std::deque<SpooledBatch>& batches) {
  Reader reader(bytes);
  while (!reader.atEnd()) {
    SpooledBatch batch;
    batch.topic = reader.text();
    const std::uint64_t batchFlags = reader.number();
    batch.atomic = (batchFlags & kAtomicBatch) != 0;
    if ((batchFlags & kRejectedBatch) != 0) {
      const ErrorCode code = reader.enumerator(static_cast<ErrorCode>(INT_MAX));
      batch.rejection.emplace(code, reader.text());
    }
    if (reader.number() != 0) {
      batch.ticket = SpooledBatch::Ticket{.broker = reader.text()};
      if (!batch.ticket->sequence.ParseFromString(reader.text())) return false;
      batch.ticket->selectorQueues = reader.number();
    }
    const std::uint64_t count = reader.number();
    if (count == 0 || count > wire::kMaxBatchMessages) return false;
    batch.items.resize(count);
    for (SpooledBatch::Item& item : batch.items) {
      item.encoded = reader.text();
      if (!isOneMessage(item.encoded)) return false;
      item.selector = reader.enumerator(Selection::Kind::kIndex);
      item.selectorValue = reader.number();
      item.affinity.kind = reader.enumerator(Affinity::Kind::kMessageGroup);
      item.affinity.hash = reader.number();
      item.bodyBytes = reader.number();
      const std::uint64_t flags = reader.number();
      item.withdrawn = (flags & kWithdrawn) != 0;
      item.behindGap = (flags & kBehindGap) != 0;
      item.position = flags >> kItemFlagBits;
    }
    if (!reader.ok()) return false;
    batches.push_back(std::move(batch));
  }
  return true;
}

std::string encodeUnfinished(const Unfinished& unfinished) {
  std::string bytes;
  if (unfinished.moves.empty() && unfinished.cutOffs.empty() && unfinished.rejected.empty() &&
      unfinished.batches.empty()) {
    return bytes;
  }
  putNumber(unfinished.moves.size(), bytes);
  for (const Unfinished::Move& move : unfinished.moves) {
    putText(move.backlog, bytes);
    putNumber(move.position, bytes);
    putText(move.batches, bytes);
  }
  putNumber(unfinished.cutOffs.size(), bytes);
  for (const auto& [order, cutOff] : unfinished.cutOffs) {
    putText(order.first, bytes);
    putNumber(order.second, bytes);
    putNumber(cutOff, bytes);
  }
  for (const SpooledBatch& batch : unfinished.rejected) appendSpooledBatch(batch, bytes);
  for (const SpooledBatch& batch : unfinished.batches) appendSpooledBatch(batch, bytes);
  return bytes;
}

bool parseUnfinished(std::string_view bytes, Unfinished& unfinished) {
  if (bytes.empty()) return true;
  Reader reader(bytes);
  for (std::uint64_t count = reader.number(); count > 0 && reader.ok(); --count) {
    unfinished.moves.push_back({reader.text(), reader.number(), reader.text()});
  }
  for (std::uint64_t count = reader.number(); count > 0 && reader.ok(); --count) {
    const Unfinished::Order order{reader.text(), reader.number()};
    unfinished.cutOffs[order] = reader.number();
  }
  std::deque<SpooledBatch> all;
  if (!reader.ok() || !parseSpooledBatches(bytes.substr(reader.position()), all)) return false;
  for (SpooledBatch& batch : all) {
    std::deque<SpooledBatch>& list = batch.rejection ? unfinished.rejected : unfinished.batches;
    list.push_back(std::move(batch));
  }
  return true;
}

RejectedSend toRejectedSend(const std::string& topic, const SpooledBatch::Item& item, Error error) {
  const wire::MessageView view = viewOf(item.encoded);
  Result<std::string> body = view.compression == 0 ? Result<std::string>(std::string(view.body))
                                                   : wire::decompress(view.compression, view.body,
                                                                      wire::kLargestBodyBytes);
  Message message(topic, body ? std::move(*body) : std::string(view.body));
  message.setTag(std::string(view.tag))
      .setMessageGroup(std::string(view.messageGroup))
      .setDedupKey(std::string(view.dedupKey))
      .setTraceContext(std::string(view.traceContext));
  for (const std::string_view key : view.keys) message.addKey(std::string(key));
  for (const auto& [name, value] : view.properties) {
    message.setProperty(std::string(name), std::string(value));
  }
  if (view.delayMs != 0) message.setDelay(std::chrono::milliseconds(view.delayMs));
  if (view.deliverTimeMs != 0) message.setDeliveryTime(fromEpochMs(view.deliverTimeMs));
  if (view.delayLevel != 0) message.setDelayTimeLevel(view.delayLevel);
  if (view.priority) message.setPriority(*view.priority);
  return {std::string(view.id), std::move(message), std::move(error)};
}

}  // namespace gantry::sdk
