#pragma once

#include <cstddef>
#include <vector>

namespace gantry::filter {
namespace sql {
/// Three-valued logic. kUnknown is NULL.
enum class Truth { kFalse, kUnknown, kTrue };
}  // namespace sql

/// Where the evaluation of one message has paused. It is empty before the start and after the end.
struct Bookmark {
  /// A node with several operands: which of them is next, and what those before it came to.
  struct Frame {
    std::size_t next = 0;
    sql::Truth soFar = sql::Truth::kUnknown;
  };

  std::vector<Frame> frames;  ///< Innermost first.
};

}  // namespace gantry::filter
