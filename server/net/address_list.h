#pragma once

#include <absl/numeric/int128.h>

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gantry/result.h"

namespace gantry::net {

/// Patterns of IP addresses.
class AddressList {
 public:
  /// Adds patterns that commas separate: an address, `*` for all, a network such as `10.0.0.0/8`, a
  /// last part such as `{3,9}`, or a part that is `*` or a range such as `10-40`. A blank adds
  /// nothing. An error does not repeat the text.
  Status add(std::string_view patterns);

  /// `address` is numeric, without port or brackets. An IPv4 address mapped into IPv6 counts as
  /// IPv4.
  [[nodiscard]] bool contains(std::string_view address) const;
  [[nodiscard]] bool empty() const { return ranges_.empty(); }
  /// What the patterns come to, as in "10.0.0.0 to 10.0.255.255". They can cover more than they
  /// seem to: as in RocketMQ, the parts after a star or a range are not checked.
  [[nodiscard]] std::vector<std::string> describe() const;

 private:
  /// Whether it is IPv6, and its bits. Those of IPv4 are mapped into IPv6.
  using Address = std::pair<bool, absl::uint128>;

  Status addPattern(std::string_view pattern);
  Status addSet(std::string_view head, std::string_view members);
  Status addNetwork(std::string_view base, std::string_view length);
  Status addWildcard(std::string_view pattern);
  void addRange(absl::uint128 from, absl::uint128 to);

  std::map<Address, Address> ranges_;  ///< From first to last. None overlap.
};

}  // namespace gantry::net
