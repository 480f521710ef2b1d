#include "server/access/policy.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <set>
#include <span>

#include "server/access/yaml_tree.h"
#include "server/text/spelling.h"
#include "wire/proof.h"
#include "wire/rules.h"

// A typo can move a secret into any key or value, so errors quote no text that is not understood.
namespace gantry::access {
namespace {

using Text = std::string_view;

/// mqadmin keeps a `dataVersion` in the files that it writes.
constexpr std::array<Text, 3> kFileKeys = {"accounts", "globalWhiteRemoteAddresses", "dataVersion"};
constexpr std::array<Text, 10> kAccountKeys = {
    "accessKey",         "secretKey",        "whiteRemoteAddress", "admin",
    "defaultTopicPerm",  "defaultGroupPerm", "topicPerms",         "groupPerms",
    "messagesPerSecond", "bytesPerSecond"};

constexpr std::size_t kShortestKey = 7;
constexpr std::uint64_t kLargestRate = 1'000'000'000'000;

template <typename... Values>
[[noreturn]] void fail(const YamlNode& node, fmt::format_string<Values...> cause,
                       Values&&... values) {
  throw LineError(node.line, fmt::format(cause, std::forward<Values>(values)...));
}

/// The entries of a map that have one of the given keys. An entry without a value counts as absent.
class Fields {
 public:
  Fields(const YamlNode& map, Text subject, std::span<const Text> keys) {
    if (map.kind != YamlNode::kMap) {
      fail(map, "{} must consist of lines such as `{}: ...`, with an ASCII colon and a space",
           subject, keys.front());
    }
    for (std::size_t at = 0; at < map.children.size(); at += 2) {
      const YamlNode& key = *map.children[at];
      if (std::ranges::count(keys, key.text) == 0) continue;
      if (!values_.emplace(key.text, map.children[at + 1].get()).second) {
        fail(key, "{} has {} twice{}", subject, key.text,
             key.text == "accessKey" ? ". Begin each account with a dash" : "");
      }
    }
  }

  [[nodiscard]] const YamlNode* find(Text key) const {
    const auto found = values_.find(key);
    return found == values_.end() || found->second->kind == YamlNode::kNull ? nullptr
                                                                            : found->second;
  }

  [[nodiscard]] const YamlNode* text(Text key) const {
    const YamlNode* const node = find(key);
    if (node != nullptr && node->kind != YamlNode::kText) {
      fail(*node, "{} must be one value. If it begins with a bracket, put it in quotes", key);
    }
    return node;
  }

  [[nodiscard]] std::span<const std::shared_ptr<const YamlNode>> list(Text key) const {
    const YamlNode* const node = find(key);
    if (node == nullptr) return {};
    if (node->kind != YamlNode::kList) {
      fail(*node, "{} must be a list. Begin each item with a dash and a space", key);
    }
    return node->children;
  }

 private:
  std::map<Text, const YamlNode*> values_;
};

/// Finds all of a file's unknown keys in one pass. A key that may be a typo of a known key, or a
/// piece of a secret, is an error. Any other is ignored, as RocketMQ ignores it.
class UnknownKeys {
 public:
  UnknownKeys(Text file, const YamlNode& root) : file_(file) {
    if (root.kind != YamlNode::kMap) return;
    inspect(root, "the file", kFileKeys, kAccountKeys);
    for (std::size_t at = 0; at < root.children.size(); at += 2) {
      if (root.children[at]->text != "accounts") continue;
      for (const auto& account : root.children[at + 1]->children) {
        if (account->kind == YamlNode::kMap)
          inspect(*account, "an account", kAccountKeys, kFileKeys);
      }
    }
  }

  [[nodiscard]] std::vector<std::string> warnings() const {
    if (ignored_.empty()) return {};
    return {fmt::format("{}:{}: these keys are unknown, and are ignored: {}", file_, firstLine_,
                        joinFindings(ignored_, ", "))};
  }

  /// An error names the ignored keys too.
  [[nodiscard]] Status verdict() const {
    if (faults_.empty()) return {};
    std::string text = joinFindings(faults_, "; ");
    for (const std::string& warning : warnings()) text += "; " + warning;
    return Error(ErrorCode::kInvalidArgument, text);
  }

 private:
  static bool isWord(Text text) {
    return !text.empty() && std::ranges::all_of(text, [](char letter) {
      return absl::ascii_isalpha(letter) || letter == '_' || letter == '-';
    }) && absl::ascii_isalpha(text.front());
  }

