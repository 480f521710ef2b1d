#pragma once

#include <gantry/result.h>

#include <string_view>

namespace gantry::cli {

/// Writes to a pipe at the pace of its reader, and so knows which lines the reader has taken.
///
/// A reader such as `head` takes all that is in a pipe at once, and discards what it does not need.
/// So there is never more than one line's end in this pipe.
class PacedPipe {
 public:
  static bool isPipe(int descriptor);

  /// SIGPIPE must be ignored.
  explicit PacedPipe(int descriptor);
  PacedPipe(const PacedPipe&) = delete;
  PacedPipe& operator=(const PacedPipe&) = delete;
  ~PacedPipe();

  /// `text` ends with a newline. Returns once the reader has taken all of it, however long that
  /// takes, and fails if the reader closes the pipe first.
  Status hand(std::string_view text);
  [[nodiscard]] bool hasReader() const;

 private:
  Status writeAll(std::string_view text) const;
  Status awaitEmpty() const;
  void shrink() const;

  int descriptor_;
  int capacity_;  ///< The pipe's original size, which is restored for the next writer.
};

}  // namespace gantry::cli
