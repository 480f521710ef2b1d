#include "server/filter/sql_evaluator.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>

#include "wire/rules.h"

namespace gantry::filter {
namespace {

using sql::Node;
using sql::Truth;

// Effort is counted in bytes that could be copied in the same time.
constexpr std::size_t kEffortBeforePause = 64 << 10;
constexpr std::size_t kEffortPerNode = 32;
constexpr std::size_t kEffortPerName = 8;
constexpr std::size_t kEffortPerByteRead = 2;
constexpr std::size_t kEffortPerByteOfLike = 6;

Truth truthOf(bool value) { return value ? Truth::kTrue : Truth::kFalse; }

template <typename Value>
Truth compare(const std::optional<Value>& left, sql::Comparison::Accepts accepts,
              const std::optional<Value>& right) {
  if (!left || !right) return Truth::kUnknown;
  const auto order = *left <=> *right;
  if (std::is_eq(order)) return truthOf(accepts.equal);
  return truthOf(std::is_lt(order) ? accepts.less : accepts.greater);
}

/// Reads nodes as the type that their parent needs. An empty optional is NULL.
class Evaluator {
 public:
  Evaluator(const wire::MessageView& message, Bookmark& bookmark)
      : message_(message), frames_(bookmark.frames) {}

  /// The result means nothing once the evaluator has paused.
  Truth truth(const Node& node) {
    effort_ += kEffortPerNode;
    return std::visit([this](const auto& form) { return this->test(form); }, node.form);
  }
  [[nodiscard]] bool paused() const { return paused_; }
  [[nodiscard]] std::size_t effort() const { return effort_; }

 private:
  /// Nodes resume from the outside in, so each finds its own frame last.
  Bookmark::Frame resume(Bookmark::Frame atStart) {
    if (frames_.empty()) return atStart;
    const Bookmark::Frame frame = frames_.back();
    frames_.pop_back();
    return frame;
  }

  Truth pause(Bookmark::Frame frame) {
    frames_.push_back(frame);
    paused_ = true;
    return Truth::kUnknown;
  }

  [[nodiscard]] bool pauseIsDue() const { return effort_ >= kEffortBeforePause; }

  std::optional<std::string_view> text(const Node& node) {
    if (const auto* property = node.as<sql::Property>()) return read(*property);
    return std::get<sql::String>(node.form).value;
  }

  std::optional<Decimal> number(const Node& node) {
    if (const auto* literal = node.as<Decimal>()) return *literal;
    if (const auto* sign = node.as<sql::Signed>()) {
      const std::optional<Decimal> operand = number(*sign->operand);
      return operand && sign->negate ? -*operand : operand;
    }
    const std::optional<std::string_view> digits = text(node);
    return digits ? Decimal::parse(*digits) : std::nullopt;
  }

  static std::optional<bool> boolean(Truth value) {
    return value == Truth::kUnknown ? std::nullopt : std::optional(value == Truth::kTrue);
  }

  std::optional<std::string_view> read(const sql::Property& property) {
    const std::optional<std::string_view> value = lookUp(property);
    effort_ += kEffortPerName * (message_.properties.size() + message_.keys.size()) +
               kEffortPerByteRead * value.value_or("").size();
    return value;
  }

  std::optional<std::string_view> lookUp(const sql::Property& property) {
    switch (property.source) {
      case sql::Property::Source::kTag:
        return message_.tag.empty() ? std::nullopt : std::optional(message_.tag);
      case sql::Property::Source::kKeys: return joinedKeys();
      case sql::Property::Source::kUser: break;
    }
    for (const auto& [name, value] : message_.properties) {
      if (name == property.name) return value;
    }
    return std::nullopt;
  }

  std::optional<std::string_view> joinedKeys() {
    if (message_.keys.empty()) return std::nullopt;
    if (message_.keys.size() == 1) return message_.keys.front();
    std::size_t size = 0;
    for (const std::string_view key : message_.keys) {
      if (key.size() >= keys_.size() - size) return std::nullopt;
      size += key.copy(&keys_[size], key.size());
      keys_[size++] = ' ';
    }
    return std::string_view(keys_.data(), size - 1);
  }

