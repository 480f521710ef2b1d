#include "server/cli/client_commands/reading.h"

#include <fmt/format.h>
#include <gantry/log.h>

#include <algorithm>

#include "server/cli/client.h"
#include "server/cli/output.h"
#include "wire/rules.h"

namespace gantry::cli {
namespace {

constexpr std::chrono::seconds kDefaultTimeout(5);

MessageSelector selectorFrom(const Arguments& arguments) {
  arguments.allowOneOf({"--tag", "--sql"});
  if (arguments.has("--sql")) return MessageSelector::bySql(arguments.text("--sql"));
  return MessageSelector::byTag(arguments.text("--tag"));
}

}  // namespace

Reading::Reading(const Arguments& arguments)
    : topic(arguments.text("--topic")),
      selector(selectorFrom(arguments)),
      from(arguments.text("--from")),
      json(arguments.json()),
      max(arguments.integer("--max", 1, INT64_MAX)),
      idle(arguments.duration("--idle")),
      timeout(arguments.timeout().value_or(kDefaultTimeout)) {
  arguments.applyConnection(options);
  options.requestTimeout = std::min(timeout, options.requestTimeout);
  // An unset variable in `-g "$GROUP"` must not turn consuming into peeking.
  options.group = arguments.nonEmptyText("--group");
  options.startPosition = arguments.position("--from").value_or(StartPosition::last());
  options.enableMsgTrace = arguments.has("--trace");
}

std::string Reading::lineOf(const ReceivedMessage& message) const {
  std::string line = json ? messageJson(message).text() : std::string(message.body());
  if (outputIsTerminal()) line = wire::escaped(line);
  return line;
}

void Reading::warnIfResuming() const {
  if (from.empty() || options.group.empty()) return;
  AdminClient admin(AdminOptions{static_cast<const ClientOptions&>(options)});
  // Whatever fails here fails the reading too, which reports it.
  const Result<bool> subscribed = isSubscribed(admin, options.group, topic);
  if (!subscribed || !*subscribed) return;
  // The SDK would say the same in its own terms.
  setLogSink([](LogLevel level, std::string_view line) {
    if (line.find("resumes from its stored position") != std::string_view::npos) return;
    printNotice(fmt::format("{}: {}", toString(level), line));
  });
  printNotice(fmt::format(
      "--from {0} has no effect: group {1} resumes at its stored position in {2}. To move that, "
      "run `gantry group reset {1} -t {2} --to {0}`. To look without a group, leave out -g",
      from, options.group, topic));
}

}  // namespace gantry::cli
