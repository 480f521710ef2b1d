#include "server/reports/trace.h"

#include <fmt/format.h>

#include "server/cli/client.h"
#include "server/cli/client_commands/query.h"
#include "server/cli/output.h"
#include "wire/rules.h"

namespace gantry::cli {
namespace {

/// A list of remarks, which leaves out those that have nothing to say.
class Remarks {
 public:
  Remarks& add(std::string_view label, std::string_view value) {
    if (value.empty()) return *this;
    text_.append(text_.empty() ? "" : ", ").append(label).append(value);
    return *this;
  }
  Remarks& add(std::string_view label, std::uint32_t count) {
    return add(label, count == 0 ? "" : std::to_string(count));
  }
  Remarks& add(std::string_view label, std::optional<std::chrono::system_clock::time_point> time) {
    return add(label, time ? formatTime(*time) : "");
  }
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string text_;
};

void printGroups(const std::vector<GroupTrace>& groups) {
  Table table({"GROUP", "STATE", "DETAILS"});
  for (const GroupTrace& group : groups) {
    Remarks remarks;
    remarks.add("", group.reason).add("with ", group.member).add("attempts ", group.attempts);
    remarks.add("next at ", group.nextAttemptTime).add("dead-lettered at ", group.deadTime);
    remarks.add("", group.resent ? "resent" : "").add("last error: ", group.lastError);
    table.add({group.group, std::string(nameOf(group.state)), remarks.text()});
  }
  table.print("  ");
}

void printTimeline(const std::vector<TraceEvent>& timeline) {
  Table table({"TIME", "EVENT", "GROUP", "DETAILS"});
  for (const TraceEvent& event : timeline) {
    const std::chrono::duration<double, std::milli> took = event.duration;
    Remarks remarks;
    remarks.add("attempt ", event.attempt).add("", event.result);
    remarks.add("", event.fromCheck ? "after a check" : "");
    remarks.add("took ", event.fromClient ? fmt::format("{:.3f}ms", took.count()) : "");
    remarks.add("client ", event.client).add("account ", event.account).add("error: ", event.error);
    table.add({formatTime(event.time), event.event, event.group, remarks.text()});
  }
  table.print("  ");
}

void printTrace(const MessageTrace& trace, bool namesBroker) {
  const ReceivedMessage& message = trace.message;
  const bool stored = trace.state == MessageTrace::State::kStored;
  Remarks place;
  place.add("topic ", message.topic()).add("broker ", namesBroker ? message.broker() : "");
  if (stored) place.add("queue ", fmt::format("{}, offset {}", message.queue(), message.offset()));
  printLine(
      wire::escaped(fmt::format("{}  {}  {}", message.id(), nameOf(trace.state), place.text())));

  const auto printField = [](std::string_view label, std::string_view text) {
    if (!text.empty()) printLine(fmt::format("  {:<13}{}", label, wire::escaped(text)));
  };
  printField("note", trace.reason);
  printField("keys", joinedKeys(message));
  printField("tag", message.tag());
  printField("due", message.dueTime() ? formatTime(*message.dueTime()) : "");
  printField("transaction", message.transactionId());
  printField("recall with", trace.recallHandle);
  printField("traceparent", message.traceContext());
  printField("body", wire::quoted(message.body()));
  if (stored && trace.groups.empty()) printField("groups", "none");
  if (!trace.groups.empty()) printGroups(trace.groups);
  printTimeline(trace.timeline);
  if (trace.truncated) printField("truncated", "its history is too long to show in full");
}

Status trace(const Arguments& arguments) {
  const MessageQuery query = queryFrom(arguments);
  if (query.topic.empty() && query.id.empty() && query.key.empty()) {
    throw UsageError("--since without --key or --id needs --topic");
  }
  const std::int64_t max = maxFrom(arguments);
  AdminClient admin = connectAdmin(arguments);
  const auto column = BrokerColumn::of(admin);
  if (!column) return column.error();
  std::int64_t printed = 0;
  const auto print = [&](const MessageTrace& found) {
    if (arguments.json()) {
      printLine(traceJson(found));
    } else {
      if (printed > 0) printLine("");
      printTrace(found, column->shown());
    }
    return ++printed < max && flushOutput().ok();
  };
  Coverage coverage;
  const Status traced = admin.traceMessages(query, print, &coverage);
  Status covered = checkCoverage(coverage, traced);
  if (covered && printed == 0 && !arguments.json()) printNotice("no message matches");
  return covered;
}

}  // namespace

Command traceCommand() {
  return adminCommand(
      {.name = "trace",
       .summary = "Show what became of messages, in every group",
       .options = searchOptions(
           {"-t,--topic", "TOPIC", "Where to look (default, with a key or an id: all topics)"}),
       .run = trace,
       .footer = kTimeHelp});
}

}  // namespace gantry::cli
