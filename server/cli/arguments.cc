#include "server/cli/arguments.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>

#include "wire/rules.h"

namespace gantry::cli {

std::string Arguments::text(std::string_view name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? "" : found->second.back();
}

std::string Arguments::nonEmptyText(std::string_view name) const {
  if (has(name) && text(name).empty()) throw UsageError(fmt::format("{} is empty", name));
  return text(name);
}

std::vector<std::string> Arguments::list(std::string_view name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? std::vector<std::string>() : found->second;
}

std::optional<std::int64_t> Arguments::integer(std::string_view name, std::int64_t min,
                                               std::int64_t max) const {
  if (!has(name)) return std::nullopt;
  return about(name, [&] { return parseInteger(text(name), min, max); });
}

std::optional<std::chrono::milliseconds> Arguments::duration(std::string_view name) const {
  if (!has(name)) return std::nullopt;
  return about(name, [&] { return parseDuration(text(name)); });
}

std::optional<Time> Arguments::time(std::string_view name) const {
  if (!has(name)) return std::nullopt;
  return about(name, [&] { return parseTime(text(name), currentTime()); });
}

std::optional<StartPosition> Arguments::position(std::string_view name) const {
  if (!has(name)) return std::nullopt;
  return about(name, [&] { return parsePosition(text(name), currentTime()); });
}

std::optional<bool> Arguments::toggle(std::string_view name) const {
  const std::string opposite = fmt::format("--no{}", name.substr(1));
  allowOneOf({name, opposite});
  if (!has(name) && !has(opposite)) return std::nullopt;
  return has(name);
}

void Arguments::allowOneOf(std::initializer_list<std::string_view> names) const {
  std::vector<std::string_view> given;
  std::ranges::copy_if(names, std::back_inserter(given), [&](auto name) { return has(name); });
  if (given.size() > 1) {
    throw UsageError(fmt::format("{} cannot be used together", fmt::join(given, " and ")));
  }
}

void Arguments::requireOneOf(std::initializer_list<std::string_view> names) const {
  allowOneOf(names);
  if (std::ranges::none_of(names, [&](auto name) { return has(name); })) {
    throw UsageError(fmt::format("one of {} is required", fmt::join(names, ", ")));
  }
}

std::string Arguments::endpoint() const {
  if (has("--namesrv")) return nonEmptyText("--namesrv");
  const char* variable = std::getenv("NAMESRV_ADDR");
  return variable != nullptr && *variable != '\0' ? variable : kDefaultAddress;
}

void Arguments::applyConnection(ClientOptions& options) const {
  const auto value = [&](const char* name, const char* variable) -> std::string {
    if (has(name)) return nonEmptyText(name);
    const char* const inherited = std::getenv(variable);
    return inherited == nullptr ? "" : inherited;
  };
  const auto flag = [&](const char* name, const char* variable) {
    if (has(name)) return true;
    const std::string inherited = value(name, variable);
    bool set = false;
    if (inherited.empty() || absl::SimpleAtob(inherited, &set)) return set;
    throw UsageError(
        fmt::format("{}: {} is neither true nor false", variable, wire::quoted(inherited)));
  };
  options.endpoint = endpoint();
  options.credentials = {value("--access-key", "GANTRY_ACCESS_KEY"),
                         value("--secret-key", "GANTRY_SECRET_KEY")};
  options.tls = {.enabled = flag("--tls", "GANTRY_TLS"),
                 .caFile = value("--tls-ca", "GANTRY_TLS_CA"),
                 .certificateFile = value("--tls-certificate", "GANTRY_TLS_CERTIFICATE"),
                 .keyFile = value("--tls-key", "GANTRY_TLS_KEY"),
                 .serverName = value("--tls-server-name", "GANTRY_TLS_SERVER_NAME"),
                 .verifyServer = !flag("--tls-no-verify", "GANTRY_TLS_NO_VERIFY")};
}

std::optional<std::chrono::milliseconds> Arguments::timeout() const {
  const auto timeout = duration("--timeout");
  if (timeout && (timeout->count() == 0 || *timeout > std::chrono::days(1))) {
    throw UsageError("--timeout: it must be from 1ms to 1d");
  }
  return timeout;
}

}  // namespace gantry::cli
