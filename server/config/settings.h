#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "server/config/server_options.h"

/// The one table of the servers' settings, under the names of RocketMQ's broker.conf where it has
/// one. Validation, --help, `gantry config` and docs/configuration.md all come from it.
namespace gantry::config {

enum class ServerKind { kBroker, kNameServer };

struct Setting {
  std::string_view name;
  std::string values;     ///< The values that it accepts, in Markdown.
  std::string_view help;  ///< In Markdown.
  /// Throws UsageError for a bad value.
  std::function<void(std::string_view value, ServerOptions& options)> parse;
  /// Returns the setting's value, or "" if it is unset.
  std::function<std::string(const ServerOptions& options)> show;
  bool secret = false;  ///< Neither show() nor an error gives its value.
};

struct SettingGroup {
  std::string_view title;
  std::vector<Setting> settings;
  bool forNameServer = false;

  [[nodiscard]] bool appliesTo(ServerKind kind) const {
    return kind == ServerKind::kBroker || forNameServer;
  }
};

const std::vector<SettingGroup>& settingGroups();
/// Null if a server of this `kind` has no setting of that name.
const Setting* findSetting(std::string_view name, ServerKind kind = ServerKind::kBroker);

/// Every setting with its default and meaning, for --help.
std::string describeSettings(ServerKind kind);

}  // namespace gantry::config