  /// `foreign` are the keys of the other level: an account's for the file, and the reverse.
  void inspect(const YamlNode& map, Text subject, std::span<const Text> keys,
               std::span<const Text> foreign) {
    constexpr std::size_t kMaxFindings = 1000;
    for (std::size_t at = 0; at < map.children.size(); at += 2) {
      const YamlNode& key = *map.children[at];
      if (std::ranges::count(keys, key.text) > 0) continue;
      if (faults_.size() + ignored_.size() == kMaxFindings) {
        fail(key, "over {} keys are unknown. Is this a plain_acl.yml?", kMaxFindings);
      }
      const Spelling nearest = nearestName(key.text, keys);
      const auto fault = [&](Text remedy) {
        faults_.push_back(
            fmt::format("{}:{}: {} has no such key. {}", file_, key.line, subject, remedy));
      };
      if (nearest.close) {
        fault(fmt::format("Did you mean {}?", nearest.name));
      } else if (!isWord(key.text) || map.children[at + 1]->kind == YamlNode::kNull ||
                 nearestName(key.text, foreign).close) {
        fault(
            fmt::format("Check the indentation, and that an ASCII colon and a space follow the "
                        "key. The keys are {}",
                        fmt::join(keys, ", ")));
      } else if (named_.insert(key.text).second) {
        firstLine_ = std::min(firstLine_, key.line);
        ignored_.push_back(fmt::format("{} (line {})", wire::quoted(key.text), key.line));
      }
    }
  }

  Text file_;
  std::vector<std::string> faults_;
  std::vector<std::string> ignored_;  ///< Each name once, with its first place.
  std::set<Text> named_;
  int firstLine_ = INT_MAX;  ///< Of the ignored keys.
};

Permission parsePermission(const YamlNode& node, Text key, const std::string& written) {
  const std::string text = absl::AsciiStrToUpper(
      absl::StrReplaceAll(trimmed(written), {{" | ", "|"}, {" |", "|"}, {"| ", "|"}}));
  if (text == "DENY") return Permission::kDeny;
  if (text == "PUB") return Permission::kPub;
  if (text == "SUB") return Permission::kSub;
  if (text == "PUB|SUB" || text == "SUB|PUB") return Permission::kPubSub;
  fail(node, "{}: the permission is none of DENY, PUB, SUB and PUB|SUB", key);
}

Permission readDefault(const Fields& fields, Text key) {
  const YamlNode* const node = fields.text(key);
  return node == nullptr ? Permission::kDeny : parsePermission(*node, key, node->text);
}

/// RocketMQ reads YAML 1.1, which has three pairs of words.
bool readBoolean(const Fields& fields, Text key) {
  const YamlNode* const node = fields.text(key);
  if (node == nullptr) return false;
  const std::string text = absl::AsciiStrToLower(trimmed(node->text));
  if (text == "true" || text == "yes" || text == "on") return true;
  if (text == "false" || text == "no" || text == "off") return false;
  fail(*node, "{} is neither true nor false", key);
}

std::uint64_t readRate(const Fields& fields, Text key) {
  const YamlNode* const node = fields.text(key);
  if (node == nullptr) return 0;
  const std::string text = trimmed(node->text);
  std::uint64_t rate = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), rate);
  if (error != std::errc() || stop != text.data() + text.size() || rate > kLargestRate) {
    fail(*node, "{} is not a whole number from 0, for no limit, to {}", key, kLargestRate);
  }
  return rate;
}

const YamlNode& readKey(const YamlNode& account, const Fields& fields, Text key) {
  const YamlNode* const node = fields.text(key);
  if (node == nullptr) {
    fail(account, "the account has no {}. If it begins with # or &, put it in quotes", key);
  }
  if (node->text.size() < kShortestKey) {
    fail(*node, "{} must be longer than {} characters", key, kShortestKey - 1);
  }
  return *node;
}

class PolicyReader {
 public:
  PolicyReader(Text file, std::vector<std::string> warnings) : file_(file) {
    policy_.warnings = std::move(warnings);
  }

  Policy read(const YamlNode& root) && {
    constexpr Text kEmpty = "the file has no rules. To let nobody in, write `accounts: []`";
    if (root.kind == YamlNode::kNull) fail({}, kEmpty);
    const Fields fields(root, "the file", kFileKeys);
    const YamlNode* const addresses = fields.find("globalWhiteRemoteAddresses");
    if (addresses == nullptr && fields.find("accounts") == nullptr) fail(root, kEmpty);
    if (addresses != nullptr) {
      policy_.whiteAddresses =
          readAddresses(*addresses, "globalWhiteRemoteAddresses", "anybody may do everything");
    }
    for (const auto& account : fields.list("accounts")) readAccount(*account);
    return std::move(policy_);
  }

 private:
  void warn(const YamlNode& node, Text text) {
    policy_.warnings.push_back(fmt::format("{}:{}: {}", file_, node.line, text));
  }