  // Strings and numbers stand where a condition does only under IS NULL, where all that matters
  // is whether they are known.
  static Truth test(const sql::String& /*literal*/) { return Truth::kTrue; }
  static Truth test(const Decimal& /*literal*/) { return Truth::kTrue; }
  Truth test(const sql::Signed& sign) {
    return number(*sign.operand) ? Truth::kTrue : Truth::kUnknown;
  }

  static Truth test(Truth literal) { return literal; }

  Truth test(const sql::Property& property) {
    const std::optional<std::string_view> value = read(property);
    if (!value) return Truth::kUnknown;
    return truthOf(std::ranges::equal(*value, std::string_view("true"), {}, absl::ascii_tolower));
  }

  Truth test(const sql::Not& negation) {
    const Truth operand = truth(*negation.condition);
    return operand == Truth::kUnknown ? operand : truthOf(operand == Truth::kFalse);
  }

  Truth test(const sql::Junction& junction) {
    Bookmark::Frame frame = resume({0, truthOf(junction.decisive == Truth::kFalse)});
    while (frame.next < junction.conditions.size()) {
      const Truth value = truth(*junction.conditions[frame.next]);
      if (paused_) return pause(frame);
      if (value == junction.decisive) return value;
      if (value == Truth::kUnknown) frame.soFar = value;
      if (++frame.next < junction.conditions.size() && pauseIsDue()) return pause(frame);
    }
    return frame.soFar;
  }

  Truth test(const sql::Comparison& comparison) {
    const auto& [as, accepts, left, right] = comparison;
    switch (as) {
      case sql::Comparison::As::kText: return compare(text(*left), accepts, text(*right));
      case sql::Comparison::As::kNumber: return compare(number(*left), accepts, number(*right));
      case sql::Comparison::As::kBoolean: break;
    }
    Bookmark::Frame frame = resume({});
    if (frame.next == 0) {
      frame.soFar = truth(*left);
      if (paused_) return pause(frame);
      frame.next = 1;
      if (pauseIsDue()) return pause(frame);
    }
    const Truth second = truth(*right);
    return paused_ ? pause(frame) : compare(boolean(frame.soFar), accepts, boolean(second));
  }

  Truth test(const sql::IsNull& check) { return truthOf(truth(*check.subject) == Truth::kUnknown); }

  Truth test(const sql::In& in) {
    const auto among = [](const auto& list, const auto& value) {
      if (!value) return Truth::kUnknown;
      return truthOf(std::binary_search(list.begin(), list.end(), *value));
    };
    return in.numbers.empty() ? among(in.strings, text(*in.subject))
                              : among(in.numbers, number(*in.subject));
  }

  Truth test(const sql::Like& like) {
    const std::optional<std::string_view> subject = text(*like.subject);
    if (!subject) return Truth::kUnknown;
    effort_ += kEffortPerByteOfLike * subject->size();
    return truthOf(like.pattern.matches(*subject));
  }

  Truth test(const sql::Search& search) {
    const std::optional<std::string_view> subject = text(*search.subject);
    if (!subject || search.part.empty()) return Truth::kFalse;
    bool found = false;
    switch (search.where) {
      case sql::Search::Where::kAnywhere: found = contains(*subject, search.part); break;
      case sql::Search::Where::kStart: found = subject->starts_with(search.part); break;
      case sql::Search::Where::kEnd: found = subject->ends_with(search.part); break;
    }
    return truthOf(found != search.negate);
  }

  const wire::MessageView& message_;
  std::vector<Bookmark::Frame>& frames_;
  std::size_t effort_ = 0;
  bool paused_ = false;
  /// Room for every key and a space after it. Left uninitialised: most filters never touch it.
  std::array<char, wire::kMaxPropertyBytes + wire::kMaxKeys> keys_;
};

}  // namespace

std::optional<Truth> evaluateSql(const Node& condition, const wire::MessageView& message,
                                 Bookmark& bookmark, std::size_t& effort) {
  Evaluator evaluator(message, bookmark);
  const Truth value = evaluator.truth(condition);
  effort += evaluator.effort();
  return evaluator.paused() ? std::nullopt : std::optional(value);
}

}  // namespace gantry::filter
