#pragma once

#include <functional>
#include <string_view>

namespace gantry::config {

struct Property {
  std::string_view place;  ///< "file:line".
  std::string_view name;
  std::string_view value;
  bool assigned = false;  ///< A `=` or a `:` follows the name.
};

using PropertyVisitor = std::function<void(const Property&)>;

/// Reads UTF-8 text in the syntax of Java properties: `name = value` (or `:`, or just a space),
/// comment lines that begin with `#` or `!`, and backslashes that escape a character or continue a
/// line. Unlike Java it drops the spaces after a value, as RocketMQ does, and takes a
/// no-break or ideographic space for a plain one.
///
/// A UsageError, from here or from `visit`, gets the place put in front. The parser's own errors
/// repeat no value, which may be a password.
void readProperties(std::string_view file, std::string_view text, const PropertyVisitor& visit);

}  // namespace gantry::config
