#include "server/cli/client_commands/unsent_lines.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "server/cli/output.h"
#include "wire/rules.h"

namespace gantry::cli {
namespace {

/// Returns 0 or the error number.
int appendTo(const std::string& file, std::string_view text) {
  std::FILE* const stream = std::fopen(file.c_str(), "ae");
  if (stream == nullptr) return errno;
  // EINVAL means a pipe or a device, which has nothing to sync.
  const bool written = std::fwrite(text.data(), text.size(), 1, stream) == 1 &&
                       std::fflush(stream) == 0 && (fsync(fileno(stream)) == 0 || errno == EINVAL);
  const int error = written ? 0 : errno;
  static_cast<void>(std::fclose(stream));
  return error;
}

std::string escapedLines(std::string_view text) {
  std::string lines;
  for (std::size_t end = 0; (end = text.find('\n')) != std::string_view::npos;
       text.remove_prefix(end + 1)) {
    lines += wire::escaped(text.substr(0, end)) + '\n';
  }
  return lines;
}

}  // namespace

void UnsentLines::addLine(std::string_view line) { text_.append(line).append("\n"); }

void UnsentLines::addRest(std::string_view text) {
  text_ += text;
  if (!text.empty() && !text.ends_with('\n')) text_ += '\n';
}

std::uint64_t UnsentLines::count() const { return std::ranges::count(text_, '\n'); }

std::string UnsentLines::writeOut(const std::string& file) const {
  if (!file.empty()) {
    const int error = appendTo(file, text_);
    if (error == 0) return "at the end of " + file;
    printNotice(
        fmt::format("cannot write to {}: {}", file, std::generic_category().message(error)));
  }
  printNotice("what was read and not stored follows");
  const std::string shown = isatty(STDERR_FILENO) != 0 ? escapedLines(text_) : text_;
  static_cast<void>(std::fwrite(shown.data(), 1, shown.size(), stderr));
  return "above";
}

}  // namespace gantry::cli
