#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gantry::cli {

/// The input that `send` has read and not stored. Its source may have no other copy: a pipe cannot
/// be read again, and `consume` has acknowledged it.
class UnsentLines {
 public:
  void addLine(std::string_view line);
  /// Adds input that was read and never parsed, which may end within a line.
  void addRest(std::string_view text);

  [[nodiscard]] std::uint64_t count() const;
  /// Appends the lines to `file`. Without one, or if that fails, they go to standard error. Returns
  /// where they are, as in "above".
  [[nodiscard]] std::string writeOut(const std::string& file) const;

 private:
  std::string text_;
};

}  // namespace gantry::cli
