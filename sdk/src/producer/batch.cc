#include "sdk/src/producer/batch.h"

#include <algorithm>
#include <mutex>

#include "wire/rules.h"

namespace gantry::sdk {
namespace {

/// A pooled buffer's capacity, with room for the last message's other fields.
constexpr std::size_t kFullCapacity = kTargetBatchBytes + 2 * wire::kMaxPropertyBytes;

/// Keeps full-size buffers for all producers. Allocators hand blocks of this size back to the
/// kernel, and faulting them in again would halve the rate.
class BufferPool {
 public:
  static BufferPool& instance() {
    static auto* const pool = new BufferPool;
    return *pool;
  }

  std::shared_ptr<std::string> take() {
    std::unique_ptr<std::string> buffer = takeSpare();
    if (!buffer) {
      buffer = std::make_unique<std::string>();
      buffer->reserve(kFullCapacity);
    }
    return {buffer.release(), [this](std::string* used) { keep(Buffer(used)); }};
  }

 private:
  using Buffer = std::unique_ptr<std::string>;
  static constexpr std::size_t kMaxSpares = 64;

  Buffer takeSpare() {
    const std::lock_guard lock(mutex_);
    if (spares_.empty()) return nullptr;
    Buffer buffer = std::move(spares_.back());
    spares_.pop_back();
    return buffer;
  }

  void keep(Buffer buffer) {
    if (buffer->capacity() > kFullCapacity) return;
    buffer->clear();
    const std::lock_guard lock(mutex_);
    if (spares_.size() < kMaxSpares) spares_.push_back(std::move(buffer));
  }

  std::mutex mutex_;
  std::vector<Buffer> spares_;
};

/// Batches start small, so that thousands of topics with a message each stay cheap.
constexpr std::size_t kSmallBytes = 16 << 10;

std::shared_ptr<std::string> bufferFor(std::size_t bytes) {
  return bytes > kSmallBytes ? BufferPool::instance().take() : std::make_shared<std::string>();
}

}  // namespace

Batch::Batch(BatchSeries& series, const BatchKind& kind)
    : series_(&series), kind_(kind), bytes_(bufferFor(0)) {
  // A batch that follows a full batch is likely to fill as well.
  if (series.open != nullptr) sends.reserve(series.open->sends.size());
  series.open = this;
  ++series.opened;
}

bool Batch::accepts(const BatchKind& kind, std::size_t bodyBytes) const {
  return kind == kind_ && !kind.atomic && sends.size() < kTargetBatchMessages &&
         size() + bodyBytes <= kTargetBatchBytes;
}

void Batch::reserve(std::size_t bytes) {
  if (size() + bytes > kSmallBytes && bytes_->capacity() < kFullCapacity) {
    std::shared_ptr<std::string> larger = BufferPool::instance().take();
    larger->append(*bytes_);
    bytes_ = std::move(larger);
  }
}

PendingSend& Batch::append(const wire::MessageView& message) {
  const std::size_t before = size();
  reserve(message.body.size());
  wire::appendToBatch(message, *bytes_);
  PendingSend& send = sends.emplace_back();
  send.encodedBytes = static_cast<std::uint32_t>(size() - before);
  return send;
}

void Batch::adopt(PendingSend send, std::string_view encoded) {
  const std::size_t before = size();
  reserve(encoded.size());
  if (send.selection) {
    wire::MessageView message = viewOf(encoded);
    message.queue = send.selection.queue;
    wire::appendToBatch(message, *bytes_);
  } else {
    bytes_->append(encoded);
  }
  send.encodedBytes = static_cast<std::uint32_t>(size() - before);
  sends.push_back(std::move(send));
}

std::unique_ptr<Batch> Batch::splitOff(std::size_t count) {
  BatchSeries apart;  // So that the open batch of this one's series stays open.
  auto front = std::make_unique<Batch>(apart, kind_);
  front->moveTo(*series_);
  front->selectorQueues = selectorQueues;
  std::string_view rest = *bytes_;
  for (PendingSend& send : std::span(sends).first(count)) {
    front->adopt(send.take(), rest.substr(0, send.encodedBytes));
    rest.remove_prefix(send.encodedBytes);
  }
  dropFinished();
  return front;
}

void Batch::seal() {
  if (!sealed()) series_->open = nullptr;
}

void Batch::moveTo(BatchSeries& series) {
  seal();
  series_ = &series;
}

void Batch::forEachUnit(absl::FunctionRef<void(std::span<PendingSend>, std::string_view)> visit) {
  std::string_view rest = *bytes_;
  if (kind_.atomic) {
    if (!allFinished()) visit(sends, rest);
    return;
  }
  for (PendingSend& send : sends) {
    if (!send.finished) visit({&send, 1}, rest.substr(0, send.encodedBytes));
    rest.remove_prefix(send.encodedBytes);
  }
}

bool Batch::allFinished() const { return std::ranges::all_of(sends, &PendingSend::finished); }

void Batch::dropFinished() {
  if (std::ranges::none_of(sends, &PendingSend::finished)) return;
  const std::shared_ptr<std::string> old = std::exchange(bytes_, bufferFor(size()));
  std::size_t position = 0;
  for (const PendingSend& send : sends) {
    if (!send.finished) bytes_->append(*old, position, send.encodedBytes);
    position += send.encodedBytes;
  }
  std::erase_if(sends, [](const PendingSend& send) { return send.finished; });
}

void dropFinished(Batches& batches) {
  std::erase_if(batches, [](const auto& batch) { return batch->allFinished(); });
  for (const auto& batch : batches) batch->dropFinished();
}

wire::MessageView viewOf(std::string_view encoded) {
  const auto messages = wire::splitBatch(encoded);
  wire::MessageView message;
  if (!messages || messages->size() != 1 || !wire::parseMessage(messages->front(), message)) {
    detail::abortOnMisuse("a producer's own batch does not parse", "");
  }
  return message;
}

}  // namespace gantry::sdk
