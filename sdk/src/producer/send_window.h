#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "gantry/v1/producer.pb.h"
#include "sdk/src/producer/batch.h"

namespace gantry::sdk {

/// Decides which batch goes to one broker next, and numbers it as `gantry.v1.Sequence` asks.
/// A numbered batch never changes, so that sending it again is harmless. It does no I/O.
class SendWindow {
 public:
  struct Write {
    Batch* batch;
    v1::Sequence sequence;
  };

  explicit SendWindow(std::uint64_t producerId) : producerId_(producerId) {}

  /// What to write to the stream now, if anything.
  std::optional<Write> nextToWrite();

  /// Call once for each response. Returns the batch that it answers, or null if that batch was
  /// written in an epoch that is over. Follow with confirm(), startEpoch() or loseStream().
  Batch* match();
  /// Removes the oldest numbered batch, which is stored.
  std::unique_ptr<Batch> confirm();
  /// Returns the numbered batches to the queue, without their finished sends. The rest of them
  /// must be known not to be stored.
  void startEpoch();
  /// The numbered batches will be written again, under the same numbers.
  void loseStream();
  /// Call after loseStream(). Each numbered batch then waits for the answer to the one before.
  void resendSingly() { cautious_ = numbered_.size(); }

  /// The batches of other series pass those of a paused one, which must have none numbered.
  static void pause(BatchSeries& series) { series.allowance = 0; }
  /// Resumes a paused series, with an allowance of one send.
  void resume(BatchSeries& series);

  /// Forgets all batches, and numbers later ones under a new id. Whoever took over the numbered
  /// ones can still send them under the old.
  void restart(std::uint64_t producerId);

  /// Removes the queued batches of one topic, oldest first.
  Batches withdraw(const BatchSeries& series);

  /// Oldest first.
  [[nodiscard]] const Batches& numbered() const { return numbered_; }
  [[nodiscard]] std::size_t numberedBytes() const { return numberedBytes_; }
  /// The sequence of the numbered batch at `index`.
  [[nodiscard]] v1::Sequence sequenceOf(std::size_t index) const;
  Batch& enqueue(std::unique_ptr<Batch> batch) { return *queued_.emplace_back(std::move(batch)); }
  Batches& queued() {
    passed_ = 0;
    return queued_;
  }
  /// Whether the window is empty or holds only paused batches.
  bool idle() { return numbered_.empty() && nextInLine() == queued_.end(); }
  [[nodiscard]] bool empty() const { return numbered_.empty() && queued_.empty(); }

 private:
  [[nodiscard]] bool admits(const Batch& batch) const;
  /// The first queued batch whose series has allowance left.
  Batches::iterator nextInLine();
  static void unnumber(const Batch& batch);

  std::uint64_t producerId_;
  std::uint32_t epoch_ = 0;
  std::uint64_t firstNumber_ = 0;
  Batches numbered_;
  Batches queued_;
  std::size_t passed_ = 0;  ///< How many at the front of `queued_` are known to have to wait.
  std::size_t numberedBytes_ = 0;
  std::size_t written_ = 0;   ///< How many of `numbered_` this stream has carried.
  std::size_t obsolete_ = 0;  ///< Responses still to come for earlier epochs.
  /// After a refusal or a lost stream one batch goes at a time, so that a run of refusals stays
  /// cheap, and new batches stay known not to be stored. The value is the number of answers for
  /// which this mode lasts.
  std::size_t cautious_ = 0;
};

}  // namespace gantry::sdk
