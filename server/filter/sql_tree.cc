#include "server/filter/sql_tree.h"

namespace gantry::filter::sql {
namespace {

/// What a node's form owns outside the node.
struct OwnedBytes {
  std::size_t operator()(const Property& property) const { return property.name.size(); }
  std::size_t operator()(const String& literal) const { return literal.value.size(); }
  std::size_t operator()(const Decimal& /*literal*/) const { return 0; }
  std::size_t operator()(Truth /*literal*/) const { return 0; }
  std::size_t operator()(const Signed& sign) const { return bytesOf(*sign.operand); }
  std::size_t operator()(const Not& negation) const { return bytesOf(*negation.condition); }
  std::size_t operator()(const IsNull& check) const { return bytesOf(*check.subject); }
  std::size_t operator()(const Junction& junction) const {
    std::size_t bytes = junction.conditions.capacity() * sizeof(NodePtr);
    for (const NodePtr& condition : junction.conditions) bytes += bytesOf(*condition);
    return bytes;
  }
  std::size_t operator()(const Comparison& comparison) const {
    return bytesOf(*comparison.left) + bytesOf(*comparison.right);
  }
  std::size_t operator()(const In& in) const {
    std::size_t bytes =
        in.strings.capacity() * sizeof(std::string) + in.numbers.capacity() * sizeof(Decimal);
    for (const std::string& text : in.strings) bytes += text.size();
    return bytes + bytesOf(*in.subject);
  }
  std::size_t operator()(const Like& like) const {
    return like.pattern.bytes() + bytesOf(*like.subject);
  }
  std::size_t operator()(const Search& search) const {
    return search.part.size() + bytesOf(*search.subject);
  }
};

}  // namespace

std::size_t bytesOf(const Node& node) {
  constexpr std::size_t kAllocationBytes = 32;
  return sizeof(Node) + kAllocationBytes + std::visit(OwnedBytes(), node.form);
}

}  // namespace gantry::filter::sql
