#pragma once

#include <gantry/admin.h>

#include <set>

/// Finds a group's dead letters, for `gantry dlq` and the console.
namespace gantry::inline reports {

/// Visits the dead letters with this `id`, or all if it is empty.
Status visitDeadLetters(AdminClient& admin, const std::string& group, const std::string& id,
                        const Visitor<FoundMessage>& visit, Coverage& coverage,
                        bool awaitingOnly = false,
                        std::optional<std::chrono::system_clock::time_point> since = {});

struct Unresent {
  std::vector<QueueOffset> places;
  std::uint64_t passedOver = 0;  ///< Ids all of whose letters have been resent before.
};

/// Finds the dead letters to resend or dismiss. Without `ids`, all that await handling. Otherwise,
/// for each id, its letters that await handling, or else its last letter if that was dismissed or
/// consumed. Each id must exist.
Result<Unresent> findUnresent(AdminClient& admin, const std::string& group,
                              const std::set<std::string>& ids, Coverage& coverage);

}  // namespace gantry::inline reports
