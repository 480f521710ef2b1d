#pragma once

#include <cstdint>
#include <memory>
#include <random>
#include <span>
#include <string>

#include "server/broker/state/state.h"
#include "server/repair/reading.h"
#include "server/repair/staging.h"

namespace gantry::repair {

/// The repaired log as it is made, and the state that a broker will build from it.
///
/// At first the new log is in step: each record has the place and the size of an old one. Once it
/// diverges, records move, and all its epochs from there on are new ones. Other replicas therefore
/// see where it parts from theirs.
class NewLog {
 public:
  struct Options {
    std::uint64_t id = 0;
    LogOffset begin{};
    std::uint64_t seed = 0;
    record::Snapshot opening;  ///< In case the log's first record is lost.
    /// Null for a dry run. Otherwise it gets the segments that a dry run has put in `planned`.
    Staging* staging = nullptr;
    Replacement planned;
  };

  explicit NewLog(Options options);

  [[nodiscard]] const broker::State& state() const { return state_; }
  [[nodiscard]] const store::RecordCodec& codec() const { return codec_; }
  [[nodiscard]] bool diverged() const { return replacement_.movedFrom.has_value(); }
  [[nodiscard]] const Replacement& replacement() const { return replacement_; }
  /// The time given to the records that follow.
  [[nodiscard]] std::int64_t timeMs() const { return timeMs_; }
  void passTime(std::int64_t timeMs) { timeMs_ = timeMs > 0 ? timeMs : timeMs_; }

  /// While in step, the next record must be a snapshot.
  void startSegment();
  /// Marks the current segment as one that must be replaced.
  void touch();
  void noteLoss() { replacement_.loses = true; }
  /// While in step: appends a record of which `encoded` is the change.
  void copy(const store::RecordHeader& header, std::string_view encoded,
            const record::Change& change, std::span<store::Entry> entries);

  void diverge();
  /// Diverges, and appends a record unless it is empty.
  void add(record::Change change, std::span<store::Entry> entries = {});
  /// Puts the log's beginning on record, and vouches for all that has been added.
  void seal();
  /// An entry that keeps the place of a message.
  [[nodiscard]] store::Entry placeholder(std::uint32_t queue, std::uint64_t offset) const;

 private:
  void append(record::Change& change, std::span<store::Entry> entries);

  const Options options_;
  const store::RecordCodec codec_;
  std::mt19937_64 random_;
  const std::unique_ptr<store::ViewDisk> nowhere_;
  store::ViewStore views_;
  broker::State state_{views_};
  Replacement replacement_;
  LogOffset segment_;
  LogOffset end_;
  LogOffset forgotten_;  ///< The end when the indexes were last dropped.
  std::int64_t timeMs_ = 1;
  bool staged_ = false;
  std::string bytes_;
};

}  // namespace gantry::repair
