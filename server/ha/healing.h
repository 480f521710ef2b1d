#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "server/broker/broker.h"
#include "server/broker/journal/journal.h"
#include "server/broker/journal/replicated_log.h"
#include "server/ha/file_watch.h"
#include "server/ha/history.h"
#include "server/ha/scrubber.h"

namespace gantry::ha {

/// What a replica knows of damage to its log, and the terms on which it gives that log up.
///
/// A damaged log stays where it is until a master has welcomed the replica, and is seen to have all
/// that the log shows to be committed. It is then set aside, and the master's is copied.
class Healing {
 public:
  Healing(broker::Broker& broker, store::FileSystem& files, Background& background,
          std::uint64_t scrubBytesPerSecond)
      : broker_(broker),
        files_(files),
        scrubber_(broker, background, scrubBytesPerSecond),
        watch_(broker, files, background) {}

  /// Call it after anything has happened. Returns true when the journal has just become blank.
  bool poll();
  /// Call it when the log has been cut.
  void cut() { scrubber_.restart(); }

  /// The log's damage, or null if none is known.
  [[nodiscard]] const Error* damage() const { return broker_.journal().log().damage(); }
  /// Describes the damage and its remedy. Empty if there is no damage.
  [[nodiscard]] std::string trouble() const;
  /// The id of the log on disk, even if it cannot be opened. 0 if it is empty or the id is unknown.
  [[nodiscard]] std::uint64_t logId() const;
  /// The last epoch of a log that cannot be opened. Its number is at least 1.
  [[nodiscard]] v1::Epoch lastEpoch() const;
  /// For a blank journal, of a master that will not lead before it has copied back from a slave. If
  /// commits waited for slaves, and the log with this id lacks only a tail that no checkpoint
  /// covers, opens it without that. The file `views/lost` then says how far the log had reached.
  void openWithoutTail(std::uint64_t logId);
  /// Where the log ended before it was opened without its tail, or 0.
  [[nodiscard]] Result<store::LogOffset> readLostEnd() const;
  /// Call it once that loss is made good, or accepted.
  void forgetLostEnd();
  /// Call it before align(). Fails while the log may not be set aside, whatever it holds.
  Status prepare(const v1::FollowResponse::Welcome& master);
  /// As ha::align(), for a damaged log.
  [[nodiscard]] Alignment align(const v1::FollowResponse::Welcome& master) const;

 private:
  /// What can be read of a log that cannot be opened.
  struct Remains {
    Status read;  ///< An error if a transient failure has hidden some of the log.
    std::uint64_t logId = 0;
    std::deque<v1::Epoch> epochs;
    /// The parts of the log in which `epochs` may lack some.
    std::vector<std::pair<store::LogOffset, store::LogOffset>> unread;
    store::LogOffset begin{};  ///< The bounds of the part that was read.
    store::LogOffset end{};
    /// The end of the last record that clients may miss, committed or not, readable or not.
    store::LogOffset changedEnd{};
    /// The end of the last committed record that clients would miss.
    store::LogOffset committed{};
  };

  [[nodiscard]] bool blank() const { return broker_.replica().log().storage().blank; }
  [[nodiscard]] Remains readRemains() const;
  /// The size of the log's segments, which the quarantine deletes if their copy needs the room.
  [[nodiscard]] std::uint64_t ownBytes() const;

  broker::Broker& broker_;
  store::FileSystem& files_;
  Scrubber scrubber_;
  FileWatch watch_;
  Remains remains_;
  bool wasBlank_ = false;
  bool reported_ = false;
};

}  // namespace gantry::ha
