#pragma once

#include <gantry/result.h>

#include <functional>
#include <string>
#include <vector>

#include "server/cli/arguments.h"

// To add a command, write a function that returns its Command, declare it at the end of this file
// and list it in main.cc. CMake finds new .cc files in client_commands/ and server_commands/.
//
//   Command pingCommand() {
//     return clientCommand({.name = "ping",
//                           .summary = "Ask the broker for its topics",
//                           .options = {{"--count", "N", "How often (default 1)"}},
//                           .run = ping});
//   }
//
// There, ping() reads `arguments.integer("--count", 1, 100).value_or(1)`, fills its client's
// options with `arguments.applyConnection()` and prints through output.h.
namespace gantry::cli {

struct Option {
  enum Use { kOptional, kRequired, kRepeated };

  /// "--tag", "-t,--topic", or "NAME" for a positional. Arguments knows it by the last of these.
  std::string names;
  /// What the help calls its value. Empty for a flag or a positional. The shell completes FILE,
  /// DIR, TOPIC and GROUP, and the lower-case choices of "first|last|TIME".
  std::string value;
  std::string help;
  Use use = kOptional;
};

struct Command {
  std::string name;
  std::string summary;
  std::vector<Option> options;
  /// An Error is printed and exits with 1. A thrown UsageError exits with 2.
  std::function<Status(const Arguments&)> run;
  /// For a command that only groups others, as `topic` does. It has no `run`.
  std::vector<Command> verbs;
  /// Shown below the options in --help.
  std::string footer;
};

/// Adds what every command that talks to a broker takes: -n, credentials, TLS and --json.
Command clientCommand(Command command);

/// Runs the command that the command line names, and returns the exit code.
int runCommandLine(const std::vector<Command>& commands, int argc, char** argv);

Command serveCommand();
Command brokerCommand();
Command namesrvCommand();
Command configCommand();
Command topicCommand();
Command sendCommand();
Command consumeCommand();
Command queryCommand();
Command traceCommand();
Command groupCommand();
Command dlqCommand();
Command txnCommand();
Command timerCommand();
Command clusterCommand();
Command overviewCommand();  ///< `cluster overview`.
Command benchCommand();
/// Reads `commands` when it runs, so they may include it.
Command completionCommand(const std::vector<Command>& commands);

}  // namespace gantry::cli
