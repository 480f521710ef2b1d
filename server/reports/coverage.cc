#include "server/reports/coverage.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "server/cli/output.h"
#include "wire/rules.h"

namespace gantry::cli {
namespace {

std::vector<std::string> missingNames(const Coverage& coverage) {
  std::vector<std::string> names(coverage.missing.size());
  std::ranges::transform(coverage.missing, names.begin(), &Coverage::Gap::broker);
  return names;
}

}  // namespace

Result<BrokerColumn> BrokerColumn::of(AdminClient& admin) {
  const Result<EndpointKind> kind = admin.endpointKind();
  if (!kind) return kind.error();
  return BrokerColumn(*kind == EndpointKind::kNameServer);
}

std::vector<std::string> BrokerColumn::row(std::string_view broker,
                                           std::vector<std::string> cells) const {
  if (shown_) cells.emplace(cells.begin(), broker);
  return cells;
}

JsonObject addMissing(const Coverage& coverage, JsonObject object) {
  if (!coverage.missing.empty()) object.add("missing_brokers", missingNames(coverage));
  return object;
}

Status checkCoverage(const Coverage& coverage, const Status& status) {
  for (const std::string& broker : coverage.fromSlaves) {
    printNotice(
        fmt::format("a slave answered for broker group {}, and may lack its newest messages",
                    wire::quoted(broker)));
  }
  if (coverage.missing.empty()) return status;
  if (!status) printNotice(status.error().message());
  std::string text = "this is incomplete.";
  for (const auto& [broker, cause] : coverage.missing) {
    const std::string subject = fmt::format("broker group {}", wire::quoted(broker));
    std::string why = cause.message();
    if (why.starts_with(subject)) why = fmt::format("it{}", why.substr(subject.size()));
    text += fmt::format(" Broker group {} is missing: {}{}", wire::quoted(broker), why,
                        why.ends_with('.') ? "" : ".");
  }
  return Error(coverage.missing.front().cause.code(), text);
}

std::string notCounting(const Coverage& coverage) {
  if (coverage.missing.empty()) return "";
  return fmt::format(" (not counting what is on {})", fmt::join(missingNames(coverage), ", "));
}

}  // namespace gantry::cli
