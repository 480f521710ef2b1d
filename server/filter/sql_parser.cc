#include "server/filter/sql_parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "server/filter/sql_lexer.h"
#include "wire/rules.h"

namespace gantry::filter {
namespace {

using sql::Comparison;
using sql::NodePtr;
using sql::Search;
using sql::Truth;

constexpr Comparison::Accepts kAtLeast = {false, true, true};
constexpr Comparison::Accepts kAtMost = {true, true, false};
constexpr std::array<std::pair<std::string_view, Comparison::Accepts>, 7> kComparisons = {{
    {"=", {false, true, false}},
    {"<>", {true, false, true}},
    {"!=", {true, false, true}},
    {"<", {true, false, false}},
    {">", {false, false, true}},
    {"<=", kAtMost},
    {">=", kAtLeast},
}};
constexpr std::array<std::pair<std::string_view, Search::Where>, 3> kSearches = {{
    {"CONTAINS", Search::Where::kAnywhere},
    {"STARTSWITH", Search::Where::kStart},
    {"ENDSWITH", Search::Where::kEnd},
}};
/// The other keywords only ever follow a value, so they remain usable as names.
constexpr std::array<std::string_view, 6> kReserved = {"AND", "OR", "NOT", "BETWEEN", "IN", "IS"};

/// A property takes the type of whatever it meets.
enum class Type { kProperty, kString, kNumber, kBoolean, kNull };

std::string_view describe(Type type) {
  switch (type) {
    case Type::kProperty: return "a property";
    case Type::kString: return "a string";
    case Type::kNumber: return "a number";
    case Type::kBoolean: return "a condition";
    case Type::kNull: break;
  }
  return "NULL";
}

struct Term {
  NodePtr node;
  Type type;
  std::size_t offset;
  bool quotedName = false;  ///< A name in double quotes, with no parentheses around it.
};

template <typename Form>
NodePtr make(Form form) {
  return std::make_shared<const sql::Node>(sql::Node{std::move(form)});
}

NodePtr negateIf(bool negate, NodePtr condition) {
  return negate ? make(sql::Not{std::move(condition)}) : std::move(condition);
}

/// Returns the node of a term that can be read as `type`.
NodePtr require(Type type, const Term& term) {
  if (term.type != type && term.type != Type::kProperty &&
      (term.type != Type::kNull || type != Type::kBoolean)) {
    throw SyntaxError(
        term.offset, fmt::format("expected {}, but found {}", describe(type), describe(term.type)));
  }
  return term.node;
}

NodePtr compare(const Term& left, Comparison::Accepts accepts, const Term& right) {
  for (const Term* side : {&left, &right}) {
    if (side->type == Type::kNull) {
      throw SyntaxError(side->offset, "nothing compares with NULL: write IS NULL or IS NOT NULL");
    }
  }
  const bool orders = accepts.less != accepts.greater;
  Type type = left.type == Type::kProperty ? right.type : left.type;
  // `zone = "eu"` nearly always means a string. Read as two properties, it would match nothing.
  if (type == Type::kProperty && (left.quotedName || right.quotedName)) {
    throw SyntaxError(right.quotedName ? right.offset : left.offset,
                      "strings take single quotes, and double quotes name a property. To compare "
                      "two properties, put each quoted name in parentheses");
  }
  if (orders) type = Type::kNumber;
  auto as = Comparison::As::kText;
  if (type == Type::kNumber) as = Comparison::As::kNumber;
  if (type == Type::kBoolean) as = Comparison::As::kBoolean;
  return make(Comparison{as, accepts, require(type, left), require(type, right)});
}

/// Recursive descent, with a method for each level of binding from the loosest down.
class Parser {
 public:
  explicit Parser(std::string_view source) : lexer_(source), token_(lexer_.next()) {}

  NodePtr expression() {
    const Term whole = disjunction();
    if (token_.kind != Token::Kind::kEnd) fail("AND, OR or the end");
    return require(Type::kBoolean, whole);
  }

 private:
  using Level = Term (Parser::*)();

  Token take() { return std::exchange(token_, lexer_.next()); }

  bool accept(std::string_view spelling) {
    if (!token_.is(spelling)) return false;
    take();
    return true;
  }

  void expect(std::string_view spelling) {
    if (!accept(spelling)) fail(spelling);
  }

