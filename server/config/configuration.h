#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "server/config/settings.h"
#include "server/text/values.h"

namespace gantry::config {

/// A server's settings, gathered from its broker.conf and then from its command line. Whatever
/// fails throws a UsageError that begins with the place: "file:line", or the option.
class Configuration {
 public:
  explicit Configuration(ServerKind kind) : kind_(kind) {}

  /// `text` has the syntax of Java properties. A name server checks the settings that only brokers
  /// have, and passes over them. One error names all bad values and unknown keys. An unknown key
  /// that is like none that matters here gives only a warning.
  void read(std::string_view file, std::string_view text);
  /// Overrides what came before. `origin` is an option, or a variable of the environment.
  void set(std::string_view origin, std::string_view name, std::string_view value);
  /// Call it last. It refuses contradictions, and RocketMQ's keys that are unsafe to ignore.
  /// Returns the warnings.
  [[nodiscard]] std::vector<std::string> finish();

  [[nodiscard]] const ServerOptions& options() const { return options_; }
  /// Where a key was last given, or "default".
  [[nodiscard]] std::string origin(std::string_view name) const;
  [[nodiscard]] bool isFromCommandLine(std::string_view name) const;
  /// Whether a key was given as true.
  [[nodiscard]] bool isOn(std::string_view name) const;

 private:
  struct Entry {
    std::string value;
    std::string origin;
    bool inFile = false;
  };

  void take(std::string_view name, Entry entry);
  /// Blames the last place where `name` was given, unless the condition `holds`.
  void require(bool holds, std::string_view name, std::string_view cause) const;
  void resolveRoles();
  void checkRocketMqKeys();
  void checkAccess();
  void checkReplication() const;

  ServerKind kind_;
  ServerOptions options_;
  std::map<std::string, Entry, std::less<>> entries_;
  std::vector<std::string> warnings_;
};

/// Throws UsageError if the file cannot be read, or is longer than `maxBytes`.
std::string readSmallFile(const std::string& path, std::size_t maxBytes);

}  // namespace gantry::config
