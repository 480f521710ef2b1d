#include <fmt/format.h>

#include "server/access/file_mode.h"
#include "server/access/policy.h"
#include "server/cli/output.h"
#include "server/cli/server_commands/configuration_options.h"
#include "server/config/rocketmq_keys.h"

namespace gantry::cli {
namespace {

std::string nameOf(access::Permission permission) {
  switch (permission) {
    case access::Permission::kDeny: return "DENY";
    case access::Permission::kPub: return "PUB";
    case access::Permission::kSub: return "SUB";
    case access::Permission::kPubSub: break;
  }
  return "PUB|SUB";
}

JsonObject permissionsJson(const access::Account::Permissions& permissions) {
  JsonObject object;
  for (const auto& [name, permission] : permissions) object.add(name, nameOf(permission));
  return object;
}

std::string permissionsText(access::Permission byDefault,
                            const access::Account::Permissions& named) {
  return nameOf(byDefault) + (named.empty() ? "" : fmt::format(", {} by name", named.size()));
}

std::string rateText(std::uint64_t rate) { return rate == 0 ? "-" : std::to_string(rate); }

access::Policy loadPolicy(const config::Configuration& configuration) {
  const access::AclOptions& options = configuration.options().access.acl;
  const std::string text = about("aclFile", [&] {
    return config::readSmallFile(options.file, access::Policy::kMaxFileBytes);
  });
  if (Status guarded = access::checkFileMode(options.file); !guarded) {
    throw UsageError(guarded.error().message());
  }
  Result<access::Policy> policy = access::Policy::parse(options.file.string(), text);
  if (!policy) throw UsageError(policy.error().message());
  const auto own = policy->accounts.find(options.clusterAccessKey);
  if (!options.clusterAccessKey.empty() && (own == policy->accounts.end() || !own->second.admin)) {
    throw UsageError(fmt::format("{}: clusterAccessKey is no admin account of {}",
                                 configuration.origin("clusterAccessKey"), options.file.string()));
  }
  return std::move(*policy);
}

void printSettings(const Arguments& arguments, const config::Configuration& configuration) {
  // The value comes last, because it can be long.
  Table table({"SETTING", "FROM", "VALUE"});
  for (const config::SettingGroup& group : config::settingGroups()) {
    for (const config::Setting& setting : group.settings) {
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

void printAccounts(const Arguments& arguments, const access::Policy& policy) {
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
  config::Configuration configuration = configurationFrom(arguments, config::ServerKind::kBroker);
  printWarnings(configuration.finish());
  std::optional<access::Policy> policy;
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
  for (const config::ReplacedKey& key : config::replacedKeys()) {
    printLine(fmt::format("| `{}` | `{}` |", key.name, key.replacement));
  }
  printLine("\nThese have no counterpart:\n\n```text");
  std::string line;
  for (const std::string& key : config::ignoredKeys()) {
    if (line.size() + key.size() >= kColumns) printLine(std::exchange(line, ""));
    line += (line.empty() ? "" : " ") + key;
  }
  printLine(line + "\n```");
}

Status printReference(const Arguments& /*arguments*/) {
  const config::ServerOptions defaults;
  printLine("\n## Settings");
  for (const config::SettingGroup& group : config::settingGroups()) {
    printLine(fmt::format("\n### {}\n\n| Setting | Default | Values | Meaning |\n|---|---|---|---|",
                          group.title));
    for (const config::Setting& setting : group.settings) {
      const std::string value = setting.show(defaults);
      printLine(fmt::format("| `{}` | {} | {} | {} |", setting.name,
                            value.empty() ? "Unset" : "`" + value + "`", setting.values,
                            setting.help));
    }
  }
  printLine("\n## RocketMQ's other keys\n\n### Refused when it would be unsafe to ignore them\n");
  printLine("| Key | Stops start-up when | Instead |\n|---|---|---|");
  for (const config::RiskyKey& key : config::riskyKeys()) {
    printLine(fmt::format("| `{}` | {} | {} |", key.name, key.when, key.remedy));
  }
  printIgnoredKeys();
  return {};
}

}  // namespace

Command configCommand() {
  std::vector<Option> options = configurationOptions();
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
