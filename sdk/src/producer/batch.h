#pragma once

#include <absl/functional/function_ref.h>

#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sdk/src/producer/pending_send.h"
#include "wire/message_view.h"

namespace gantry::sdk {

class Batch;
using Batches = std::deque<std::unique_ptr<Batch>>;

/// The limits up to which a batch grows.
inline constexpr std::size_t kTargetBatchBytes = 256 << 10;
inline constexpr std::size_t kTargetBatchMessages = 4096;

/// State shared by the batches of one topic that have one destination. It outlives them.
struct BatchSeries {
  std::string topic;
  Batch* open = nullptr;     ///< The newest batch, while it takes more messages.
  std::uint64_t opened = 0;  ///< How many batches have been opened.
  int numbered = 0;          ///< How many batches have a sequence number in a SendWindow.
  std::size_t numberedSends = 0;
  /// How many sends may be numbered at once. A quota's refusal takes it to 0 for a while. It then
  /// grows by what is stored, so that little more than that is ever sent in vain.
  std::size_t allowance = SIZE_MAX / 2;

  [[nodiscard]] bool paused() const { return allowance == 0; }
};

/// Sends of different kinds cannot share a request.
struct BatchKind {
  /// The messages of one sendBatch(), which are stored or refused together.
  bool atomic = false;
  /// For half messages: the wait before the first check, or 0 for the broker's own.
  std::optional<std::chrono::milliseconds> transaction;

  bool operator==(const BatchKind&) const = default;
};

/// The messages of one request, encoded as they arrive into a recycled buffer.
class Batch {
 public:
  /// Becomes the open batch of `series`.
  Batch(BatchSeries& series, const BatchKind& kind);
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch() { seal(); }

  [[nodiscard]] bool accepts(const BatchKind& kind, std::size_t bodyBytes) const;
  /// Returns the new send, with its `encodedBytes` set.
  PendingSend& append(const wire::MessageView& message);
  /// Takes a send of another batch, with its bytes there, and encodes its `selection.queue`.
  void adopt(PendingSend send, std::string_view encoded);
  /// Moves the first `count` sends to a sealed batch of their own. This batch must not be numbered.
  std::unique_ptr<Batch> splitOff(std::size_t count);
  void seal();
  [[nodiscard]] bool sealed() const { return series_->open != this; }
  /// Seals the batch and gives it to `series`. The batch must not be numbered.
  void moveTo(BatchSeries& series);

  /// Visits the unfinished sends with their bytes: together if they are atomic, else one by one.
  void forEachUnit(absl::FunctionRef<void(std::span<PendingSend>, std::string_view)> visit);
  /// Removes the finished sends. Copies the rest to a new buffer, since the transport may still
  /// hold it.
  void dropFinished();

  [[nodiscard]] BatchSeries& series() const { return *series_; }
  [[nodiscard]] const BatchKind& kind() const { return kind_; }
  [[nodiscard]] std::size_t size() const { return bytes_->size(); }
  /// A serialized `gantry.v1.Batch`.
  [[nodiscard]] std::shared_ptr<const std::string> bytes() const { return bytes_; }
  [[nodiscard]] bool allFinished() const;

  std::vector<PendingSend> sends;
  std::uint32_t selectorQueues = 0;  ///< As in `SendRequest`.
  bool leftUnanswered = false;       ///< A stream broke with a copy of this batch in flight.

 private:
  void reserve(std::size_t bytes);

  BatchSeries* series_;
  BatchKind kind_;
  std::shared_ptr<std::string> bytes_;
};

/// Removes the finished sends of batches that are not numbered, and the batches left empty.
void dropFinished(Batches& batches);
/// The message in a send's bytes.
wire::MessageView viewOf(std::string_view encoded);

}  // namespace gantry::sdk
