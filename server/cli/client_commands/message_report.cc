#include "server/cli/client_commands/message_report.h"

#include <fmt/format.h>

#include "server/cli/client.h"

namespace gantry::cli {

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

}  // namespace gantry::cli
