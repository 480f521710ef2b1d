#include "server/cli/client_commands/query.h"

#include <fmt/format.h>

#include "server/cli/client.h"
#include "server/cli/output.h"
#include "wire/rules.h"

namespace gantry::cli {

std::vector<Option> searchOptions(Option topic) {
  return {std::move(topic),
          {"-k,--key", "KEY", "Messages with this key"},
          {"--id", "ID", "The message with this id"},
          {"--since", "TIME", "Stored at or after this time"},
          {"--until", "TIME", "Stored at or before this time"},
          {"--max", "N", "Stop after this many messages"}};
}

MessageQuery queryFrom(const Arguments& arguments) {
  arguments.allowOneOf({"--key", "--id"});
  MessageQuery query{.topic = arguments.text("--topic"),
                     .since = arguments.time("--since"),
                     .until = arguments.time("--until")};
  // To the broker, an empty key or id would mean every message.
  query.key = arguments.nonEmptyText("--key");
  query.id = arguments.nonEmptyText("--id");
  if (query.id.empty() && query.key.empty() && !query.since) {
    throw UsageError("one of --key, --id, --since is required");
  }
  if (query.since && query.until && *query.until < *query.since) {
    throw UsageError("--until is before --since");
  }
  return query;
}

std::int64_t maxFrom(const Arguments& arguments) {
  return arguments.integer("--max", 1, INT64_MAX).value_or(INT64_MAX);
}

namespace {

Status resendFound(const Arguments& arguments, const MessageQuery& query, std::int64_t max) {
  AdminClient admin = connectAdmin(arguments);
  std::vector<QueueOffset> places;
  const auto collect = [&](const FoundMessage& found) {
    places.push_back(placeOf(found.message));
    return std::ssize(places) < max;
  };
  Coverage coverage;
  if (Status searched = admin.queryMessages(query, collect, &coverage); !searched) return searched;
  // These resends leave no mark, so a second attempt would repeat what the first has done.
  if (!coverage.missing.empty() || !coverage.fromSlaves.empty()) {
    const std::string& down =
        coverage.missing.empty() ? coverage.fromSlaves.front() : coverage.missing.front().broker;
    return Error(ErrorCode::kUnavailable,
                 fmt::format("broker group {} has no master that answers. Nothing was resent",
                             wire::quoted(down)));
  }
  if (places.empty()) return Error(ErrorCode::kNotFound, "no message matches. Nothing was resent");
  const std::string group = arguments.text("--resend-to");
  const std::string action =
      fmt::format("deliver {} to group {} again", countOf(places.size(), "message"), group);
  if (Status confirmed = confirm(arguments, action); !confirmed) return confirmed;
  Status resent = admin.resend(query.topic, places, group, IfResent::kResendAgain);
  if (!resent) return resent;
  printResult(arguments, JsonObject().add("group", group).add("resent", places.size()),
              fmt::format("resent {} to group {}", countOf(places.size(), "message"), group));
  return {};
}

Status query(const Arguments& arguments) {
  const MessageQuery query = queryFrom(arguments);
  std::int64_t left = maxFrom(arguments);
  if (arguments.has("--resend-to")) return resendFound(arguments, query, left);

  AdminClient admin = connectAdmin(arguments);
  const auto column = BrokerColumn::of(admin);
  if (!column) return column.error();
  Listing listing(arguments,
                  column->headings({"ID", "QUEUE", "OFFSET", "STORED", "TAG", "KEYS", "BODY"}));
  const auto add = [&](const FoundMessage& found) {
    const ReceivedMessage& message = found.message;
    return listing.add(messageJson(message),
                       column->row(message.broker(),
                                   {std::string(message.id()), std::to_string(message.queue()),
                                    std::to_string(message.offset()),
                                    formatTime(message.storeTime()), std::string(message.tag()),
                                    joinedKeys(message), wire::quoted(message.body())})) &&
           --left > 0;
  };
  Coverage coverage;
  const Status listed = admin.queryMessages(query, add, &coverage);
  return listing.finish(checkCoverage(coverage, listed), "no message matches");
}

}  // namespace

Command queryCommand() {
  std::vector<Option> options =
      searchOptions({"-t,--topic", "TOPIC", "Where to look", Option::kRequired});
  options.push_back({"--resend-to", "GROUP", "Deliver what is found to this group again"});
  options.push_back(kYesOption);
  return adminCommand({.name = "query",
                       .summary = "Find stored messages by key, id or time",
                       .options = std::move(options),
                       .run = query,
                       .footer = kTimeHelp});
}

}  // namespace gantry::cli
