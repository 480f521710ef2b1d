#pragma once

#include <gantry/admin.h>

#include <string>
#include <vector>

#include "server/reports/json.h"

/// How a report shows the broker groups that it covers, and those that it does not.
namespace gantry::cli {

/// A first column that names the broker group. The tables of a lone broker do without.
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

/// Marks an object whose counts are incomplete, with `missing_brokers`.
JsonObject addMissing(const Coverage& coverage, JsonObject object);

/// The outcome of a command whose report ended in `status`. It fails if a broker group is missing,
/// and tells of those for which a slave answered.
Status checkCoverage(const Coverage& coverage, const Status& status = {});

/// " (not counting what is on a, b)", or nothing, for a question about something incompletely
/// counted.
std::string notCounting(const Coverage& coverage);

}  // namespace gantry::cli
