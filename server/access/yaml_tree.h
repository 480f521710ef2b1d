#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace gantry::access {

/// What is wrong at a line of a file. Its text repeats nothing that may be a secret.
class LineError : public std::runtime_error {
 public:
  LineError(int line, const std::string& cause) : std::runtime_error(cause), line_(line) {}

  [[nodiscard]] int line() const { return line_; }

 private:
  int line_;
};

/// YAML with no types: a number or a boolean is the text that was written.
struct YamlNode {
  enum Kind { kNull, kText, kList, kMap };

  Kind kind = kNull;
  int line = 1;
  std::string text;
  /// A map's keys and values take turns. An alias shares the node of its anchor.
  std::vector<std::shared_ptr<const YamlNode>> children;
};

/// Reads one document in UTF-8. Throws LineError, also if it nests deeply or if its aliases
/// multiply it.
std::shared_ptr<const YamlNode> readYaml(std::string_view text);

}  // namespace gantry::access