  [[noreturn]] void fail(std::string_view expected) const {
    const std::string found =
        token_.kind == Token::Kind::kEnd ? "the end" : wire::quoted(token_.text);
    throw SyntaxError(token_.offset, fmt::format("expected {}, but found {}", expected, found));
  }

  /// Takes the token that opens a nested `level`, and parses that.
  Term nested(Level level) {
    if (++depth_ > kMaxSqlNesting) {
      throw SyntaxError(token_.offset, fmt::format("parentheses and NOT nest deeper than the "
                                                   "limit of {}",
                                                   kMaxSqlNesting));
    }
    take();
    Term term = (this->*level)();
    --depth_;
    return term;
  }

  Term junction(std::string_view keyword, Truth decisive, Level level) {
    Term first = (this->*level)();
    if (!token_.is(keyword)) return first;
    sql::Junction junction{decisive, {require(Type::kBoolean, first)}};
    while (accept(keyword)) {
      junction.conditions.push_back(require(Type::kBoolean, (this->*level)()));
    }
    return {make(std::move(junction)), Type::kBoolean, first.offset};
  }

  Term disjunction() { return junction("OR", Truth::kTrue, &Parser::conjunction); }
  Term conjunction() { return junction("AND", Truth::kFalse, &Parser::negation); }

  Term negation() {
    if (!token_.is("NOT")) return predicate();
    const std::size_t offset = token_.offset;
    const Term operand = nested(&Parser::negation);
    return {make(sql::Not{require(Type::kBoolean, operand)}), Type::kBoolean, offset};
  }

  Term predicate() {
    Term subject = value();
    NodePtr condition = conditionOn(subject);
    if (!condition) return subject;
    return {std::move(condition), Type::kBoolean, subject.offset};
  }

  /// Returns null if no operator follows the subject.
  NodePtr conditionOn(const Term& subject) {
    for (const auto& [symbol, accepts] : kComparisons) {
      if (accept(symbol)) return compare(subject, accepts, value());
    }
    if (accept("IS")) {
      const bool negate = accept("NOT");
      expect("NULL");
      return negateIf(negate, make(sql::IsNull{subject.node}));
    }
    const bool negate = accept("NOT");
    if (accept("BETWEEN")) return negateIf(negate, between(subject));
    if (accept("IN")) return negateIf(negate, in(subject));
    if (accept("LIKE")) return negateIf(negate, like(subject));
    for (const auto& [keyword, where] : kSearches) {
      if (accept(keyword)) {
        return make(Search{require(Type::kString, subject), where, string(), negate});
      }
    }
    if (negate) fail("BETWEEN, IN, LIKE, CONTAINS, STARTSWITH or ENDSWITH");
    return nullptr;
  }

  NodePtr between(const Term& subject) {
    const Term low = value();
    expect("AND");
    const Term high = value();
    const auto* lowest = low.node->as<Decimal>();
    const auto* highest = high.node->as<Decimal>();
    if (lowest != nullptr && highest != nullptr && *lowest > *highest) {
      throw SyntaxError(low.offset, "BETWEEN takes the smaller bound first");
    }
    return make(sql::Junction{Truth::kFalse,
                              {compare(subject, kAtLeast, low), compare(subject, kAtMost, high)}});
  }

  NodePtr in(const Term& subject) {
    expect("(");
    const Type type = token_.kind == Token::Kind::kString ? Type::kString : Type::kNumber;
    sql::In list;
    do {
      const Term item = value();
      if (const auto* text = item.node->as<sql::String>()) {
        list.strings.push_back(text->value);
      } else if (const auto* number = item.node->as<Decimal>()) {
        list.numbers.push_back(*number);
      } else {
        throw SyntaxError(item.offset, "IN takes a list of strings or a list of numbers");
      }
      require(type, item);
    } while (accept(","));
    expect(")");
    list.subject = require(type, subject);
    std::ranges::sort(list.strings);
    std::ranges::sort(list.numbers);
    return make(std::move(list));
  }

