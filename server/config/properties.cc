#include "server/config/properties.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "server/text/line_splitter.h"
#include "server/text/values.h"
#include "wire/rules.h"

namespace gantry::config {
namespace {

constexpr std::string_view kBlanks = " \t\f";

std::string_view skipBlanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kBlanks), text.size()));
}

bool continues(std::string_view line) {
  const std::size_t backslashes = line.size() - (line.find_last_not_of('\\') + 1);
  return backslashes % 2 == 1;
}

/// Java drops the backslash before any other character, which would quietly mangle a path.
std::string unescape(std::string_view text) {
  const std::string inC = absl::StrReplaceAll(
      std::string(text),
      {{"\\\\", "\\\\"}, {"\\:", ":"}, {"\\=", "="}, {"\\ ", " "}, {"\\#", "#"}, {"\\!", "!"}});
  std::string plain;
  if (!absl::CUnescape(inC, &plain)) {
    throw UsageError("the value has an unknown escape. Write a backslash twice");
  }
  return plain;
}

/// Whether `line` begins with `name=`.
bool looksLikeEntry(std::string_view line) {
  const auto nameBytes = std::ranges::find_if_not(line, absl::ascii_isalnum) - line.begin();
  return nameBytes > 0 && skipBlanks(line.substr(nameBytes)).starts_with('=');
}

void readEntry(std::string_view place, std::string_view entry, const PropertyVisitor& visit) {
  if (!wire::isUtf8(entry)) throw UsageError("the line is not UTF-8. Save the file as UTF-8");
  const std::string_view name = entry.substr(0, entry.find_first_of("=: \t\f"));
  std::string_view value = skipBlanks(entry.substr(name.size()));
  const bool assigned = value.starts_with('=') || value.starts_with(':');
  if (assigned) value = skipBlanks(value.substr(1));
  visit({place, name, unescape(value.substr(0, value.find_last_not_of(kBlanks) + 1)), assigned});
}

}  // namespace

void readProperties(std::string_view file, std::string_view text, const PropertyVisitor& visit) {
  LineSplitter lines(text.size());
  // A lone CR ends a line too. Otherwise a leading comment would swallow such a file whole. The
  // spaces of web pages and of Chinese input would hide in a path.
  lines.append(absl::StrReplaceAll(
      std::string(text), {{"\r\n", "\n"}, {"\r", "\n"}, {"\u00a0", " "}, {"\u3000", " "}}));
  lines.close();
  while (true) {
    const std::string place = fmt::format("{}:{}", file, lines.lineNumber() + 1);
    const auto line = about(place, [&] { return lines.next(); });
    if (!line) return;
    std::string_view piece = skipBlanks(*line);
    if (piece.empty() || piece.starts_with('#') || piece.starts_with('!')) continue;
    std::string entry;
    while (continues(piece)) {
      entry += piece.substr(0, piece.size() - 1);
      piece = skipBlanks(lines.next().value_or(""));
      if (looksLikeEntry(piece)) {
        throw UsageError(place + ": the backslash at the end would swallow the next setting");
      }
    }
    entry += piece;
    about(place, [&] { readEntry(place, entry, visit); });
  }
}

}  // namespace gantry::config
