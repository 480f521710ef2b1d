#include "server/cli/output.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <iostream>
#include <span>
#include <system_error>
#include <utility>

#include "wire/rules.h"

namespace gantry::cli {
namespace {

constexpr std::chrono::milliseconds kProgressInterval(100);
constexpr std::size_t kRowsPerTable = 1000;
constexpr std::size_t kRowsOfCutTable = 20;
constexpr std::string_view kEraseLine = "\r\x1b[K";

/// Why standard output last failed, or 0. stdio remembers only that it did.
std::atomic<int> outputError = 0;

bool errorsGoToTerminal() {
  static const bool kIsTerminal = isatty(STDERR_FILENO) != 0;
  return kIsTerminal;
}

void writeError(std::string_view text) {
  static_cast<void>(std::fwrite(text.data(), 1, text.size(), stderr));
}

std::size_t countCharacters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

bool outputIsTerminal() {
  static const bool kIsTerminal = isatty(STDOUT_FILENO) != 0;
  return kIsTerminal;
}

void printLine(std::string_view line) {
  if ((!line.empty() && std::fwrite(line.data(), line.size(), 1, stdout) != 1) ||
      std::fputc('\n', stdout) == EOF) {
    outputError = errno;
  }
}

void printLine(const JsonObject& object) {
  // JSON leaves some control characters as they are. Their escapes are JSON too.
  printLine(outputIsTerminal() ? wire::escaped(object.text()) : object.text());
}

void printResult(const Arguments& arguments, const JsonObject& object, std::string_view line) {
  if (arguments.json()) {
    printLine(object);
  } else {
    printLine(wire::escaped(line));
  }
}

Status flushOutput() {
  if (std::fflush(stdout) != 0) outputError = errno;
  if (outputError == 0) return {};
  return Error(ErrorCode::kIoError,
               "cannot write to standard output: " + std::generic_category().message(outputError));
}

void printNotice(std::string_view text) {
  writeError(
      fmt::format("{}gantry: {}\n", errorsGoToTerminal() ? kEraseLine : "", wire::escaped(text)));
}

Status confirm(const Arguments& arguments, std::string_view action) {
  if (arguments.has("--yes")) return {};
  if (isatty(STDIN_FILENO) == 0) {
    throw UsageError(fmt::format("this would {}. Pass --yes to confirm", action));
  }
  writeError(fmt::format("This will {}. Continue? [y/N] ", wire::escaped(action)));
  std::string answer;
  std::getline(std::cin, answer);
  answer = absl::AsciiStrToLower(absl::StripAsciiWhitespace(answer));
  if (answer == "y" || answer == "yes") return {};
  return Error(ErrorCode::kCancelled, "cancelled. Nothing was changed");
}

Status confirmOnTerminal(const Arguments& arguments, std::string_view action) {
  return isatty(STDIN_FILENO) != 0 && errorsGoToTerminal() ? confirm(arguments, action) : Status();
}

void Table::add(std::vector<std::string> cells) {
  for (std::string& cell : cells) cell = cell.empty() ? "-" : wire::escaped(cell);
  rows_.push_back(std::move(cells));
}

void Table::print(std::string_view indent) const {
  const std::size_t belowHeadings = rows_.size() - 1;
  if (!outputIsTerminal() || belowHeadings <= kMaxTerminalRows) {
    return printFirst(rows_.size(), indent);
  }
  printFirst(1 + kRowsOfCutTable, indent);
  printLine(fmt::format("{}... and {} more. A pipe, a file or --json gets all", indent,
                        belowHeadings - kRowsOfCutTable));
}

void Table::printFirst(std::size_t count, std::string_view indent) const {
  const auto rows = std::span(rows_).first(count);
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], countCharacters(row[column]));
    }
  }
  for (const auto& row : rows) {
    std::string line(indent);
    for (std::size_t column = 0; column < row.size(); ++column) {
      line += row[column];
      if (column + 1 < row.size()) {
        line.append(widths[column] - countCharacters(row[column]) + 2, ' ');
      }
    }
    printLine(line);
  }
}

Listing::Listing(const Arguments& arguments, std::vector<std::string> headings)
    : json_(arguments.json()), headings_(std::move(headings)), table_(headings_) {}

bool Listing::add(const JsonObject& object, std::vector<std::string> cells) {
  if (json_) {
    printLine(object);
  } else {
    if (count_ > 0 && count_ % kRowsPerTable == 0) {
      std::exchange(table_, Table(headings_)).printAll();
    }
    table_.add(std::move(cells));
  }
  ++count_;
  return outputError == 0;
}

Status Listing::finish(Status status, std::string_view whenEmpty) {
  if (json_) return status;
  if (count_ > 0) {
    table_.printAll();
  } else if (status) {
    printNotice(whenEmpty);
  }
  return status;
}

Progress::Progress(bool wanted)
    : enabled_(wanted && errorsGoToTerminal()),
      next_(std::chrono::steady_clock::now() + kProgressInterval) {}

bool Progress::due() const { return enabled_ && std::chrono::steady_clock::now() >= next_; }

void Progress::show(std::string_view text) {
  if (!enabled_) return;
  writeError(fmt::format("{}{}", kEraseLine, wire::escaped(text)));
  shown_ = true;
  next_ = std::chrono::steady_clock::now() + kProgressInterval;
}

void Progress::clear() {
  if (std::exchange(shown_, false)) writeError(kEraseLine);
}

}  // namespace gantry::cli
