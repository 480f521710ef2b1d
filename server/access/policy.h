#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "gantry/result.h"
#include "server/model/quota.h"
#include "server/net/address_list.h"

namespace gantry::access {

/// A set of rights.
enum class Permission : std::uint8_t { kDeny = 0, kPub = 1, kSub = 2, kPubSub = 3 };

struct Account {
  using Permissions = std::map<std::string, Permission, std::less<>>;

  std::string accessKey;
  std::string secretKey;
  net::AddressList whiteAddresses;  ///< From these, the access key alone allows everything.
  bool admin = false;
  Permission defaultTopicPermission = Permission::kDeny;
  Permission defaultGroupPermission = Permission::kDeny;
  Permissions topics;
  Permissions groups;
  Quota quota;
};

/// The parsed contents of a plain_acl.yml.
struct Policy {
  static constexpr std::size_t kMaxFileBytes = 4 << 20;

  /// An error begins with `file` and the line. No error or warning shows a secret key.
  static Result<Policy> parse(std::string_view file, std::string_view text);

  net::AddressList whiteAddresses;  ///< From these, everything is allowed without credentials.
  std::map<std::string, Account, std::less<>> accounts;  ///< By access key.
  std::string firstAdmin;                                ///< Its access key, or empty.
  /// For the log, each with its file and line: such as every list that bypasses credentials.
  std::vector<std::string> warnings;
};

}  // namespace gantry::access
