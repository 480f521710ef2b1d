// The input is an ACL file if it begins with "#acl", and else a broker.conf: a name server's if it
// begins with "#namesrv".
#include <cstdlib>

#include "server/access/policy.h"
#include "server/config/configuration.h"
#include "test/fuzz/property.h"
#include "test/fuzz/targets.h"
#include "wire/proof.h"

namespace gantry::fuzz {
namespace {

/// The seeds use it as their secret.
constexpr std::string_view kPassword = "Zq7-xylophone";

/// Checks what a parser says about one file.
class Remarks {
 public:
  /// The password is a secret if it stands only after `secretKey`.
  Remarks(std::string_view text, const std::string& secretKey)
      : lines_(1 + std::ranges::count(text, '\n') + std::ranges::count(text, '\r')),
        hasSecret_(mentions(text, secretKey + std::string(kPassword)) &&
                   text.find(kPassword) == text.rfind(kPassword)) {}

  void check(const std::string& remark) const {
    requireReadable(remark);
    require(!hasSecret_ || !mentions(remark, kPassword), "no secret is repeated", remark);
  }

  void checkPlaced(const std::string& remark) const {
    check(remark);
    require(remark.starts_with("file:"), "the file is named", remark);
    const long line = std::strtol(&remark[remark.find(':') + 1], nullptr, 10);
    require(line >= 1 && line <= lines_ + 1, "one of its lines is named", remark);
  }

 private:
  long lines_;
  bool hasSecret_;
};

/// What `gantry config` shows must mean the same when it is given back.
void checkShownValues(const config::Configuration& configuration) {
  for (const config::SettingGroup& group : config::settingGroups()) {
    for (const config::Setting& setting : group.settings) {
      if (setting.secret || configuration.origin(setting.name) == "default") continue;
      const std::string shown = setting.show(configuration.options());
      config::ServerOptions fresh;
      try {
        setting.parse(shown, fresh);
      } catch (const UsageError& error) {
        require(false, "a setting is shown as a valid value", error.what());
      }
      require(setting.show(fresh) == shown, "a setting is read as it is shown", shown);
    }
  }
}

void checkBrokerConf(std::string_view text, config::ServerKind kind) {
  const Remarks remarks(text, "\netcdPassword=");
  config::Configuration configuration(kind);
  try {
    configuration.read("file", text);
    checkShownValues(configuration);
    for (const std::string& warning : configuration.finish()) remarks.check(warning);
  } catch (const UsageError& error) {
    remarks.checkPlaced(error.what());
  }
}

/// A list that bypasses credentials must be in the log, as it is.
void checkAddresses(const net::AddressList& list, const access::Policy& policy) {
  const auto warns = [](const std::string& warning) { return mentions(warning, " bypasses "); };
  require(list.empty() || std::ranges::any_of(policy.warnings, warns), "a bypass is warned of");
  for (const std::string& range : list.describe()) {
    require(list.contains(range.substr(0, range.find(' '))) &&
                list.contains(range.substr(range.rfind(' ') + 1)),
            "a list holds both ends of what it describes", range);
  }
}

void checkAclFile(std::string_view text) {
  const Remarks remarks(text, "\n    secretKey: ");
  const Result<access::Policy> policy = access::Policy::parse("file", text);
  if (!policy) return remarks.checkPlaced(policy.error().message());
  for (const std::string& warning : policy->warnings) remarks.checkPlaced(warning);
  checkAddresses(policy->whiteAddresses, *policy);
  for (const auto& [key, account] : policy->accounts) {
    require(key == account.accessKey && wire::isAccessKey(key) && account.secretKey.size() > 6,
            "an account has usable keys", key);
    require(!account.admin || !policy->firstAdmin.empty(), "an admin is found", key);
    checkAddresses(account.whiteAddresses, *policy);
    for (const auto& [name, permission] : account.topics) {
      requireOk(wire::checkTopicName(name), "a right is to a topic that can exist");
    }
  }
  require(policy->firstAdmin.empty() || policy->accounts.at(policy->firstAdmin).admin,
          "the first admin is one");
}

}  // namespace

void config(std::string_view input) {
  if (input.starts_with("#acl")) return checkAclFile(input);
  checkBrokerConf(input, input.starts_with("#namesrv") ? config::ServerKind::kNameServer
                                                       : config::ServerKind::kBroker);
}

}  // namespace gantry::fuzz
