#include "server/config/configuration.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "server/config/properties.h"
#include "server/config/rocketmq_keys.h"
#include "server/text/spelling.h"
#include "wire/rules.h"
#include "wire/small_file.h"

namespace gantry::config {
namespace {

using Text = std::string_view;

constexpr Text kLettersOfKeys = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
constexpr Text kLiteral =
    "Quotes, and a # with what follows it, are part of a value: a comment needs its own line";

/// All known keys. GantryMQ's settings come first, and so win ties in nearestName().
const std::vector<Text>& knownKeys() {
  static const std::vector<Text> kKeys = [] {
    std::vector<Text> keys;
    const auto end = std::back_inserter(keys);
    for (const SettingGroup& group : settingGroups()) {
      std::ranges::transform(group.settings, end, &Setting::name);
    }
    std::ranges::transform(riskyKeys(), end, &RiskyKey::name);
    std::ranges::transform(replacedKeys(), end, &ReplacedKey::name);
    std::ranges::copy(ignoredKeys(), end);
    return keys;
  }();
  return kKeys;
}

bool isKnown(Text name) {
  return findRiskyKey(name) != nullptr || std::ranges::count(knownKeys(), name) > 0;
}

/// A key that is neither a setting nor one of RocketMQ's.
struct UnknownKey {
  std::string cause;
  /// The key is well-formed, and resembles no key that has an effect here.
  bool harmless = false;
};

/// Quotes `name` only if it is `assigned` a value and well-formed. Otherwise it may hold a
/// password.
UnknownKey judgeKey(Text name, bool assigned) {
  const Text word = name.substr(0, name.find_first_not_of(kLettersOfKeys));
  const Spelling nearest = nearestName(word, knownKeys());
  const std::string hint = nearest.close ? fmt::format(". The nearest is {}", nearest.name) : "";
  if (word != name || word.empty() || !assigned) {
    return {
        fmt::format("this is no setting{}. Write KEY=VALUE with ASCII signs and spaces, and "
                    "begin a comment with #",
                    hint)};
  }
  const bool matters =
      findSetting(nearest.name) != nullptr || findRiskyKey(nearest.name) != nullptr;
  return {fmt::format("there is no setting {}{}", wire::quoted(name), hint),
          !(nearest.close && matters)};
}

/// Whether `value` has quotes or a trailing comment, which Java properties keep as part of it.
bool looksDecorated(Text value) {
  return value.starts_with('"') || value.starts_with('\'') || value.find(" #") != Text::npos ||
         value.find("\t#") != Text::npos;
}

std::string withoutMarkdown(std::string text) {
  std::erase(text, '`');
  return text;
}

}  // namespace

std::string readSmallFile(const std::string& path, std::size_t maxBytes) {
  Result<std::string> text = wire::readSmallFile(path, maxBytes);
  if (!text) throw UsageError(text.error().message());
  return std::move(*text);
}

void Configuration::read(Text file, Text text) {
  // Looking for the nearest key is slow, and a file with more faults than this is no broker.conf.
  constexpr std::size_t kMaxFindings = 1000;
  std::vector<std::string> faults;
  std::vector<std::string> unknown;
  readProperties(file, text, [&](const Property& line) {
    if (faults.size() + unknown.size() == kMaxFindings) {
      throw UsageError(
          fmt::format("over {} lines are no settings. Is this a broker.conf?", kMaxFindings));
    }
    try {
      if (isKnown(line.name)) {
        take(line.name, {std::string(line.value), std::string(line.place), /*inFile=*/true});
      } else if (const UnknownKey key = judgeKey(line.name, line.assigned); key.harmless) {
        unknown.push_back(fmt::format("{} ({})", wire::quoted(line.name), line.place));
      } else {
        throw UsageError(key.cause);
      }
    } catch (const UsageError& error) {
      faults.push_back(fmt::format("{}: {}", line.place, error.what()));
    }
  });
  const std::string ignored =
      "these keys are unknown, and are ignored: " + joinFindings(unknown, ", ");
  if (!faults.empty()) {
    throw UsageError(joinFindings(faults, "; ") + (unknown.empty() ? "" : "; " + ignored));
  }
  if (!unknown.empty()) warnings_.push_back(ignored);
}

void Configuration::set(Text origin, Text name, Text value) {
  about(origin, [&] {
    if (findSetting(name) != findSetting(name, kind_)) {
      throw UsageError(
          fmt::format("{} is for brokers. A name server has only the settings of access", name));
    }
    if (!isKnown(name)) throw UsageError(judgeKey(name, !value.empty()).cause);
    take(name, {std::string(value), std::string(origin)});
  });
}

void Configuration::take(Text name, Entry entry) {
  const Setting* const setting = findSetting(name);
  // A brokerId of -1 is left to resolveRoles().
  if (setting != nullptr && (name != "brokerId" || entry.value != "-1")) {
    const bool decorated = entry.inFile && looksDecorated(entry.value);
    try {
      setting->parse(entry.value, options_);
    } catch (const UsageError& error) {
      throw UsageError(fmt::format("{}: {}{}", name, error.what(),
                                   decorated ? fmt::format(". {}", kLiteral) : ""));
    }
    if (decorated) warnings_.push_back(fmt::format("{}: {}: {}", entry.origin, name, kLiteral));
    const auto earlier = entries_.find(name);
    if (entry.inFile && earlier != entries_.end() && earlier->second.value != entry.value) {
      warnings_.push_back(fmt::format("{}: {} overrides its other value at {}", entry.origin, name,
                                      earlier->second.origin));
    }
  }
  entries_.insert_or_assign(std::string(name), std::move(entry));
}

std::vector<std::string> Configuration::finish() {
  checkRocketMqKeys();
  checkAccess();
  if (kind_ == ServerKind::kBroker) {
    resolveRoles();
    checkReplication();
  }
  return std::move(warnings_);
}

std::string Configuration::origin(Text name) const {
  const auto entry = entries_.find(name);
  return entry == entries_.end() ? "default" : entry->second.origin;
}

bool Configuration::isFromCommandLine(Text name) const {
  const auto entry = entries_.find(name);
  return entry != entries_.end() && !entry->second.inFile;
}

bool Configuration::isOn(Text name) const {
  const auto entry = entries_.find(name);
  return entry != entries_.end() && absl::AsciiStrToLower(entry->second.value) == "true";
}

void Configuration::require(bool holds, Text name, Text cause) const {
  if (holds || !entries_.contains(name)) return;
  throw UsageError(fmt::format("{}: {} {}", origin(name), name, cause));
}

void Configuration::checkRocketMqKeys() {
  std::vector<std::string> ignored;
  for (const auto& pair : entries_) {
    const std::string& name = pair.first;
    const Entry& entry = pair.second;
    if (findSetting(name) != nullptr) continue;
    const RiskyKey* const risky = findRiskyKey(name);
    if (risky != nullptr && (kind_ == ServerKind::kBroker || risky->forNameServer)) {
      const bool refused = about(fmt::format("{}: {}", entry.origin, name),
                                 [&] { return risky->isRefused(entry.value, *this); });
      require(!refused, name,
              withoutMarkdown(fmt::format("has no effect here, and is unsafe to ignore when {}. {}",
                                          risky->when, risky->remedy)));
    }
    ignored.push_back(wire::escaped(name));
    for (const ReplacedKey& key : replacedKeys()) {
      if (key.name == name) ignored.back() += fmt::format(" (use {})", key.replacement);
    }
  }
  if (ignored.empty()) return;
  warnings_.push_back(
      fmt::format("these keys of RocketMQ have no meaning here, and are ignored: {}",
                  fmt::join(ignored, ", ")));
}

void Configuration::checkAccess() {
  const auto& [tls, acl] = std::tie(options_.access.tls, options_.access.acl);
  for (const Text name : {"aclFile", "clusterAccessKey"}) {
    require(acl.enabled, name,
            "would protect nothing without aclEnable=true. Set that, or drop it");
  }
  constexpr Text kOff = "contradicts tlsMode=off";
  for (const Text name : {"tlsCertificateFile", "tlsKeyFile", "tlsCaFile"}) {
    require(tls.mode != net::TlsMode::kOff, name, kOff);
  }
  require(tls.mode != net::TlsMode::kOff || !tls.dialsWithTls(), "tlsBetweenServers", kOff);
  require(!tls.keyFile.empty(), "tlsCertificateFile", "needs tlsKeyFile");
  require(!tls.certificateFile.empty(), "tlsKeyFile", "needs tlsCertificateFile");
  require(!options_.http.tls || !tls.certificateFile.empty(), "httpTls",
          "needs tlsCertificateFile");
  if (tls.clientAuth) {
    require(!tls.caFile.empty(), "tlsClientAuth", "needs tlsCaFile, to vouch for the clients");
    require(tls.mode == net::TlsMode::kRequired, "tlsClientAuth",
            "needs tlsMode=required, or a client could get in by plaintext");
  } else if (!tls.caFile.empty() && !tls.dialsWithTls()) {
    warnings_.push_back(fmt::format(
        "{}: tlsCaFile verifies nobody without tlsClientAuth=true or tlsBetweenServers=true",
        origin("tlsCaFile")));
  }
}

/// The files of RocketMQ's elected replicas have placeholders for role and id: SLAVE and -1.
void Configuration::resolveRoles() {
  if (isOn("enableControllerMode") || isOn("enableDLegerCommitLog")) {
    options_.replication.role = ha::Options().role;
    options_.replication.brokerId = ha::Options().brokerId;
    entries_.erase("brokerRole");
    entries_.erase("brokerId");
  }
  const auto id = entries_.find("brokerId");
  require(id == entries_.end() || id->second.value != "-1", "brokerId",
          "must be 0 for a master, and from 1 for a slave. With etcdEndpoints, drop it");
}

void Configuration::checkReplication() const {
  const ha::Options& replication = options_.replication;
  const bool slave = replication.role == ha::Role::kSlave;
  const bool needsNoSlave = !replication.role || replication.role == ha::Role::kAsyncMaster;
  if (!options_.etcd.endpoints.empty()) {
    constexpr Text kElected = "contradicts etcdEndpoints, with which roles and ids are elected";
    require(needsNoSlave, "brokerRole", kElected);
    require(replication.brokerId == 0, "brokerId", kElected);
    return;
  }
  for (const Text name :
       {"etcdUsername", "etcdPassword", "etcdCaFile", "etcdCertificateFile", "etcdKeyFile"}) {
    require(false, name, "needs etcdEndpoints");
  }
  require(!slave || replication.brokerId > 0, "brokerRole",
          "is SLAVE, which needs a brokerId above 0");
  require(slave || replication.brokerId == 0, "brokerId",
          "is above 0, which needs brokerRole=SLAVE. A master needs brokerId=0");
  require(!slave || !options_.nameServers.empty(), "brokerRole",
          "is SLAVE, which finds its master through name servers. Run `gantry broker -n ADDR`");
  require(!needsNoSlave || replication.minInSync <= 1U, "minInSyncReplicas",
          "above 1 needs brokerRole=SYNC_MASTER or etcdEndpoints");
}

}  // namespace gantry::config
