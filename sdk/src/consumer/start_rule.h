#pragma once

#include <absl/functional/any_invocable.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "gantry/v1/consumer.pb.h"
#include "sdk/src/routing/router.h"

namespace gantry::sdk {

/// A late join asks for the moment at which start() was called, and the broker takes that to be
/// later by the request's travel time. A start() that has not joined lasts this long, so that the
/// moment still comes before all that is sent after it.
inline constexpr std::chrono::milliseconds kShortestUnjoinedStart{250};

/// Where a member asks each of a topic's broker groups to start it. They store their start
/// positions apart, and "last" said to one that is joined later would skip what it got meanwhile.
class StartRule {
 public:
  /// Builds the rule from the member's first routes. `started` is when start() was called. Calls
  /// `done` once, on the event loop.
  static void make(Router& router, const v1::Membership& membership, const Routes& routes,
                   Deadline started, absl::AnyInvocable<void(StartRule)> done);

  /// The start position for a request that is sent `now`. `late`: it is not the first attempt to
  /// join `broker`.
  [[nodiscard]] v1::StartPosition at(const std::string& broker, bool late, Deadline now) const;

 private:
  v1::StartPosition asked_;
  Deadline started_;
  /// Until this time start() is still waiting, so a first attempt may simply ask for "last".
  Deadline promptUntil_;
  /// When the group began to consume the topic, if any broker group has said that it has.
  std::optional<std::int64_t> beganMs_;
  std::set<std::string> known_;  ///< The topic's broker groups when this was made.
};

/// Logs that the position which was `asked` for has lost to a stored one, if `found` shows that.
void reportStoredStart(const std::string& group, const std::string& topic,
                       const v1::StartPosition& asked, const v1::GetOffsetsResponse& found);

}  // namespace gantry::sdk
