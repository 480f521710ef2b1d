#include "server/text/line_splitter.h"

#include <fmt/format.h>

#include <algorithm>

#include "server/text/values.h"

namespace gantry::inline text {

void LineSplitter::append(std::string_view piece) {
  buffer_.erase(0, start_);
  searched_ -= start_;
  start_ = 0;
  buffer_ += piece;
}

std::optional<std::string_view> LineSplitter::next() {
  searched_ = std::min(buffer_.find('\n', searched_), buffer_.size());
  std::string_view line = std::string_view(buffer_).substr(start_, searched_ - start_);
  const bool terminated = searched_ < buffer_.size();
  if (lineNumber_ == 0 && line.starts_with("\xef\xbb\xbf")) line.remove_prefix(3);
  if (!terminated && line.size() <= maxLineBytes_ && (!closed_ || line.empty()))
    return std::nullopt;

  ++lineNumber_;
  if (line.size() > maxLineBytes_) {
    throw UsageError(fmt::format("the line is longer than the limit of {} bytes", maxLineBytes_));
  }
  if (lineNumber_ == 1 && (line.starts_with("\xff\xfe") || line.starts_with("\xfe\xff"))) {
    throw UsageError("the text begins with the byte-order mark of UTF-16. Save it as UTF-8");
  }
  if (line.ends_with('\r')) line.remove_suffix(1);
  if (terminated) ++searched_;
  start_ = searched_;
  return line;
}

}  // namespace gantry::inline text