  NodePtr like(const Term& subject) {
    const std::size_t patternOffset = token_.offset;
    const std::string text = string();
    std::string escape;
    if (accept("ESCAPE")) {
      const std::size_t offset = token_.offset;
      escape = string();
      if (countCharacters(escape) != 1) throw SyntaxError(offset, "ESCAPE takes one character");
    }
    Result<LikePattern> pattern = LikePattern::compile(text, escape);
    if (!pattern) throw SyntaxError(patternOffset, pattern.error().message());
    return make(sql::Like{require(Type::kString, subject), std::move(*pattern)});
  }

  Term value() {
    Term term = token_.is("+") || token_.is("-") ? signedValue() : primary();
    if (token_.is("+") || token_.is("-")) {
      throw SyntaxError(token_.offset, fmt::format("unexpected {}: there is no arithmetic, and a "
                                                   "name that has this sign takes double quotes",
                                                   wire::quoted(token_.text)));
    }
    return term;
  }

  Term signedValue() {
    const std::size_t offset = token_.offset;
    const bool negate = take().is("-");
    if (token_.kind == Token::Kind::kNumber) return {number(negate), Type::kNumber, offset};
    const NodePtr operand = require(Type::kNumber, primary());
    return {make(sql::Signed{operand, negate}), Type::kNumber, offset};
  }

  Term primary() {
    const std::size_t offset = token_.offset;
    if (token_.is("(")) {
      Term inner = nested(&Parser::disjunction);
      expect(")");
      inner.quotedName = false;
      return inner;
    }
    if (token_.kind == Token::Kind::kString) {
      return {make(sql::String{string()}), Type::kString, offset};
    }
    if (token_.kind == Token::Kind::kNumber) return {number(false), Type::kNumber, offset};
    if (accept("TRUE")) return {make(Truth::kTrue), Type::kBoolean, offset};
    if (accept("FALSE")) return {make(Truth::kFalse), Type::kBoolean, offset};
    if (accept("NULL")) return {make(Truth::kUnknown), Type::kNull, offset};
    const bool quotedName = token_.kind == Token::Kind::kQuotedName;
    return {property(), Type::kProperty, offset, quotedName};
  }

  NodePtr property() {
    const bool quoted = token_.kind == Token::Kind::kQuotedName;
    if ((token_.kind != Token::Kind::kWord && !quoted) ||
        std::ranges::any_of(kReserved, [&](auto keyword) { return token_.is(keyword); })) {
      fail("a property or a value");
    }
    const Token written = take();
    if (token_.is("(")) throw SyntaxError(written.offset, "there are no functions");
    std::string name = quoted ? written.unquoted() : std::string(written.text);
    if (name.empty()) throw SyntaxError(written.offset, "the quoted name is empty");
    auto source = sql::Property::Source::kUser;
    if (name == "TAGS") source = sql::Property::Source::kTag;
    if (name == "KEYS") source = sql::Property::Source::kKeys;
    return make(sql::Property{source, std::move(name)});
  }

  std::string string() {
    if (token_.kind != Token::Kind::kString) fail("a string in single quotes");
    return take().unquoted();
  }

  NodePtr number(bool negate) {
    std::string_view text = token_.text;
    if (text.ends_with('L') || text.ends_with('l')) text.remove_suffix(1);
    if (text.find_first_of(".eE") == std::string_view::npos) {
      const std::uint64_t largest = std::uint64_t{INT64_MAX} + (negate ? 1 : 0);
      std::uint64_t magnitude = 0;
      if (std::from_chars(text.data(), text.data() + text.size(), magnitude).ec != std::errc() ||
          magnitude > largest) {
        throw SyntaxError(token_.offset, "the whole number does not fit in 64 bits");
      }
    }
    const std::optional<Decimal> decimal = Decimal::parse(text);
    if (!decimal) throw SyntaxError(token_.offset, "the exponent does not fit in 32 bits");
    take();
    return make(negate ? -*decimal : *decimal);
  }

  SqlLexer lexer_;
  Token token_;
  int depth_ = 0;
};

}  // namespace

Result<NodePtr> parseSql(std::string_view source) {
  try {
    return Parser(source).expression();
  } catch (const SyntaxError& error) {
    return Error(
        ErrorCode::kInvalidFilter,
        fmt::format("the SQL filter {} is invalid at position {}: {}", wire::quoted(source),
                    countCharacters(source.substr(0, error.offset())) + 1, error.what()));
  }
}

}  // namespace gantry::filter
