#pragma once

#include <gantry/admin.h>

#include <string>
#include <vector>

#include "server/cli/command.h"
#include "server/cli/output.h"
#include "server/reports/coverage.h"
#include "server/reports/json.h"
#include "server/reports/objects.h"

/// What the client commands share.
namespace gantry::cli {

inline const Option kYesOption = {"-y,--yes", "", "Do not ask for confirmation"};

inline constexpr const char* kTimeHelp =
    "A TIME is 2026-03-01T09:30:00Z (or +08:00), milliseconds since 1970, or how long ago: 15m.";

/// A clientCommand() that takes --timeout too, for connectAdmin().
Command adminCommand(Command command);
AdminClient connectAdmin(const Arguments& arguments);

std::string joinedKeys(const ReceivedMessage& message);
/// A table of names and values for one message, without its body. The caller adds its own rows.
Table describeMessage(const ReceivedMessage& message);

/// Whether the group consumes the topic, on the broker groups that answer.
Result<bool> isSubscribed(AdminClient& admin, const std::string& group, const std::string& topic);

/// "1 message", "2 messages".
std::string countOf(std::uint64_t count, std::string_view noun);
inline std::string yesOrNo(bool value) { return value ? "yes" : "no"; }

/// A first column that names the broker group. It is left out for a standalone broker.
class BrokerColumn {
 public:
  static Result<BrokerColumn> of(AdminClient& admin);

  [[nodiscard]] bool shown() const { return shown_; }
  [[nodiscard]] std::vector<std::string> row(std::string_view broker,
                                             std::vector<std::string> cells) const;
  [[nodiscard]] std::vector<std::string> headings(std::vector<std::string> others) const {
    return row("BROKER", std::move(others));
  }

 private:
  explicit BrokerColumn(bool shown) : shown_(shown) {}

  bool shown_;
};

/// Returns `status`, or an error if a broker group is missing from the report. Prints a notice for
/// each broker group for which a slave answered.
Status checkCoverage(const Coverage& coverage, const Status& status = {});

/// " (not counting what is on a, b)" if broker groups are missing, for a confirmation prompt.
std::string notCounting(const Coverage& coverage);

}  // namespace gantry::cli
