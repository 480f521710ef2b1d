#include "server/cli/client.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "server/cli/output.h"
#include "wire/rules.h"

namespace gantry::cli {

Command adminCommand(Command command) {
  command.options.push_back(
      {"--timeout", "DURATION", "How long each request may take (default 3s)"});
  return clientCommand(std::move(command));
}

AdminClient connectAdmin(const Arguments& arguments) {
  AdminOptions options;
  arguments.applyConnection(options);
  options.requestTimeout = arguments.timeout().value_or(options.requestTimeout);
  return AdminClient(options);
}

std::string joinedKeys(const ReceivedMessage& message) {
  return fmt::format("{}", fmt::join(message.keys(), ","));
}

Table describeMessage(const ReceivedMessage& message) {
  Table table({"id", std::string(message.id())});
  table.add({"topic", std::string(message.topic())});
  table.add({"broker", std::string(message.broker())});
  table.add({"stored", formatTime(message.storeTime())});
  table.add({"tag", std::string(message.tag())});
  table.add({"keys", joinedKeys(message)});
  table.add({"message group", std::string(message.messageGroup())});
  for (const auto& [name, value] : message.properties()) {
    table.add({"property", fmt::format("{}={}", name, value)});
  }
  return table;
}

Result<bool> isSubscribed(AdminClient& admin, const std::string& group, const std::string& topic) {
  Coverage ignored;
  const auto found = admin.describeGroup(group, &ignored);
  if (!found) return found.error();
  return std::ranges::count(found->subscriptions, topic, &SubscriptionInfo::topic) > 0;
}

std::string countOf(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

Result<BrokerColumn> BrokerColumn::of(AdminClient& admin) {
  const Result<EndpointKind> kind = admin.endpointKind();
  if (!kind) return kind.error();
  return BrokerColumn(*kind == EndpointKind::kNameServer);
}

std::vector<std::string> BrokerColumn::row(std::string_view broker,
                                           std::vector<std::string> cells) const {
  if (shown_) cells.emplace(cells.begin(), broker);
  return cells;
}

Status checkCoverage(const Coverage& coverage, const Status& status) {
  for (const std::string& broker : coverage.fromSlaves) {
    printNotice(
        fmt::format("a slave answered for broker group {}, and may lack its newest messages",
                    wire::quoted(broker)));
  }
  if (coverage.missing.empty()) return status;
  if (!status) printNotice(status.error().message());
  return requireAllBrokers(coverage);
}

std::string notCounting(const Coverage& coverage) {
  if (coverage.missing.empty()) return "";
  return fmt::format(" (not counting what is on {})", fmt::join(missingBrokers(coverage), ", "));
}

}  // namespace gantry::cli
