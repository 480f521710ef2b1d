#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

/// The keys of RocketMQ's broker.conf that are not settings here.
namespace gantry::config {

class Configuration;

/// A key with values that, if ignored, would leave a server less safe than its operator believes.
struct RiskyKey {
  std::string_view name;
  std::string_view when;  ///< What isRefused() looks for, in Markdown.
  /// Throws UsageError for a value that it cannot read.
  bool (*isRefused)(std::string_view value, const Configuration& all);
  std::string_view remedy;  ///< In Markdown.
  bool forNameServer = false;
};

/// A key that is ignored, and whose job another setting or option does.
struct ReplacedKey {
  std::string_view name;
  std::string_view replacement;
};

std::span<const RiskyKey> riskyKeys();
const RiskyKey* findRiskyKey(std::string_view name);
std::span<const ReplacedKey> replacedKeys();
/// The keys that are ignored and have no replacement.
const std::vector<std::string>& ignoredKeys();

}  // namespace gantry::config
