#include "server/config/settings.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "server/model/broker_name.h"
#include "server/net/address_list.h"
#include "server/text/values.h"
#include "wire/address.h"
#include "wire/proof.h"
#include "wire/rules.h"

namespace gantry::config {
namespace {

using std::chrono::milliseconds;
using Text = std::string_view;

std::string parseBrokerName(Text text) {
  if (Status valid = checkBrokerName(text); !valid) throw UsageError(valid.error().message());
  return std::string(text);
}

/// Parses an address that others dial, so it needs a real host and port.
std::string parseAddress(Text text) {
  const std::optional<wire::Address> address = wire::Address::parse(text);
  if (!address || address->port == 0) {
    throw UsageError(fmt::format("{} is not of the form HOST:PORT", wire::quoted(text)));
  }
  if (address->isWildcard()) {
    throw UsageError(fmt::format("{} names no machine that others could dial", wire::quoted(text)));
  }
  return address->text();
}

std::vector<std::string> splitList(Text text) {
  return absl::StrSplit(std::string(text), absl::ByAnyChar(";, "), absl::SkipEmpty());
}

std::vector<std::string> parseAddresses(Text text) {
  constexpr std::size_t kMaxAddresses = 64;
  std::vector<std::string> addresses;
  for (const std::string& part : splitList(text)) {
    std::string address = parseAddress(part);
    if (std::ranges::count(addresses, address) == 0) addresses.push_back(std::move(address));
    if (addresses.size() > kMaxAddresses) {
      throw UsageError(fmt::format("it lists more than {} addresses", kMaxAddresses));
    }
  }
  if (addresses.empty()) throw UsageError("it lists no address");
  return addresses;
}

std::string parseHost(Text text) {
  const auto address = wire::Address::parse(wire::Address{std::string(text)}.text());
  const bool hasPort = std::ranges::count(text, ':') == 1;
  if (!address || hasPort || address->isWildcard()) {
    throw UsageError(
        fmt::format("{} is no IP address or host name that others could dial", wire::quoted(text)));
  }
  return address->host;
}

std::filesystem::path parsePath(Text text) {
  if (text.empty()) throw UsageError("the path is empty");
  if (std::ranges::any_of(text, absl::ascii_iscntrl)) {
    throw UsageError("the path holds a control character. In a file, write a backslash twice");
  }
  if (text.starts_with("~/")) throw UsageError("only a shell expands ~. Write the whole path");
  return text;
}

/// The error does not repeat `text`, since a secret key may have been given by mistake.
std::string parseAccessKey(Text text) {
  if (!wire::isAccessKey(text)) {
    throw UsageError("an access key is 1 to 255 ASCII characters, without spaces");
  }
  return std::string(text);
}

std::string parseText(Text text) {
  if (text.empty()) throw UsageError("the value is empty");
  return std::string(text);
}

std::vector<milliseconds> parseDelayLevels(Text text) {
  std::vector<milliseconds> levels = parseDurations(text);
  for (const milliseconds level : levels) {
    if (level.count() == 0 || level > wire::kMaxDelay) {
      throw UsageError(fmt::format("the level {} is not from 1ms to {}", formatDuration(level),
                                   formatDuration(wire::kMaxDelay)));
    }
  }
  return levels;
}

/// How values of one kind are described, read and written.
template <typename Value>
struct Syntax {
  std::string values;
  std::function<Value(Text)> parse;
  std::function<std::string(const Value&)> show = [](const Value& value) {
    return fmt::to_string(value);
  };
};

Syntax<std::int64_t> integer(std::int64_t min, std::int64_t max = INT64_MAX) {
  return {max == INT64_MAX ? fmt::format("From {}", min) : fmt::format("{} to {}", min, max),
          [=](Text text) { return parseInteger(text, min, max); }};
}

/// A length of time that is written as a bare count of `unit`.
Syntax<milliseconds> lengthIn(milliseconds unit, std::int64_t min, std::int64_t max) {
  return {integer(min, max).values, [=](Text text) { return parseInteger(text, min, max) * unit; },
          [=](milliseconds length) { return fmt::to_string(length / unit); }};
}

/// `names` are in the order of the enumerators, and are read in any letter case.
template <typename Enum>
Syntax<Enum> oneOf(const std::vector<Text>& names) {
  const auto parse = [=](Text text) {
    const auto name = std::ranges::find_if(names, [&](Text candidate) {
      return std::ranges::equal(candidate, text, {}, absl::ascii_tolower, absl::ascii_tolower);
    });
    if (name != names.end()) return static_cast<Enum>(name - names.begin());
    throw UsageError(fmt::format("{} is none of {}", wire::quoted(text), fmt::join(names, ", ")));
  };
  return {fmt::format("`{}`", fmt::join(names, "`, `")), parse,
          [=](Enum value) { return std::string(names.at(static_cast<std::size_t>(value))); }};
}

Syntax<std::filesystem::path> path(Text values) {
  return {std::string(values), parsePath,
          [](const std::filesystem::path& value) { return value.string(); }};
}

Syntax<bool> boolean() { return {"`true`, `false`", parseBoolean}; }
Syntax<std::string> text(Text values, std::string (*parse)(Text) = parseText) {
  return {std::string(values), parse};
}

/// A list of texts, shown with `;` between them.
Syntax<std::vector<std::string>> list(Text values, std::vector<std::string> (*parse)(Text)) {
  return {std::string(values), parse,
          [](const auto& all) { return fmt::to_string(fmt::join(all, ";")); }};
}

/// RocketMQ's files leave some values empty to mean that they are not set.
template <typename Value>
Syntax<Value> orEmpty(Syntax<Value> syntax) {
  syntax.values += ", or empty";
  syntax.parse = [parse = syntax.parse](Text text) { return text.empty() ? Value() : parse(text); };
  return syntax;
}

/// `kPath` leads from ServerOptions to the field, one member at a time.
template <auto... kPath, typename Value>
Setting setting(Text name, const Syntax<Value>& syntax, Text help) {
  return {name, syntax.values, help,
          [parse = syntax.parse](Text value, ServerOptions& options) {
            (options.*....*kPath) = parse(value);
          },
          [show = syntax.show](const ServerOptions& options) {
            const auto& field = (options.*....*kPath);
            if constexpr (requires { field.has_value(); }) {
              return field ? show(*field) : "";
            } else {
              return show(field);
            }
          }};
}

Setting secret(Setting setting) {
  setting.secret = true;
  setting.show = [show = setting.show](const ServerOptions& options) {
    return show(options).empty() ? "" : "(hidden)";
  };
  return setting;
}

using Access = access::AccessOptions;
using Broker = broker::Options;
constexpr auto kAccess = &ServerOptions::access;
constexpr auto kBroker = &ServerOptions::broker;
constexpr auto kEtcd = &ServerOptions::etcd;
constexpr auto kReplication = &ServerOptions::replication;

constexpr Text kName = "1 to 127 letters, digits, `_`, `-`, `.`";
constexpr Text kPem = "A PEM file";
constexpr std::int64_t kLargestRate = 1'000'000'000'000;

Syntax<milliseconds> millisecondsUpToADay() { return lengthIn(milliseconds(1), 1, 86'400'000); }

std::vector<Setting> storageSettings() {
  return {
      setting<kBroker, &Broker::dataDirectory>("storePathRootDir", path("A directory"),
                                               "The data directory, which `--data` sets too"),
      setting<kBroker, &Broker::flushMode>("flushDiskType",
                                           oneOf<broker::FlushMode>({"SYNC_FLUSH", "ASYNC_FLUSH"}),
                                           "Acknowledge once the disk has a message, or once the "
                                           "kernel has it. RocketMQ defaults to the latter"),
      setting<kBroker, &Broker::flushInterval>(
          "flushIntervalCommitLog", millisecondsUpToADay(),
          "Milliseconds between flushes under `ASYNC_FLUSH`, which is what a power cut can lose"),
      setting<kBroker, &Broker::segmentBytes>("mappedFileSizeCommitLog",
                                              integer(4096, std::int64_t{2} << 30),
                                              "Bytes in a segment of the commit log"),
      setting<kBroker, &Broker::retention>("fileReservedTime",
                                           lengthIn(std::chrono::hours(1), 1, 876'000),
                                           "Hours for which finished messages are kept"),
      setting<kBroker, &Broker::expireUnfinished>(
          "expireUnfinished", boolean(),
          "Drop unfinished messages and dead letters at that age too"),
      setting<kBroker, &Broker::diskReservedBytes>(
          "diskReservedBytes", integer(0), "Sends are refused while the disk has less free"),
      setting<kBroker, &Broker::checkpointBytes>(
          "checkpointBytes", integer(4096),
          "Bytes of log between checkpoints, which bounds a restart's replay. With thousands of "
          "queues it stretches up to fourfold"),
      setting<&ServerOptions::ioThreads>(
          "ioThreads", integer(0, 64),
          "Threads that take polling and large reads off the broker's own. Unset: none below 8 "
          "cores, then one for each 4, and 8 at most"),
  };
}

std::vector<Setting> messageSettings() {
  return {
      setting<kBroker, &Broker::autoCreateTopics>("autoCreateTopicEnable", boolean(),
                                                  "Create a topic on its first use"),
      setting<kBroker, &Broker::autoCreateGroups>("autoCreateSubscriptionGroup", boolean(),
                                                  "Create a consumer group on its first use"),
      setting<kBroker, &Broker::defaultQueues>("defaultTopicQueueNums", integer(1, 65536),
                                               "Queues of a topic that does not say"),
      setting<kBroker, &Broker::delayLevels>(
          "messageDelayLevel",
          Syntax<std::vector<milliseconds>>{"Durations up to `400d`", parseDelayLevels,
                                            formatDurations},
          "The delays that levels 1, 2 and so on stand for"),
      setting<kBroker, &Broker::transactionTimeout>(
          "transactionTimeOut", millisecondsUpToADay(),
          "Milliseconds before the first check of an undecided transaction"),
      setting<kBroker, &Broker::transactionCheckInterval>(
          "transactionCheckInterval", millisecondsUpToADay(),
          "Milliseconds between its further checks, and for which one may stay unanswered"),
      setting<kBroker, &Broker::transactionCheckMax>(
          "transactionCheckMax", integer(1, INT32_MAX),
          "Checks answered with \"unknown\" before it is abandoned, and checked only every ten "
          "minutes"),
      setting<kBroker, &Broker::traceTopic>(
          "traceTopicEnable", boolean(),
          "Store what clients with `enableMsgTrace` report, in `RMQ_SYS_TRACE_TOPIC`"),
      setting<&ServerOptions::manualClockMs>(
          "manualClock", integer(0, kLatestTime.time_since_epoch().count()),
          "For tests: the calendar stands at this many milliseconds since 1970, until "
          "`AdminService.AdvanceClock` moves it"),
  };
}

std::vector<Setting> limitSettings() {
  return {
      setting<kBroker, &Broker::maxBodyBytes>("maxMessageSize", integer(1, wire::kLargestBodyBytes),
                                              "Bytes in the largest body"),
      setting<kBroker, &Broker::topicQuota, &Quota::messages>(
          "topicMessagesPerSecond", integer(0, kLargestRate),
          "The quota of each topic that has none of its own. 0 is no limit"),
      setting<kBroker, &Broker::topicQuota, &Quota::bytes>(
          "topicBytesPerSecond", integer(0, kLargestRate), "The same in bytes"),
      setting<kBroker, &Broker::maxTopics>(
          "maxTopics", integer(1, INT32_MAX),
          "Topics, not counting the groups' retries and dead letters"),
      setting<kBroker, &Broker::maxGroups>("maxGroups", integer(1, INT32_MAX), "Consumer groups"),
      setting<kBroker, &Broker::maxQueues>("maxQueues", integer(1),
                                           "Queues of all topics together"),
      setting<kBroker, &Broker::maxOpenTransactions>(
          "maxOpenTransactions", integer(1),
          "Transactions that await their decision, abandoned ones included"),
      setting<kBroker, &Broker::maxWindowBytes>(
          "maxWindowBytes", integer(1),
          "Memory for all groups' leases, and for the messages that wait in their windows"),
      setting<kBroker, &Broker::maxFilterBytes>("maxFilterBytes", integer(1),
                                                "Memory for all groups' filters"),
  };
}

std::vector<Setting> clusterSettings() {
  const auto addresses = list("Up to 64 of `HOST:PORT`, joined by `;`", parseAddresses);
  return {
      setting<kBroker, &Broker::brokerName>(
          "brokerName", text(kName, parseBrokerName),
          "The name of its broker group in routes, recall handles and transaction ids"),
      setting<&ServerOptions::nameServers>(
          "namesrvAddr", orEmpty(addresses),
          "The name servers to register with, which `-n` sets too"),
      setting<&ServerOptions::advertiseAddress>(
          "advertiseAddress", text("`HOST:PORT`", parseAddress),
          "Where clients and slaves dial. Unset: `--listen`. A broker that listens on `0.0.0.0` "
          "needs this or `brokerIP1`"),
      setting<&ServerOptions::advertiseHost>("brokerIP1", orEmpty(text("A host", parseHost)),
                                             "The same, with the port of `--listen`"),
      setting<kReplication, &ha::Options::role>(
          "brokerRole", oneOf<ha::Role>({"ASYNC_MASTER", "SYNC_MASTER", "SLAVE"}),
          "Its fixed role. Unset: a master that waits for the slaves that keep up, and goes on "
          "without any. Not with `etcdEndpoints`"),
      setting<kReplication, &ha::Options::brokerId>(
          "brokerId", integer(0, INT32_MAX),
          "0 for a master, and from 1 for its slaves. Not with `etcdEndpoints`"),
      setting<kReplication, &ha::Options::minInSync>(
          "minInSyncReplicas", integer(1, 33),
          "The replicas, the master included, without which sends are refused. Unset: 2 for a "
          "`SYNC_MASTER` or among three or more that elect, else 1"),
      setting<kReplication, &ha::Options::lagLimit>(
          "haMaxTimeSlaveNotCatchup", lengthIn(milliseconds(1), 1000, 600'000),
          "Milliseconds after which a slave that lags is out of sync"),
      setting<kReplication, &ha::Options::slaveReads>(
          "slaveReadEnable", boolean(),
          "Readers that are far behind take their bytes from a slave"),
      setting<kBroker, &Broker::slaveReadBehindBytes>("slaveReadBehindBytes", integer(0),
                                                      "How many bytes of log count as far"),
      setting<kReplication, &ha::Options::scrubBytesPerSecond>(
          "scrubBytesPerSecond", integer(0),
          "How fast every broker reads its log in search of damage. 0 is not at all"),
  };
}

std::vector<Setting> electionSettings() {
  return {
      setting<kEtcd, &etcd::Options::endpoints>("etcdEndpoints", text("`HOST:PORT`, joined by `;`"),
                                                "Elect the master through these etcd members"),
      setting<&ServerOptions::clusterName>("brokerClusterName", text(kName, parseBrokerName),
                                           "Keeps apart the clusters that share one etcd"),
      setting<kEtcd, &etcd::Options::username>("etcdUsername", text("Text"),
                                               "For an etcd that has authentication on"),
      secret(setting<kEtcd, &etcd::Options::password>(
          "etcdPassword", text("Text"),
          "Its password. Keep it in the file, since a shell remembers its commands")),
      setting<kEtcd, &etcd::Options::caFile>("etcdCaFile", path(kPem),
                                             "Reach etcd by TLS, and trust these authorities"),
      setting<kEtcd, &etcd::Options::certificateFile>(
          "etcdCertificateFile", path(kPem),
          "A client certificate for etcd. Renewed files are read without a restart"),
      setting<kEtcd, &etcd::Options::keyFile>("etcdKeyFile", path(kPem),
                                              "Its private key, not encrypted"),
  };
}

std::vector<std::string> parseHosts(Text text) {
  std::vector<std::string> hosts = splitList(text);
  for (std::string& host : hosts) host = parseHost(host);
  return hosts;
}

std::string parseAddressPatterns(Text text) {
  if (Status valid = net::AddressList().add(text); !valid)
    throw UsageError(valid.error().message());
  return std::string(text);
}

std::vector<Setting> accessSettings() {
  using Acl = access::AclOptions;
  using Tls = net::TlsOptions;
  return {
      setting<kAccess, &Access::acl, &Acl::enabled>("aclEnable", boolean(),
                                                    "Allow only what `aclFile` grants"),
      setting<kAccess, &Access::acl, &Acl::file>(
          "aclFile", path("A YAML file"),
          "The accounts, in the format of RocketMQ's `plain_acl.yml`. Needs `aclEnable=true`"),
      setting<kAccess, &Access::acl, &Acl::clusterAccessKey>(
          "clusterAccessKey", text("An access key", parseAccessKey),
          "The admin account with which this server calls others. Unset: the file's first admin. "
          "Needs `aclEnable=true`"),
      setting<kAccess, &Access::tls, &Tls::mode>(
          "tlsMode", oneOf<net::TlsMode>({"off", "permissive", "required"}),
          "The port takes plaintext only, both, or TLS only"),
      setting<kAccess, &Access::tls, &Tls::certificateFile>(
          "tlsCertificateFile", path(kPem),
          "The certificate chain. Unset: a self-signed one, which a broker keeps in `tls/` of its "
          "data directory"),
      setting<kAccess, &Access::tls, &Tls::keyFile>(
          "tlsKeyFile", path(kPem), "Its private key, not encrypted. Set both or neither"),
      setting<kAccess, &Access::tls, &Tls::caFile>(
          "tlsCaFile", path(kPem),
          "The authorities that vouch for other servers, and for clients. Unset: the system's"),
      setting<kAccess, &Access::tls, &Tls::clientAuth>(
          "tlsClientAuth", boolean(),
          "Every client must show a certificate. Needs `tlsCaFile` and `tlsMode=required`"),
      setting<kAccess, &Access::tls, &Tls::betweenServers>(
          "tlsBetweenServers", boolean(),
          "Dial name servers and other brokers by TLS. Unset: only under `tlsMode=required`"),
      setting<&ServerOptions::http, &ServerOptions::Http::hosts>(
          "httpHosts", list("Host names, joined by `;`", parseHosts),
          "Names under which `--http` is reached, besides IP addresses, `localhost` and the "
          "machine's"),
      setting<&ServerOptions::http, &ServerOptions::Http::tls>(
          "httpTls", boolean(), "Serve `--http` as HTTPS. Needs `tlsCertificateFile`"),
      setting<kAccess, &Access::proxyProtocolFrom>(
          "proxyProtocolFrom",
          orEmpty(text("Address patterns, joined by `,`", parseAddressPatterns)),
          "The load balancers whose connections begin with a PROXY header, version 1 or 2, which "
          "gives the client's address"),
      setting<kAccess, &Access::maxConnections>("maxConnections", integer(1, INT32_MAX),
                                                "Open connections"),
      setting<kAccess, &Access::maxHandshakesPerSecond>(
          "maxHandshakesPerSecond", integer(1, INT32_MAX), "TLS handshakes from one address"),
      setting<kAccess, &Access::maxStreams>("maxStreams", integer(1, INT32_MAX),
                                            "Streams, and calls that have not been answered"),
      setting<kAccess, &Access::maxBytesInFlight>(
          "maxBytesInFlight", integer(1),
          "Bytes of requests that wait to be served, and of responses that wait to be read"),
  };
}

std::vector<Setting> logSettings() {
  using Log = LogOptions;
  return {
      setting<&ServerOptions::log, &Log::level>(
          "logLevel", oneOf<Log::Level>({"debug", "info", "warning", "error"}),
          "The lowest level that is written to standard error"),
      setting<&ServerOptions::log, &Log::format>("logFormat", oneOf<Log::Format>({"text", "json"}),
                                                 "With `json`, each line is an object"),
  };
}

}  // namespace

const std::vector<SettingGroup>& settingGroups() {
  static const std::vector<SettingGroup> kGroups = {
      {"Storage", storageSettings()},
      {"Topics, timers and transactions", messageSettings()},
      {"Quotas and limits", limitSettings()},
      {"Cluster", clusterSettings()},
      {"Elections", electionSettings()},
      {"Access, also for a name server", accessSettings(), /*forNameServer=*/true},
      {"Log, also for a name server", logSettings(), /*forNameServer=*/true},
  };
  return kGroups;
}

const Setting* findSetting(Text name, ServerKind kind) {
  for (const SettingGroup& group : settingGroups()) {
    const auto found = std::ranges::find(group.settings, name, &Setting::name);
    if (found != group.settings.end() && group.appliesTo(kind)) return &*found;
  }
  return nullptr;
}

std::string describeSettings(ServerKind kind) {
  const ServerOptions defaults;
  std::string help = "Settings, for --set and broker.conf, with their defaults.";
  for (const SettingGroup& group : settingGroups()) {
    if (!group.appliesTo(kind)) continue;
    help += fmt::format("\n\n{}:", group.title);
    for (const Setting& each : group.settings) {
      help += fmt::format("\n  {}={}\n      {}", each.name, each.show(defaults), each.help);
    }
  }
  std::erase(help, '`');
  return help;
}

}  // namespace gantry::config