  net::AddressList readAddresses(const YamlNode& node, Text key, Text effect) {
    constexpr std::size_t kMaxShown = 8;
    net::AddressList list;
    const auto add = [&](const YamlNode& item) {
      if (!item.children.empty()) fail(item, "{}: each item must be an address pattern", key);
      if (Status added = list.add(item.text); !added) {
        fail(item, "{}: {}", key, added.error().message());
      }
    };
    if (node.kind != YamlNode::kList) {
      add(node);
    } else {
      for (const auto& item : node.children) add(*item);
    }
    if (list.empty()) return list;
    std::vector<std::string> shown = list.describe();
    if (const std::size_t count = shown.size(); count > kMaxShown) {
      shown.resize(kMaxShown);
      shown.push_back(fmt::format("and {} more", count - kMaxShown));
    }
    warn(node,
         fmt::format("{} bypasses credentials: {} from {}", key, effect, fmt::join(shown, ", ")));
    return list;
  }

  void readPermission(const YamlNode& item, Text key, Account& account) {
    const std::size_t equals = item.text.find('=');
    if (equals == std::string::npos) fail(item, "{}: write each item as `- NAME=PERMISSION`", key);
    std::string name = trimmed(item.text.substr(0, equals));
    bool group = key == "groupPerms";
    if (!(group ? wire::checkGroupName(name) : wire::checkTopicName(name))) {
      fail(item,
           "{}: no {} can have this name. Names are exact, without wildcards, and consist of "
           "letters, digits and %_-|.",
           key, group ? "group" : "topic");
    }
    // RocketMQ keeps a group's entry under the name of its retry topic.
    if (!group && name.starts_with(wire::kRetryPrefix)) {
      name.erase(0, wire::kRetryPrefix.size());
      group = true;
    }
    const Permission permission = parsePermission(item, key, item.text.substr(equals + 1));
    Account::Permissions& permissions = group ? account.groups : account.topics;
    if (!permissions.insert_or_assign(name, permission).second) {
      warn(item, fmt::format("{} repeats {}. The last entry counts", key, wire::quoted(name)));
    }
  }

  void readAccount(const YamlNode& node) {
    const Fields fields(node, "an account", kAccountKeys);
    const YamlNode& accessKey = readKey(node, fields, "accessKey");
    if (!wire::isAccessKey(accessKey.text) || accessKey.text.find('/') != std::string::npos) {
      fail(accessKey, "accessKey must be at most 255 ASCII characters, without spaces or /");
    }
    const YamlNode& secretKey = readKey(node, fields, "secretKey");
    if (secretKey.text != trimmed(secretKey.text) ||
        !std::ranges::all_of(secretKey.text, absl::ascii_isprint)) {
      warn(secretKey,
           "secretKey has a space at one end, or a character that is not plain ASCII, such as a "
           "curly quote. Clients must give that too");
    }
    Account account{
        .accessKey = accessKey.text,
        .secretKey = secretKey.text,
        .admin = readBoolean(fields, "admin"),
        .defaultTopicPermission = readDefault(fields, "defaultTopicPerm"),
        .defaultGroupPermission = readDefault(fields, "defaultGroupPerm"),
        .quota = {readRate(fields, "messagesPerSecond"), readRate(fields, "bytesPerSecond")}};
    for (const Text key : {"groupPerms", "topicPerms"}) {
      for (const auto& item : fields.list(key)) readPermission(*item, key, account);
    }
    if (const YamlNode* const addresses = fields.find("whiteRemoteAddress")) {
      account.whiteAddresses = readAddresses(
          *addresses, "whiteRemoteAddress",
          fmt::format("whoever names {} may do everything", wire::quoted(accessKey.text)));
    }
    const auto [kept, added] = policy_.accounts.emplace(accessKey.text, std::move(account));
    if (!added) {
      warn(accessKey, fmt::format("the account {} is repeated. Only the first counts",
                                  wire::quoted(accessKey.text)));
    } else if (kept->second.admin && policy_.firstAdmin.empty()) {
      policy_.firstAdmin = accessKey.text;
    }
  }

  Text file_;
  Policy policy_;
};

}  // namespace

Result<Policy> Policy::parse(Text file, Text text) {
  const std::string name = wire::escaped(file);
  try {
    if (text.size() > kMaxFileBytes) {
      fail({}, "the file is longer than the limit of {} bytes", kMaxFileBytes);
    }
    const auto root = readYaml(text);
    const UnknownKeys unknown(name, *root);
    if (Status passable = unknown.verdict(); !passable) return passable.error();
    return PolicyReader(name, unknown.warnings()).read(*root);
  } catch (const LineError& error) {
    return Error(ErrorCode::kInvalidArgument,
                 fmt::format("{}:{}: {}", name, error.line(), error.what()));
  }
}

}  // namespace gantry::access
