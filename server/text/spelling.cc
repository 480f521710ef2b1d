#include "server/text/spelling.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>

namespace gantry::inline text {
namespace {

std::size_t editDistance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t at = 0; at < to.size(); ++at) {
      const bool same = absl::ascii_tolower(letter) == absl::ascii_tolower(to[at]);
      const std::size_t best = std::min({diagonal + (same ? 0 : 1), row[at] + 1, row[at + 1] + 1});
      diagonal = std::exchange(row[at + 1], best);
    }
  }
  return row.back();
}

}  // namespace

std::string trimmed(std::string_view text) {
  std::string copy(text);
  absl::StripAsciiWhitespace(&copy);
  return copy;
}

Spelling nearestName(std::string_view written, std::span<const std::string_view> names) {
  constexpr std::size_t kLongestName = 100;
  constexpr std::size_t kLongName = 12;
  std::string letters(written.substr(0, kLongestName));
  std::erase_if(letters,
                [](char letter) { return letter == '_' || letter == '-' || letter == '.'; });
  Spelling nearest;
  std::size_t fewest = SIZE_MAX;
  for (const std::string_view name : names) {
    const std::size_t edits = editDistance(letters, name);
    if (edits >= fewest) continue;
    fewest = edits;
    nearest = {name, edits <= (name.size() < kLongName ? 2U : 3U)};
  }
  return nearest;
}

std::string joinFindings(const std::vector<std::string>& findings, std::string_view separator) {
  constexpr std::size_t kMaxShown = 100;
  const std::size_t shown = std::min(findings.size(), kMaxShown);
  std::string text = fmt::to_string(fmt::join(std::span(findings).first(shown), separator));
  if (shown < findings.size())
    text += fmt::format("{}and {} more", separator, findings.size() - shown);
  return text;
}

}  // namespace gantry::inline text
