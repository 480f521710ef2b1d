#pragma once

#include <fmt/core.h>
#include <gantry/result.h>
#include <gantry/version.h>

#include <cstdint>
#include <string>

#include "server/broker/record.pb.h"
#include "server/store/commit_log.h"

/// A log's format level says which records may be in it. A master raises the level, with a record
/// that older brokers refuse, once every replica of its group can read the new one. Until then it
/// writes nothing that they would misread, so an upgrade can be rolled through a group, and undone.
///
/// Unprompted work looks at State::formatLevel(). A request calls Journal::requireFormat().
namespace gantry::broker {

/// Adds `expire_unfinished`, dismissed and carried dead letters, deleted subscriptions, dropped
/// filters and steps of the clock. `Hold.abandoned`, `Open.lent`, `opening_ms` and fingerprints are
/// written at any level: version 0.1 ignores them, and as a master then behaves as it always has.
inline constexpr std::uint32_t kFormatLevel2 = 2;
/// The highest level that this program reads, and the one that it raises a log to.
inline constexpr std::uint32_t kNewestFormatLevel = kFormatLevel2;

/// What keeps a master from raising its log's level.
struct FormatObstacle {
  /// Names a replica that is not known to read the newest level. Empty if there is none.
  std::string replica;
  /// A replica that the master does not know yet may still connect. Only a request overrules this.
  bool awaitsReplicas = false;
};

/// Fails with kUnsupported unless this program understands all of a stored change.
inline Status parseChange(std::string_view bytes, store::LogOffset offset, record::Change& change) {
  if (change.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) &&
      change.GetReflection()->GetUnknownFields(change).empty() &&
      change.required_format() <= kNewestFormatLevel) {
    return {};
  }
  return Error(ErrorCode::kUnsupported,
               fmt::format("the record at commit log offset {} was written by a newer version than "
                           "{}. Upgrade this program",
                           raw(offset), GANTRY_VERSION));
}

}  // namespace gantry::broker
