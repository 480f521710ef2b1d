#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "server/filter/bookmark.h"
#include "server/filter/decimal.h"
#include "server/filter/like_pattern.h"

/// A parsed SQL92 expression. The parser has checked the types, and has written the forms that
/// are missing here (BETWEEN, NOT IN, IS NOT NULL and so on) in terms of the others.
namespace gantry::filter::sql {

struct Node;
/// Shared, because BETWEEN reads its subject twice.
using NodePtr = std::shared_ptr<const Node>;

// Values. A Decimal is one too, and points into the expression's text.

struct Property {
  enum class Source { kUser, kTag, kKeys };
  Source source;
  std::string name;
};
struct String {
  std::string value;
};
/// A value read as a number, under a unary `+` or `-`.
struct Signed {
  NodePtr operand;
  bool negate;
};

// Conditions. A Truth is one too.

struct Not {
  NodePtr condition;
};
struct Junction {
  /// The value that settles it: kFalse for AND, kTrue for OR.
  Truth decisive;
  std::vector<NodePtr> conditions;
};
struct Comparison {
  enum class As { kText, kNumber, kBoolean };
  /// The orders of `left` and `right` that make it true.
  struct Accepts {
    bool less;
    bool equal;
    bool greater;
  };
  As as;
  Accepts accepts;
  NodePtr left;
  NodePtr right;
};
struct IsNull {
  NodePtr subject;
};
/// Both lists are sorted, and one is empty.
struct In {
  NodePtr subject;
  std::vector<std::string> strings;
  std::vector<Decimal> numbers;
};
struct Like {
  NodePtr subject;
  LikePattern pattern;
};
/// CONTAINS, STARTSWITH or ENDSWITH. As in RocketMQ, these and their NOT forms are all false for
/// an absent subject or an empty part.
struct Search {
  enum class Where { kAnywhere, kStart, kEnd };
  NodePtr subject;
  Where where;
  std::string part;
  bool negate;
};

struct Node {
  std::variant<Property, String, Decimal, Signed, Truth, Not, Junction, Comparison, IsNull, In,
               Like, Search>
      form;

  template <typename Form>
  [[nodiscard]] const Form* as() const {
    return std::get_if<Form>(&form);
  }
};

/// About how much memory the node takes, with all below it.
std::size_t bytesOf(const Node& node);

}  // namespace gantry::filter::sql
