#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace gantry::inline text {

/// Cuts text that arrives in pieces into lines. A line ends with LF or CRLF, the last one need
/// not, and a UTF-8 byte-order mark is not part of the first.
class LineSplitter {
 public:
  explicit LineSplitter(std::size_t maxLineBytes) : maxLineBytes_(maxLineBytes) {}

  void append(std::string_view piece);
  void close() { closed_ = true; }
  [[nodiscard]] bool closed() const { return closed_; }

  /// The next complete line, valid until append(). Throws UsageError for a line that is too long,
  /// without waiting for its end, and for UTF-16.
  std::optional<std::string_view> next();
  /// What has been appended and not yet returned as a line.
  [[nodiscard]] std::string_view rest() const { return std::string_view(buffer_).substr(start_); }
  /// From 1: the line that next() last returned or threw for.
  [[nodiscard]] std::uint64_t lineNumber() const { return lineNumber_; }

 private:
  std::size_t maxLineBytes_;
  std::string buffer_;
  std::size_t start_ = 0;     ///< Of the next line.
  std::size_t searched_ = 0;  ///< No line ends between `start_` and here.
  std::uint64_t lineNumber_ = 0;
  bool closed_ = false;
};

}  // namespace gantry::inline text
