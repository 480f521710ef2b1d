#include <fmt/format.h>

#include "server/cli/client.h"
#include "server/cli/output.h"
#include "wire/rules.h"

namespace gantry::cli {
namespace {

Status show(const Arguments& arguments) {
  Coverage coverage;
  const auto replicas = connectAdmin(arguments).describeCluster(&coverage);
  if (!replicas) return replicas.error();
  Listing listing(arguments,
                  {"BROKER", "ADDRESS", "ROLE", "IN SYNC", "LAG BYTES", "EPOCH", "ID", "TROUBLE"});
  for (const ReplicaInfo& replica : *replicas) {
    listing.add(replicaJson(replica),
                {replica.broker, replica.address, roleOf(replica), yesOrNo(replica.inSync),
                 replica.lagBytes ? std::to_string(*replica.lagBytes) : "",
                 replica.reachable ? std::to_string(replica.epoch) : "",
                 replica.reachable ? idOf(replica) : "", replica.trouble});
  }
  // This command exists to report broker groups that are down, so they are no failure.
  for (const auto& [broker, cause] : coverage.missing) {
    printNotice(fmt::format("broker group {} is down: {}", wire::quoted(broker), cause.message()));
  }
  return listing.finish({}, "there are no replicas");
}

Status printMaster(const Arguments& arguments, const Result<ReplicaInfo>& master) {
  if (!master) return master.error();
  printResult(arguments, replicaJson(*master),
              fmt::format("{} is the master of {}, in epoch {}", master->address, master->broker,
                          master->epoch));
  if (!master->trouble.empty() && !arguments.json()) {
    printLine(wire::escaped("trouble: " + master->trouble));
  }
  return {};
}

Status transfer(const Arguments& arguments) {
  const std::string broker = arguments.nonEmptyText("BROKER");
  const std::string to = arguments.nonEmptyText("--to");
  return printMaster(arguments, connectAdmin(arguments).transferMaster(broker, to));
}

Status promote(const Arguments& arguments) {
  const Promotion promotion{.alone = arguments.has("--alone"), .force = arguments.has("--force")};
  const std::string address = arguments.text("ADDRESS");
  const std::string action =
      fmt::format("make {} the master{}, and lose the messages that it lacks", address,
                  promotion.force ? " without checking for a better one" : "");
  if (Status confirmed = confirmOnTerminal(arguments, action); !confirmed) return confirmed;
  return printMaster(arguments, connectAdmin(arguments).promote(address, promotion));
}

Status rejoin(const Arguments& arguments) {
  const std::string address = arguments.text("ADDRESS");
  const std::string action =
      fmt::format("drop for good the messages that {} has and its master lacks", address);
  if (Status confirmed = confirm(arguments, action); !confirmed) return confirmed;
  if (Status rejoined = connectAdmin(arguments).rejoin(address); !rejoined) return rejoined;
  printResult(arguments, JsonObject().add("address", address).add("rejoined", true),
              address + " may follow its master again");
  return {};
}

/// The operand is a replica's address, or else a broker group's name.
Status forget(const Arguments& arguments) {
  const std::string name = arguments.text("ADDRESS");
  const bool isReplica = name.find(':') != std::string::npos;
  const std::string action =
      isReplica ? fmt::format("stop counting {} as a replica of its group", name)
                : fmt::format(
                      "stop waiting for broker group {}, and let its topics be created anew", name);
  if (Status confirmed = confirm(arguments, action); !confirmed) return confirmed;
  AdminClient admin = connectAdmin(arguments);
  Status forgot = isReplica ? admin.forgetReplica(name) : admin.forgetBroker(name);
  if (!forgot) return forgot;
  printResult(arguments,
              JsonObject().add(isReplica ? "address" : "broker", name).add("forgotten", true),
              name + " is forgotten");
  return {};
}

}  // namespace

Command clusterCommand() {
  const Option address = {"ADDRESS", "", "The replica, from cluster show", Option::kRequired};
  const Option gone = {"ADDRESS", "", "The replica, or the name of the group", Option::kRequired};
  const Option broker = {"BROKER", "", "The broker group, if there are several and no --to"};
  const Option to = {"--to", "ADDRESS", "The successor (default: the slave furthest along)"};
  const Option alone = {"--alone", "", "With fixed roles: take sends until a slave has caught up"};
  const Option force = {"--force", "", "Do not check for a master, or a replica that has more"};
  return {
      .name = "cluster",
      .summary = "Show rates, lag and replicas, and change which is the master",
      .verbs = {
          adminCommand({"show", "Show each replica's role, lag and trouble", {}, show}),
          overviewCommand(),
          adminCommand({"transfer", "Have a master hand over to a slave", {broker, to}, transfer}),
          adminCommand({"promote",
                        "Make a slave the master of a group that has lost its own",
                        {address, alone, force, kYesOption},
                        promote}),
          adminCommand({"rejoin",
                        "Let a diverged replica drop what its master lacks",
                        {address, kYesOption},
                        rejoin}),
          adminCommand({"forget",
                        "Stop waiting for a replica or a broker group that is gone for good",
                        {gone, kYesOption},
                        forget}),
      }};
}

}  // namespace gantry::cli
