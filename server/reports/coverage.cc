#include "server/reports/coverage.h"

#include <fmt/format.h>

#include <algorithm>

#include "wire/rules.h"

namespace gantry::inline reports {

std::vector<std::string> missingBrokers(const Coverage& coverage) {
  std::vector<std::string> names(coverage.missing.size());
  std::ranges::transform(coverage.missing, names.begin(), &Coverage::Gap::broker);
  return names;
}

JsonObject addMissing(const Coverage& coverage, JsonObject object) {
  if (!coverage.missing.empty()) object.add("missing_brokers", missingBrokers(coverage));
  return object;
}

Status requireAllBrokers(const Coverage& coverage) {
  if (coverage.missing.empty()) return {};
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

}  // namespace gantry::inline reports
