#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gantry::inline text {

/// Without the white space at its ends.
std::string trimmed(std::string_view text);

struct Spelling {
  std::string_view name;
  bool close = false;  ///< A typo would explain the difference.
};

/// The name with the least edit distance from `written`, ignoring letter case and any `_`, `-` or
/// `.` in `written`. The first wins a tie.
Spelling nearestName(std::string_view written, std::span<const std::string_view> names);

/// Joins the first hundred of a file's `findings`, and counts the rest.
std::string joinFindings(const std::vector<std::string>& findings, std::string_view separator);

}  // namespace gantry::inline text
