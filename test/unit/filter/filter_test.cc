#include "server/filter/filter.h"

#include <gmock/gmock.h>

#include <array>
#include <functional>
#include <random>

#include "server/filter/decimal.h"
#include "server/filter/like_pattern.h"

namespace gantry::filter {
namespace {

using ::testing::HasSubstr;
using Properties = std::vector<wire::PropertyView>;

Result<std::shared_ptr<const Filter>> byTags(const std::string& expression) {
  v1::Filter source;
  source.set_tags(expression);
  return Filter::compile(source);
}

Result<std::shared_ptr<const Filter>> bySql(const std::string& expression) {
  v1::Filter source;
  source.set_sql(expression);
  return Filter::compile(source);
}

bool tagMatches(const std::string& expression, std::string_view tag) {
  const auto filter = *byTags(expression);
  const bool matches = filter->matches({.tag = tag});
  EXPECT_EQ(filter->mayMatch(hashTag(tag)), matches) << expression << " on " << tag;
  return matches;
}

/// "TRUE", "FALSE", "NULL" or the error. Only TRUE delivers, so negation tells the others apart.
std::string evaluate(const std::string& expression, const wire::MessageView& message) {
  const auto filter = bySql(expression);
  if (!filter) return filter.error().message();
  if ((*filter)->matches(message)) return "TRUE";
  return (*bySql("NOT (" + expression + ")"))->matches(message) ? "FALSE" : "NULL";
}

struct Case {
  std::string expression;
  Properties properties;
  std::string expected;
};

void expectAll(const std::vector<Case>& cases) {
  for (const auto& [expression, properties, expected] : cases) {
    wire::MessageView message;
    message.properties.assign(properties.begin(), properties.end());
    EXPECT_EQ(evaluate(expression, message), expected)
        << expression << " on " << (properties.empty() ? "nothing" : properties[0].value);
  }
}

std::string repeat(const std::string& text, int count) {
  std::string repeated;
  while (count-- > 0) repeated += text;
  return repeated;
}

/// Each test of `p` is so much work that the evaluation pauses after it.
TEST(SqlFilterTest, AnEvaluationThatPausesComesToTheSameResult) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a failure must repeat.
  std::mt19937 random(1);
  const std::function<std::string(int)> condition = [&](int depth) -> std::string {
    constexpr std::array kLeaves{"p LIKE '%a%'", "p LIKE '%b%'", "absent LIKE '%a%'"};
    if (depth == 0) return kLeaves[random() % kLeaves.size()];
    const std::string first = "(" + condition(depth - 1) + ")";
    const std::string second = "(" + condition(depth - 1) + ")";
    switch (random() % 5) {
      case 0: return first + " AND " + second + " AND " + condition(0);
      case 1: return first + " OR " + second + " OR " + condition(0);
      case 2: return first + " = " + second;
      case 3: return "NOT (" + first + " OR " + second + ")";
      default: return first + " IS NULL OR " + second;
    }
  };
  const std::string longValue(16'000, 'a');
  const wire::MessageView brief{.properties = {{"p", "a"}}};
  const wire::MessageView lengthy{.properties = {{"p", longValue}}};
  int pauses = 0;
  for (int round = 0; round < 300; ++round) {
    const std::string expression = condition(4);
    const auto filter = bySql(expression);
    ASSERT_TRUE(filter) << filter.error().message();
    EXPECT_EQ(evaluate(expression, lengthy), evaluate(expression, brief)) << expression;
    Bookmark bookmark;
    for (std::size_t effort = 0; !(*filter)->advance(lengthy, bookmark, effort); effort = 0) {
      EXPECT_LT(effort, 200'000U);
      ++pauses;
    }
    EXPECT_TRUE(bookmark.frames.empty());
  }
  EXPECT_GT(pauses, 300);
}

TEST(TagFilterTest, AStarOrNothingTakesAll) {
  for (const auto& filter : {*byTags("*"), *byTags(""), *Filter::compile(v1::Filter())}) {
    EXPECT_TRUE(filter->takesAll());
    EXPECT_TRUE(filter->mayMatch(hashTag("any")));
    EXPECT_TRUE(filter->matches({}));
  }
  EXPECT_FALSE((*byTags("paid"))->takesAll());
}

TEST(TagFilterTest, TagsMatchExactly) {
  EXPECT_TRUE(tagMatches(" sent||paid || two words ", "paid"));
  EXPECT_TRUE(tagMatches(" sent||paid || two words ", "two words"));
  EXPECT_TRUE(tagMatches("sent ||", "sent"));
  EXPECT_FALSE(tagMatches("sent ||", ""));
  EXPECT_FALSE(tagMatches("paid || sent", "Sent"));
  EXPECT_FALSE(tagMatches("pa*", "pack"));
  EXPECT_FALSE(tagMatches("paid || *", "pack"));
  EXPECT_FALSE(tagMatches("paid|sent", "paid"));
}

TEST(TagFilterTest, AListWithoutATagIsRefused) {
  for (const char* expression : {"||", " || ", " "}) {
    EXPECT_EQ(byTags(expression).error().code(), ErrorCode::kInvalidFilter);
  }
}

TEST(SqlFilterTest, NumbersCompareExactly) {
  expectAll({
      {"qty = 7", {{"qty", "007"}}, "TRUE"},
      {"qty = 7", {{"qty", "+7"}}, "TRUE"},
      {"qty = 7", {{"qty", " 7.0 "}}, "TRUE"},
      {"qty = 007 AND qty = 7L AND qty = 7. AND qty = .7e1 AND qty = 70E-1",
       {{"qty", "7"}},
       "TRUE"},
      {"qty = '7'", {{"qty", "007"}}, "FALSE"},
      {"qty > 5", {{"qty", "5.5"}}, "TRUE"},
      {"qty > 5", {{"qty", "3000000000"}}, "TRUE"},
      {"qty > 0.0", {{"qty", "1e-400"}}, "TRUE"},
      {"qty = 0", {{"qty", "-0.0"}}, "TRUE"},
      {"5 < qty AND qty > -3 AND -qty < 0 AND +qty = 9", {{"qty", "9"}}, "TRUE"},
      {"id = 9007199254740993", {{"id", "9007199254740992"}}, "FALSE"},
      {"id > 9007199254740992.0", {{"id", "9007199254740993"}}, "TRUE"},
      {"id > 9223372036854775807", {{"id", "9223372036854775808"}}, "TRUE"},
      {"id = -9223372036854775808", {{"id", "-9223372036854775808"}}, "TRUE"},
      {"price <= 0.3", {{"price", "0.30000000000000000001"}}, "FALSE"},
      {"lo < hi", {{"lo", "9"}, {"hi", "10"}}, "TRUE"},
      {"lo = hi", {{"lo", "1"}, {"hi", "1.0"}}, "FALSE"},
      {"+lo = hi", {{"lo", "1"}, {"hi", "1.0"}}, "TRUE"},
      {"qty BETWEEN 1 AND 7 AND qty BETWEEN 7 AND 9", {{"qty", "7"}}, "TRUE"},
      {"qty NOT BETWEEN 1 AND 7", {{"qty", "8"}}, "TRUE"},
      {"5 BETWEEN lo AND hi", {{"lo", "6"}}, "FALSE"},
      {"qty IN (9, -1, 2.5)", {{"qty", "2.50"}}, "TRUE"},
      {"qty NOT IN (1, 2)", {{"qty", "3"}}, "TRUE"},
  });
}

TEST(SqlFilterTest, WhatIsNotANumberMakesOnlyItsComparisonNull) {
  for (const char* text : {"many", "", " ", "1,5", "0x10", "NaN", "inf", "1e", ".", "--1", "1 2"}) {
    expectAll({
        {"qty > 5", {{"qty", text}}, "NULL"},
        {"qty IN (1)", {{"qty", text}}, "NULL"},
        {"+qty IS NULL AND qty IS NOT NULL", {{"qty", text}}, "TRUE"},
        {"qty > 5 OR zone = 'eu'", {{"qty", text}, {"zone", "eu"}}, "TRUE"},
    });
  }
}

TEST(SqlFilterTest, AnAbsentPropertyIsNull) {
  for (const char* expression :
       {"zone = 'eu'", "'eu' = zone", "zone <> 'eu'", "'eu' != zone", "lo = hi", "zone IN ('eu')",
        "zone NOT IN ('eu')", "qty NOT BETWEEN 1 AND 7", "zone LIKE '%'", "zone NOT LIKE 'e'",
        "vip", "vip = FALSE", "NULL"}) {
    expectAll({{expression, {}, "NULL"}});
  }
  expectAll({
      {"zone IS NULL", {}, "TRUE"},
      {"zone IS NULL", {{"zone", ""}}, "FALSE"},
      {"zone IS NULL", {{"Zone", "eu"}}, "TRUE"},
      {"(qty > 1) IS NULL", {}, "TRUE"},
      {"zone = 'eu' OR qty = 7", {{"qty", "7"}}, "TRUE"},
      {"zone = 'eu' OR qty = 7", {{"qty", "8"}}, "NULL"},
      {"zone = 'eu' AND qty = 7", {{"qty", "7"}}, "NULL"},
      {"zone = 'eu' AND qty = 7", {{"qty", "8"}}, "FALSE"},
  });
}

TEST(SqlFilterTest, OperatorsBindAsInStandardSql) {
  expectAll({
      {"a = 1 OR b = 1 AND c = 1", {{"a", "1"}, {"b", "0"}, {"c", "0"}}, "TRUE"},
      {"(a = 1 or b = 1) and c = 1", {{"a", "1"}, {"b", "0"}, {"c", "0"}}, "FALSE"},
      {"NOT zone = 'eu'", {{"zone", "us"}}, "TRUE"},
      {"NOT qty > 5 AND qty = 9", {{"qty", "1"}}, "FALSE"},
      {"NOT NOT 1 = 1 /* always */\n", {}, "TRUE"},
      {"like LIKE 'x' AND $a_1 = 1", {{"like", "x"}, {"$a_1", "1"}}, "TRUE"},
  });
}

TEST(SqlFilterTest, StringsAndBooleans) {
  expectAll({
      {"zone = 'eu'", {{"zone", "EU"}}, "FALSE"},
      {"who = 'o''neil' AND who <> '' AND who != ''''", {{"who", "o'neil"}}, "TRUE"},
      {"zone IN ('us', 'cn', 'eu')", {{"zone", "eu"}}, "TRUE"},
      {"vip = TRUE AND true = vip AND vip", {{"vip", "TrUe"}}, "TRUE"},
      {"vip = FALSE AND NOT vip", {{"vip", "1"}}, "TRUE"},
      {"sku CONTAINS 'b-' AND sku STARTSWITH 'ab' AND sku ENDSWITH '9'", {{"sku", "ab-9"}}, "TRUE"},
      {"sku STARTSWITH 'b' OR sku ENDSWITH 'b' OR sku NOT CONTAINS 'b'",
       {{"sku", "ab-9"}},
       "FALSE"},
      {"sku CONTAINS 'x' OR sku NOT CONTAINS 'x'", {}, "FALSE"},
      {"sku CONTAINS '' OR sku NOT STARTSWITH ''", {{"sku", "ab"}}, "FALSE"},
      {"city LIKE '_海'", {{"city", "上海"}}, "TRUE"},
      {"off LIKE '%0!%!_!!' ESCAPE '!'", {{"off", "50%_!"}}, "TRUE"},
      {"off LIKE '50!%' ESCAPE '!'", {{"off", "500"}}, "FALSE"},
      {R"(path LIKE 'a\%')", {{"path", R"(a\b)"}}, "TRUE"},
  });
}

TEST(SqlFilterTest, TheTagAndTheKeysAreVisible) {
  EXPECT_EQ(evaluate("TAGS IS NULL AND KEYS IS NULL", {}), "TRUE");
  EXPECT_EQ(evaluate("TAGS = 'paid' AND KEYS = 'k1'", {.tag = "paid", .keys = {"k1"}}), "TRUE");
  EXPECT_EQ(evaluate("KEYS = 'k1 k2' AND KEYS CONTAINS 'k2'", {.keys = {"k1", "k2"}}), "TRUE");
  const std::string key(wire::kMaxPropertyBytes / wire::kMaxKeys, 'k');
  wire::MessageView fullest;
  fullest.keys.assign(wire::kMaxKeys, key);
  EXPECT_EQ(evaluate("KEYS ENDSWITH ' " + key + "'", fullest), "TRUE");
}

TEST(SqlFilterTest, AnErrorGivesItsPositionAndCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "1: expected a property or a value, but found the end"},
      {"7", "1: expected a condition, but found a number"},
      {"a = 1 AND 'x'", "11: expected a condition, but found a string"},
      {"qty =", "6: expected a property or a value"},
      {"qty = 7 AND OR", "13: expected a property or a value, but found \"OR\""},
      {"qty = 7 junk", "9: expected AND, OR or the end, but found \"junk\""},
      {"qty = 7)", "8: expected AND, OR or the end"},
      {"(qty = 7", "9: expected ), but found the end"},
      {"a = '上海' b", "10: expected AND"},
      {"zone = 'eu", "8: the string is not closed"},
      {"zone = 'eu''", "8: the string is not closed"},
      {"a = 1 /* b", "7: the comment is not closed"},
      {"zone == 'eu'", "6: unexpected \"==\": write ="},
      {"zone = \"eu\"", "8: strings take single quotes"},
      {R"("x-env" = prod)", "1: strings take single quotes"},
      {R"(qty > "5")", "7: strings take single quotes"},
      {R"(zone LIKE "e%")", "11: expected a string in single quotes"},
      {R"(zone IN ("eu"))", "10: IN takes a list"},
      {R"("x-env = 'a')", "1: the quoted name is not closed"},
      {R"("" = 'a')", "1: the quoted name is empty"},
      {"x-env = 'a'",
       "2: unexpected \"-\": there is no arithmetic, and a name that has this sign takes double "
       "quotes"},
      {"a = 1 && b = 1", "7: unexpected \"&&\": write AND"},
      {"a.b = 'x'", "2: unexpected \".\""},
      {"qty = 7;", "8: unexpected \";\""},
      {"qty + 1 > 5", "5: unexpected \"+\": there is no arithmetic"},
      {"upper(a) = 'A'", "1: there are no functions"},
      {"qty = 0x10", "7: \"0x10\" is not a decimal number"},
      {"qty > 9223372036854775808", "7: the whole number does not fit in 64 bits"},
      {"qty > 1e9999999999", "7: the exponent does not fit"},
      {"zone > 'a'", "8: expected a number, but found a string"},
      {"vip > TRUE", "7: expected a number, but found a condition"},
      {"'1' = 1", "7: expected a string, but found a number"},
      {"zone = NULL", "8: nothing compares with NULL"},
      {"zone IS 'eu'", "9: expected NULL"},
      {"zone NOT = 'eu'", "10: expected BETWEEN, IN, LIKE"},
      {"zone IN ()", "10: expected a property or a value"},
      {"zone IN ('a', 1)", "15: expected a string, but found a number"},
      {"zone IN (other)", "10: IN takes a list"},
      {"qty BETWEEN 7 AND 1", "13: BETWEEN takes the smaller bound first"},
      {"qty BETWEEN 'a' AND 'c'", "13: expected a number"},
      {"1 LIKE '1'", "1: expected a string"},
      {"a LIKE 'x!' ESCAPE '!'", "8: in a pattern, the escape character must be followed"},
      {"a LIKE 'x' ESCAPE '!!'", "19: ESCAPE takes one character"},
  };
  for (const auto& [expression, expected] : cases) {
    EXPECT_THAT(evaluate(expression, {}), HasSubstr("at position " + expected));
  }
}

TEST(SqlFilterTest, DoubleQuotesNameAnyProperty) {
  expectAll({
      {R"("x-env" = 'prod')", {{"x-env", "prod"}}, "TRUE"},
      {R"("x-env" = 'prod')", {{"X-ENV", "prod"}}, "NULL"},
      {R"(5 < "order.total" AND "地区" IN ('eu'))", {{"order.total", "7"}, {"地区", "eu"}}, "TRUE"},
      {R"("and" IS NOT NULL AND NOT "true")", {{"and", ""}, {"true", "false"}}, "TRUE"},
      {R"("a ""b"" it's" = '"')", {{R"(a "b" it's)", "\""}}, "TRUE"},
      {R"x(("x-a") = ("x-b") AND c = ("x-a"))x", {{"x-a", "1"}, {"x-b", "1"}, {"c", "1"}}, "TRUE"},
  });
  EXPECT_EQ(evaluate(R"("TAGS" = 'paid')", {.tag = "paid"}), "TRUE");
}

TEST(SqlFilterTest, LengthAndNestingEndAtTheirLimits) {
  EXPECT_EQ(evaluate(repeat("(", 64) + "TRUE" + repeat(")", 64), {}), "TRUE");
  EXPECT_THAT(evaluate(repeat("(", 16000), {}), HasSubstr("position 65: parentheses and NOT nest"));
  EXPECT_THAT(evaluate(repeat("NOT ", 4000) + "a", {}), HasSubstr("limit of 64"));
  EXPECT_EQ(evaluate(repeat("a=1 OR ", 2340) + "TRUE", {}), "TRUE");
  EXPECT_THAT(evaluate(repeat("a=1 OR ", 2340) + " TRUE", {}), HasSubstr("limit is 16384"));
  EXPECT_THAT(byTags(repeat("a", 16385)).error().message(), HasSubstr("limit is 16384"));
  const std::string text = repeat("a", 300);
  expectAll({{"a LIKE '%" + repeat("_", 256) + "%'", {{"a", text}}, "TRUE"}});
  EXPECT_THAT(evaluate("a LIKE '%" + repeat("_", 257) + "%'", {}), HasSubstr("limit is 256"));
}

TEST(SqlFilterTest, AnyTokensEitherCompileAndRunOrAreRefusedWithAPosition) {
  const std::vector<std::string> values = {"a",       "b",      "KEYS",  "1",    "-2.5",
                                           "-a",      "'1'",    "TRUE",  "NULL", "(a)",
                                           "(a = 1)", "(1, 2)", "('x')", "-(1)", "NOT a"};
  const std::vector<std::string> operators = {
      "=",  "<>",   "<",        "AND",           "OR",       "IS", "IS NOT",
      "IN", "LIKE", "NOT LIKE", "BETWEEN 0 AND", "CONTAINS", ")"};
  const wire::MessageView message{.keys = {"1", "2"}, .properties = {{"a", "1"}}};
  int compiled = 0;
  for (const std::string& left : values) {
    for (const std::string& operation : operators) {
      for (const std::string& right : values) {
        const std::string result = evaluate(
            std::string(left).append(" ").append(operation).append(" ").append(right), message);
        const bool ran = result == "TRUE" || result == "FALSE" || result == "NULL";
        compiled += ran ? 1 : 0;
        ASSERT_TRUE(ran || result.find("at position") != std::string::npos) << result;
      }
    }
  }
  EXPECT_GT(compiled, 400);
}

TEST(DecimalTest, OrdersAsTheIntegersDoHoweverItIsSpelled) {
  for (unsigned seed = 0; seed < 5000; ++seed) {
    std::mt19937 random(seed);
    const auto spell = [&](int value) {
      std::string digits = "000" + std::to_string(std::abs(value)) + "00";
      const std::size_t shift = random() % 6;
      digits.insert(digits.size() - shift, ".");
      return (value < 0 ? "-" : "") + digits + "e" + std::to_string(static_cast<int>(shift) - 2);
    };
    const int left = static_cast<int>(random() % 241) - 120;
    const int right = seed % 4 == 0 ? left : static_cast<int>(random() % 241) - 120;
    const std::string leftText = spell(left);
    const std::string rightText = spell(right);
    ASSERT_TRUE(Decimal::parse(leftText) && Decimal::parse(rightText));
    ASSERT_TRUE((Decimal::parse(leftText) <=> Decimal::parse(rightText)) == (left <=> right))
        << leftText << " and " << rightText;
  }
}

/// LIKE by its definition, on one byte a character.
bool likeByDefinition(std::string_view pattern, std::string_view text) {
  if (pattern.empty()) return text.empty();
  if (pattern[0] == '%') {
    return likeByDefinition(pattern.substr(1), text) ||
           (!text.empty() && likeByDefinition(pattern, text.substr(1)));
  }
  return !text.empty() && (pattern[0] == '_' || pattern[0] == text[0]) &&
         likeByDefinition(pattern.substr(1), text.substr(1));
}

TEST(LikePatternTest, AgreesWithTheDefinition) {
  const auto widen = [](const std::string& narrow) {
    std::string wide;
    for (const char letter : narrow) wide += letter == 'b' ? "海" : std::string(1, letter);
    return wide;
  };
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    const auto draw = [&](std::string_view alphabet) {
      std::string drawn(random() % 9, ' ');
      for (char& letter : drawn) letter = alphabet[random() % alphabet.size()];
      return drawn;
    };
    for (int round = 0; round < 1000; ++round) {
      const std::string pattern = draw("ab_%%");
      const std::string text = draw("ab");
      ASSERT_EQ(LikePattern::compile(widen(pattern), "")->matches(widen(text)),
                likeByDefinition(pattern, text))
          << text << " LIKE " << pattern;
    }
  }
}

// A matcher that backtracks would not finish these.
TEST(LikePatternTest, ManyWildcardsOverALongTextFinish) {
  const std::string text(16000, 'a');
  for (const char* piece : {"%a", "%a_", "%_"}) {
    EXPECT_FALSE(LikePattern::compile(repeat(piece, 4000) + "%b%", "")->matches(text));
    EXPECT_TRUE(LikePattern::compile(repeat(piece, 4000) + "%b%", "")->matches(text + "b"));
  }
}

}  // namespace
}  // namespace gantry::filter
