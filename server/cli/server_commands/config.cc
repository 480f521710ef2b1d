#include <fmt/format.h>

#include "server/access/file_mode.h"
#include "server/access/policy.h"
#include "server/cli/output.h"
#include "server/config/configuration.h"
#include "server/config/rocketmq_keys.h"

namespace gantry::cli {
namespace {

std::string nameOf(acl::Permission permission) {
  switch (permission) {
    case acl::Permission::kDeny: return "DENY";
    case acl::Permission::kPub: return "PUB";
    case acl::Permission::kSub: return "SUB";
    case acl::Permission::kPubSub: break;
  }
  return "PUB|SUB";
}

JsonObject permissionsJson(const acl::Account::Permissions& permissions) {
  JsonObject object;
  for (const auto& [name, permission] : permissions) object.add(name, nameOf(permission));
  return object;
}

std::string permissionsText(acl::Permission byDefault, const acl::Account::Permissions& named) {
  return nameOf(byDefault) + (named.empty() ? "" : fmt::format(", {} by name", named.size()));
}

std::string rateText(std::uint64_t rate) { return rate == 0 ? "-" : std::to_string(rate); }

acl::Policy loadPolicy(const Configuration& configuration) {
  const rpc::AclOptions& options = configuration.options().access.acl;
  const std::string text =
      about("aclFile", [&] { return readSmallFile(options.file, acl::Policy::kMaxFileBytes); });
  if (Status guarded = acl::checkFileMode(options.file); !guarded) {
    throw UsageError(guarded.error().message());
  }
  Result<acl::Policy> policy = acl::Policy::parse(options.file.string(), text);
  if (!policy) throw UsageError(policy.error().message());
  const auto own = policy->accounts.find(options.clusterAccessKey);
  if (!options.clusterAccessKey.empty() && (own == policy->accounts.end() || !own->second.admin)) {
    throw UsageError(fmt::format("{}: clusterAccessKey is no admin account of {}",
                                 configuration.origin("clusterAccessKey"), options.file.string()));
  }
  return std::move(*policy);
}

void printSettings(const Arguments& arguments, const Configuration& configuration) {
  // The value comes last, because it can be long.
  Table table({"SETTING", "FROM", "VALUE"});
  for (const SettingGroup& group : settingGroups()) {
    for (const Setting& setting : group.settings) {
      const std::string value = setting.show(configuration.options());
      const std::string origin = configuration.origin(setting.name);
      if (arguments.json()) {
        printLine(
            JsonObject().add("setting", setting.name).add("value", value).add("from", origin));
      }
      table.add({std::string(setting.name), origin, value.empty() ? "-" : value});
    }
  }
  if (!arguments.json()) table.print();
}

void printAccounts(const Arguments& arguments, const acl::Policy& policy) {
  if (arguments.json()) {
    printLine(JsonObject().add("global_white_addresses", policy.whiteAddresses.describe()));
  } else {
    printLine("");
  }
  Table table({"ACCOUNT", "ADMIN", "TOPICS", "GROUPS", "MESSAGES/S", "BYTES/S"});
  for (const auto& [name, account] : policy.accounts) {
    if (arguments.json()) {
      printLine(JsonObject()
                    .add("account", name)
                    .add("admin", account.admin)
                    .add("default_topic_permission", nameOf(account.defaultTopicPermission))
                    .add("default_group_permission", nameOf(account.defaultGroupPermission))
                    .add("topics", permissionsJson(account.topics))
                    .add("groups", permissionsJson(account.groups))
                    .add("white_addresses", account.whiteAddresses.describe())
                    .add("messages_per_second", account.quota.messages)
                    .add("bytes_per_second", account.quota.bytes));
    }
    table.add(
        {name, account.admin ? "yes" : "no",
         account.admin ? "all" : permissionsText(account.defaultTopicPermission, account.topics),
         account.admin ? "all" : permissionsText(account.defaultGroupPermission, account.groups),
         rateText(account.quota.messages), rateText(account.quota.bytes)});
  }
  if (!arguments.json()) table.print();
}

void printWarnings(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) printNotice("warning: " + warning);
}

Status show(const Arguments& arguments) {
  Configuration configuration = Configuration::from(arguments, ServerKind::kBroker);
  printWarnings(configuration.finish());
  std::optional<acl::Policy> policy;
  if (configuration.options().access.acl.enabled) {
    policy = loadPolicy(configuration);
    printWarnings(policy->warnings);
  }
  printSettings(arguments, configuration);
  if (policy) printAccounts(arguments, *policy);
  return {};
}

void printIgnoredKeys() {
  constexpr std::size_t kColumns = 100;
  printLine("\n### Ignored\n\n| Key | Use instead |\n|---|---|");
  for (const ReplacedKey& key : replacedKeys()) {
    printLine(fmt::format("| `{}` | `{}` |", key.name, key.replacement));
  }
  printLine("\nThese have no counterpart:\n\n```text");
  std::string line;
  for (const std::string& key : ignoredKeys()) {
    if (line.size() + key.size() >= kColumns) printLine(std::exchange(line, ""));
    line += (line.empty() ? "" : " ") + key;
  }
  printLine(line + "\n```");
}

Status printReference(const Arguments& /*arguments*/) {
  const ServerOptions defaults;
  printLine("\n## Settings");
  for (const SettingGroup& group : settingGroups()) {
    printLine(fmt::format("\n### {}\n\n| Setting | Default | Values | Meaning |\n|---|---|---|---|",
                          group.title));
    for (const Setting& setting : group.settings) {
      const std::string value = setting.show(defaults);
      printLine(fmt::format("| `{}` | {} | {} | {} |", setting.name,
                            value.empty() ? "Unset" : "`" + value + "`", setting.values,
                            setting.help));
    }
  }
  printLine("\n## RocketMQ's other keys\n\n### Refused when it would be unsafe to ignore them\n");
  printLine("| Key | Stops start-up when | Instead |\n|---|---|---|");
  for (const RiskyKey& key : riskyKeys()) {
    printLine(fmt::format("| `{}` | {} | {} |", key.name, key.when, key.remedy));
  }
  printIgnoredKeys();
  return {};
}

}  // namespace

Command configCommand() {
  std::vector<Option> options = Configuration::commandOptions();
  options.push_back({"--data", "DIR", "The data directory, as for serve"});
  options.push_back({"-n,--namesrv", "ADDR[;ADDR]", "The name servers, as for broker"});
  options.push_back({"--json", "", "Print one JSON object a line"});
  return {.name = "config",
          .summary = "Check a broker's settings without starting it",
          .verbs = {{.name = "show",
                     .summary = "Check the settings and the ACL file, and print what is in effect",
                     .options = options,
                     .run = show},
                    {.name = "reference",
                     .summary = "Print the reference of all settings, in Markdown",
                     .run = printReference}}};
}

}  // namespace gantry::cli
