#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "server/repair/checkpoint_view.h"
#include "server/repair/new_log.h"
#include "server/repair/report.h"

namespace gantry::repair {

/// Tracks the holds of a damaged log. A hold that a lost record may have released must not be
/// published as if nothing had happened.
class HeldMessages {
 public:
  /// Gives the bytes of the old log.
  using Fetch = std::function<Result<std::string>(store::Location)>;

  explicit HeldMessages(NewLog& log) : log_(log) {}

  /// Notes the holds in a record of the old log, whose entries have their old locations.
  void note(const store::Piece& piece, const Reading& reading);
  /// Notes a hold that the views know of, in a lost record. `whole` says if its message survives.
  void noteRemembered(const record::Hold& hold, bool whole);
  /// Notes a copy that a lost record had put in a queue, whether it is kept there or listed as
  /// unplaced.
  void notePublished(const store::Entry& entry);
  /// Makes the holds those of the checkpoint.
  void restate(const CheckpointView& checkpointView);
  /// Lists the damaged holds, and releases and lists the holds that a record which was lost before
  /// `lostUntil` may have released. Timers that are due long after `nowMs` are listed and kept.
  /// Returns the number of such timers.
  Result<std::uint64_t> finish(LogOffset lostUntil, std::uint64_t nextHoldId, std::int64_t nowMs,
                               const Fetch& fetch, std::vector<Casualty>& casualties);

 private:
  struct Held {
    record::Hold::Kind kind{};
    std::uint32_t topic = 0;
    std::uint32_t queue = 0;
    std::int64_t dueTimeMs = 0;
    store::Location location;  ///< In the old log.
    LogOffset seen{};          ///< A log offset at which the hold is known to have existed.
    bool damaged = false;
    std::int64_t deliverTimeMs = 0;
  };
  /// Message id, queue, and the time that it was sent for, which a retry lacks.
  using Copy = std::tuple<std::string, std::uint32_t, std::optional<std::int64_t>>;

  [[nodiscard]] Result<Casualty> describe(const Held& held, const Fetch& fetch) const;
  /// Where a lost record had published the held message. Each copy answers for one hold.
  std::optional<LogOffset> takeCopy(const Held& held, const std::string& id);

  NewLog& log_;
  std::map<std::uint64_t, Held> held_;
  std::multimap<Copy, LogOffset> published_;
};

}  // namespace gantry::repair
