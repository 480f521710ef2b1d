#include "server/filter/filter.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "server/filter/sql_evaluator.h"
#include "server/filter/sql_parser.h"

namespace gantry::filter {
namespace {

constexpr std::size_t kMaxExpressionBytes = 16 << 10;

using Compiled = Result<std::shared_ptr<const Filter>>;

class EveryMessage final : public Filter {
 public:
  [[nodiscard]] bool takesAll() const override { return true; }
  [[nodiscard]] std::optional<bool> advance(const wire::MessageView& /*message*/,
                                            Bookmark& /*bookmark*/,
                                            std::size_t& /*effort*/) const override {
    return true;
  }
  [[nodiscard]] std::size_t bytes() const override { return 0; }
};

class TagFilter final : public Filter {
 public:
  static Compiled parse(const std::string& source) {
    if (source.empty() || source == "*") return std::make_shared<EveryMessage>();
    auto filter = std::make_shared<TagFilter>();
    for (const absl::string_view piece : absl::StrSplit(source, "||", absl::SkipWhitespace())) {
      const std::string& tag = filter->tags_.emplace_back(absl::StripAsciiWhitespace(piece));
      filter->hashes_.push_back(hashTag(tag));
    }
    if (filter->tags_.empty()) {
      return Error(ErrorCode::kInvalidFilter,
                   fmt::format("the tag filter {} names no tag. Write * for all messages, or tags "
                               "joined by ||",
                               wire::quoted(source)));
    }
    std::ranges::sort(filter->tags_);
    std::ranges::sort(filter->hashes_);
    return filter;
  }

  [[nodiscard]] bool mayMatch(std::uint32_t tagHash) const override {
    return std::ranges::binary_search(hashes_, tagHash);
  }
  [[nodiscard]] std::optional<bool> advance(const wire::MessageView& message,
                                            Bookmark& /*bookmark*/,
                                            std::size_t& effort) const override {
    effort += kEffortPerSearch + message.tag.size();
    return std::binary_search(tags_.begin(), tags_.end(), message.tag);
  }
  [[nodiscard]] std::size_t bytes() const override {
    std::size_t bytes =
        sizeof(*this) + tags_.capacity() * (sizeof(std::string) + sizeof(hashes_[0]));
    for (const std::string& tag : tags_) bytes += tag.size();
    return bytes;
  }

 private:
  static constexpr std::size_t kEffortPerSearch = 64;

  std::vector<std::string> tags_;
  std::vector<std::uint32_t> hashes_;
};

class SqlFilter final : public Filter {
 public:
  static Compiled parse(const std::string& source) {
    auto filter = std::make_shared<SqlFilter>();
    filter->source_ = source;
    Result<sql::NodePtr> condition = parseSql(filter->source_);
    if (!condition) return condition.error();
    filter->condition_ = std::move(*condition);
    filter->bytes_ = sizeof(SqlFilter) + source.size() + sql::bytesOf(*filter->condition_);
    return filter;
  }

  [[nodiscard]] std::optional<bool> advance(const wire::MessageView& message, Bookmark& bookmark,
                                            std::size_t& effort) const override {
    const std::optional<sql::Truth> truth = evaluateSql(*condition_, message, bookmark, effort);
    return truth ? std::optional(*truth == sql::Truth::kTrue) : std::nullopt;
  }
  [[nodiscard]] std::size_t bytes() const override { return bytes_; }

 private:
  std::string source_;
  sql::NodePtr condition_;  ///< Points into `source_`.
  std::size_t bytes_ = 0;
};

}  // namespace

std::optional<bool> Filter::matchesWithin(const wire::MessageView& message, std::size_t& effort,
                                          std::size_t limit) const {
  Bookmark bookmark;
  std::optional<bool> result;
  while (!result && effort < limit) result = advance(message, bookmark, effort);
  return result;
}

bool Filter::matches(const wire::MessageView& message) const {
  std::size_t effort = 0;
  return matchesWithin(message, effort, SIZE_MAX).value_or(false);
}

Compiled Filter::compile(const v1::Filter& source) {
  const std::string& text = source.has_sql() ? source.sql() : source.tags();
  if (text.size() > kMaxExpressionBytes) {
    return Error(ErrorCode::kInvalidFilter,
                 fmt::format("the filter is {} bytes, and the limit is {}", text.size(),
                             kMaxExpressionBytes));
  }
  if (!wire::isUtf8(text)) {
    return Error(ErrorCode::kInvalidFilter,
                 fmt::format("the filter {} is not UTF-8", wire::quoted(text)));
  }
  return source.has_sql() ? SqlFilter::parse(text) : TagFilter::parse(text);
}

}  // namespace gantry::filter
