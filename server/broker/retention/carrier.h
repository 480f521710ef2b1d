#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/broker/context.h"

namespace gantry::broker {

/// Appends again what must outlive the oldest segment: its holds, its unexpired facts, and its dead
/// letters that await handling. On a short disk it first goes over them without writing, and starts
/// only if all fit: half of them would take the last space and free none.
class Carrier {
 public:
  /// By the id of their topic, how many awaiting dead letters were left to expire, as settings ask.
  using LeftLetters = std::map<std::uint32_t, std::uint64_t>;
  using Done = std::function<void(Result<LeftLetters>)>;

  explicit Carrier(const BrokerContext& context);

  /// Needs `BrokerContext::oldest` to be known. It fails if the disk has no room, or something that
  /// must be kept is damaged. Starting again then goes on with the rest.
  void start(Done done);
  /// Call it after anything has happened.
  void poll();
  /// Whether the last attempt failed for want of room that the disk now has.
  [[nodiscard]] bool foundRoom() const;

 private:
  /// What a stretch of the log had to keep when it was written.
  struct LiveRecords {
    struct Held {
      std::uint64_t id;
      store::Location location;  ///< Of its record, if that is damaged. `message` is then empty.
      std::string message;
      std::string origin;
    };
    std::vector<Held> holds;
    std::vector<std::pair<std::string, store::LogOffset>> facts;
    store::LogOffset end{};
  };

  static Result<LiveRecords> collect(const store::CommitLog& log, store::LogOffset from,
                                     store::LogOffset until);
  /// Takes `step` in a slice of its own, once what has been written is committed.
  void later(std::function<void()> step);
  void beginPass();
  void endPass();
  void sweep(store::LogOffset from);
  /// Carries the next slice of `live_`.
  void carryLive(Slice& slice);
  /// Sets `onDisk`, and carries nothing, if the message must be fetched first.
  Status carry(RecordBuilder& builder, const LiveRecords::Held& held,
               std::optional<store::Location>& onDisk);
  void carry(RecordBuilder& builder, const std::string& factKey, store::LogOffset record);
  /// Goes on with the dead letters from this topic and offset.
  void sweepLetters(std::uint32_t topic, std::uint64_t offset);
  /// Starts to read the next awaiting letters from `offset` on, and returns whether there are any.
  bool readLetters(const Topic& letters, std::uint64_t offset);
  Status carryLetters(std::uint32_t topic, const EntryBatch& read);
  Status write(RecordBuilder& builder);
  Status checkRoom(std::uint64_t bytes);

  const BrokerContext& context_;
  Done done_;
  Alarm alarm_;
  std::function<void()> step_;
  LiveRecords live_;
  std::size_t nextLive_ = 0;  ///< Counts its holds, and then its facts.
  LeftLetters left_;
  /// During the pass that writes nothing: how much the second pass would write.
  std::optional<std::uint64_t> measuredBytes_;
  std::optional<std::uint64_t> refusedBytes_;
};

}  // namespace gantry::broker
