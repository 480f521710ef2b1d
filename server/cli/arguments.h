#pragma once

#include <gantry/client_options.h>

#include <chrono>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/values.h"

namespace gantry::cli {

/// What a command line gave for a command's options, by long name: "--topic", or "NAME". The typed
/// getters return nothing for an absent option, and throw UsageError for a bad value.
class Arguments {
 public:
  using Values = std::map<std::string, std::vector<std::string>, std::less<>>;

  explicit Arguments(Values values) : values_(std::move(values)) {}

  [[nodiscard]] bool has(std::string_view name) const { return values_.contains(name); }
  /// Empty if the option is absent.
  [[nodiscard]] std::string text(std::string_view name) const;
  /// As text(), but throws UsageError if the option is given empty, as by an unset shell variable.
  [[nodiscard]] std::string nonEmptyText(std::string_view name) const;
  /// Each value of a repeated option.
  [[nodiscard]] std::vector<std::string> list(std::string_view name) const;
  [[nodiscard]] std::optional<std::int64_t> integer(std::string_view name, std::int64_t min,
                                                    std::int64_t max) const;
  [[nodiscard]] std::optional<std::chrono::milliseconds> duration(std::string_view name) const;
  [[nodiscard]] std::optional<Time> time(std::string_view name) const;
  [[nodiscard]] std::optional<StartPosition> position(std::string_view name) const;
  /// For a pair of flags: true for "--orderly", false for "--no-orderly".
  [[nodiscard]] std::optional<bool> toggle(std::string_view name) const;

  void allowOneOf(std::initializer_list<std::string_view> names) const;
  void requireOneOf(std::initializer_list<std::string_view> names) const;

  /// -n, else $NAMESRV_ADDR, else the address on which `serve` listens by default.
  [[nodiscard]] std::string endpoint() const;
  /// Sets the endpoint, the credentials and TLS, each from its option or else the environment.
  void applyConnection(ClientOptions& options) const;
  /// --timeout, which must be from 1 ms to a day.
  [[nodiscard]] std::optional<std::chrono::milliseconds> timeout() const;
  [[nodiscard]] bool json() const { return has("--json"); }

 private:
  Values values_;
};

}  // namespace gantry::cli
