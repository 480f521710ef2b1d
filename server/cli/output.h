#pragma once

#include <gantry/result.h>

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "server/cli/arguments.h"
#include "server/reports/json.h"

/// Results go to standard output. Errors, questions and progress go to standard error.
namespace gantry::cli {

bool outputIsTerminal();

/// Buffers one line. A failure to write shows in the next flushOutput().
void printLine(std::string_view line);
void printLine(const JsonObject& object);
/// Prints `object` under --json, else `line`.
void printResult(const Arguments& arguments, const JsonObject& object, std::string_view line);
/// Fails if any line so far could not be written.
Status flushOutput();

/// Writes "gantry: " and `text`, escaped, to standard error.
void printNotice(std::string_view text);

/// Succeeds under --yes, or if the user agrees to `action` ("delete topic x") on a terminal.
/// With neither to ask, it throws UsageError.
Status confirm(const Arguments& arguments, std::string_view action);
/// For a command that scripts may run without --yes: it asks only where the question is seen.
Status confirmOnTerminal(const Arguments& arguments, std::string_view action);

/// Aligned columns. Cells are escaped.
class Table {
 public:
  /// A longer table would push all else off a terminal.
  static constexpr std::size_t kMaxTerminalRows = 200;

  explicit Table(std::vector<std::string> headings) { add(std::move(headings)); }

  void add(std::vector<std::string> cells);
  /// Past kMaxTerminalRows, a terminal gets the first rows and a count of the rest.
  void print(std::string_view indent = "") const;
  void printAll() const { printFirst(rows_.size(), ""); }

 private:
  void printFirst(std::size_t count, std::string_view indent) const;

  std::vector<std::vector<std::string>> rows_;
};

/// A result of any length, in bounded memory: JSON objects under --json, else pages of a Table.
class Listing {
 public:
  Listing(const Arguments& arguments, std::vector<std::string> headings);

  /// Returns false once output has failed.
  bool add(const JsonObject& object, std::vector<std::string> cells);
  /// Prints what remains, and returns `status`, which tells whether the listing is complete.
  Status finish(Status status, std::string_view whenEmpty);

 private:
  bool json_;
  std::vector<std::string> headings_;
  Table table_;
  std::size_t count_ = 0;
};

/// One line on standard error that is rewritten in place, if that is a terminal, and erased at the
/// end. One thread may use it at a time.
class Progress {
 public:
  /// Pass false when results stream to the same terminal.
  explicit Progress(bool wanted = true);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  /// Whether to call show() now. It is true ten times a second at most.
  [[nodiscard]] bool due() const;
  void show(std::string_view text);
  void clear();

 private:
  bool enabled_;
  bool shown_ = false;
  std::chrono::steady_clock::time_point next_;
};

}  // namespace gantry::cli
