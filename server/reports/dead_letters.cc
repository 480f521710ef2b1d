#include "server/reports/dead_letters.h"

#include <fmt/format.h>

#include "server/reports/coverage.h"
#include "server/reports/objects.h"
#include "wire/rules.h"

namespace gantry::inline reports {

Status visitDeadLetters(AdminClient& admin, const std::string& group, const std::string& id,
                        const Visitor<FoundMessage>& visit, Coverage& coverage, bool awaitingOnly,
                        std::optional<std::chrono::system_clock::time_point> since) {
  coverage = {};
  Status status = admin.queryMessages({.topic = deadLetterTopic(group),
                                       .id = id,
                                       .since = since,
                                       .awaitingOnly = awaitingOnly,
                                       .withUnreadable = true},
                                      visit, &coverage);
  if (status || status.error().code() != ErrorCode::kTopicNotFound) return status;
  // The topic appears with the first dead letter, so only a missing group is an error.
  return admin.describeGroup(group, &coverage).status();
}

Result<Unresent> findUnresent(AdminClient& admin, const std::string& group,
                              const std::set<std::string>& ids, Coverage& coverage) {
  Unresent unresent;
  std::optional<FoundMessage> last;
  const auto collect = [&](const FoundMessage& found) {
    if (!found.resent && !found.dismissed && !found.consumed) {
      unresent.places.push_back(placeOf(found.message));
    }
    last = found;
    return true;
  };
  if (ids.empty()) {
    const Status found =
        visitDeadLetters(admin, group, "", collect, coverage, /*awaitingOnly=*/true);
    if (!found) return found.error();
  }
  for (const std::string& id : ids) {
    const std::size_t before = unresent.places.size();
    last.reset();
    if (Status found = visitDeadLetters(admin, group, id, collect, coverage); !found) {
      return found.error();
    }
    if (!last) {
      if (Status whole = requireAllBrokers(coverage); !whole) return whole.error();
      return Error(ErrorCode::kNotFound,
                   fmt::format("group {} has no dead letter with the id {}. Nothing was changed",
                               wire::quoted(group), wire::quoted(id)));
    }
    if (unresent.places.size() > before) continue;
    if (last->resent) {
      ++unresent.passedOver;
    } else {
      unresent.places.push_back(placeOf(last->message));
    }
  }
  return unresent;
}

}  // namespace gantry::inline reports
