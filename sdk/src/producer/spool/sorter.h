#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "sdk/src/producer/spool/drain.h"

namespace gantry::sdk {

/// The backlog of a broker group has the group's name. A backlog of messages that any of several
/// groups may store has a name that begins with this.
inline constexpr char kSharedBacklogMark = '+';

/// Moves the batches of a spool's intake to the backlogs of their broker groups, so that a group
/// that is down holds up no other. It needs routes, and no broker.
///
/// A move is saved in the head before it is made, so a crash neither loses nor repeats one.
class Sorter final : public Drain {
 public:
  struct Backlogs {
    /// The end of a backlog's log, or 0 if there is none yet.
    std::function<std::uint64_t(const std::string& name)> end;
    /// On success, `freed` of the intake's bytes count as finished.
    std::function<Status(const Unfinished::Move&, std::uint64_t freed)> append;
  };

  Sorter(Setup given, Backlogs backlogs)
      : Drain(std::move(given)), backlogs_(std::move(backlogs)) {}

  Result<bool> step() override;

 private:
  using Sorted = std::map<std::string, std::string>;  ///< Encoded batches, by backlog.

  Status sort();
  /// Fails if the first batch has to wait.
  Status sortFirst(Sorted& sorted);
  Status moveFirst();

  const Backlogs backlogs_;
};

}  // namespace gantry::sdk
