// The one file that binds the command table to CLI11, which is slow to compile.
#include "server/cli/command.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gantry/version.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>

#include "server/cli/output.h"

namespace gantry::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

bool isFlag(const Option& option) { return option.names.starts_with('-') && option.value.empty(); }

std::string longName(const Option& option) {
  return option.names.substr(option.names.rfind(',') + 1);
}

void declare(const Command& command, CLI::App& app) {
  app.footer(command.footer);
  app.require_subcommand(0, 1);
  for (const Option& option : command.options) {
    if (isFlag(option)) {
      app.add_flag(option.names)->description(option.help)->disable_flag_override();
      continue;
    }
    CLI::Option* added = app.add_option(option.names)->description(option.help);
    added->type_name(option.value)->required(option.use == Option::kRequired);
    if (option.use == Option::kRepeated) added->take_all();
  }
  for (const Command& verb : command.verbs) {
    declare(verb, *app.add_subcommand(verb.name, verb.summary));
  }
}

/// As far down the tree of commands as the command line went.
struct Chosen {
  const Command* command;
  const CLI::App* app;
  std::string path;
};

Chosen findChosen(const Command& root, const CLI::App& app) {
  Chosen chosen{&root, &app, root.name};
  while (!chosen.app->get_subcommands().empty()) {
    chosen.app = chosen.app->get_subcommands().front();
    chosen.command =
        &*std::ranges::find(chosen.command->verbs, chosen.app->get_name(), &Command::name);
    chosen.path += " " + chosen.command->name;
  }
  return chosen;
}

Status run(const Chosen& chosen) {
  if (!chosen.command->run) {
    std::vector<std::string> names;
    std::ranges::transform(chosen.command->verbs, std::back_inserter(names), &Command::name);
    throw UsageError(fmt::format("a command is required: {}", fmt::join(names, ", ")));
  }
  Arguments::Values values;
  for (const Option& option : chosen.command->options) {
    const CLI::Option* given = chosen.app->get_option(longName(option));
    if (given->count() == 0) continue;
    if (given->count() > 1 && option.use != Option::kRepeated && !isFlag(option)) {
      throw UsageError(fmt::format("{} is given more than once", longName(option)));
    }
    values[longName(option)] = given->results();
  }
  const Status status = chosen.command->run(Arguments(std::move(values)));
  const Status flushed = flushOutput();
  return status ? flushed : status;
}

/// The arguments from last to first, as CLI11 takes them. "--tag=" becomes an option and an empty
/// value, because CLI11 would take the next argument for its value.
std::vector<std::string> wordsFrom(int argc, const char* const* argv) {
  std::vector<std::string> words;
  bool amongOptions = true;
  for (int index = 1; index < argc; ++index) {
    std::string& word = words.emplace_back(argv[index]);
    amongOptions = amongOptions && word != "--";
    if (amongOptions && word.starts_with("--") && word.find('=') == word.size() - 1) {
      word.pop_back();
      words.emplace_back();
    }
  }
  std::ranges::reverse(words);
  return words;
}

/// Blanks the values of options and settings that name a secret or a password, which every user of
/// the machine could otherwise read in the process list.
void blankSecrets(int argc, char** argv) {
  bool isSecret = false;
  for (int index = 1; index < argc; ++index) {
    const std::span<char> word(argv[index], std::strlen(argv[index]));
    const std::string lower = absl::AsciiStrToLower(argv[index]);
    const std::size_t name = std::min(lower.find("secret"), lower.find("password"));
    const std::size_t equals = lower.find('=', name);
    if (isSecret || equals != std::string::npos) {
      std::ranges::fill(word.subspan(isSecret ? 0 : equals + 1), '\0');
    }
    isSecret = !isSecret && lower.starts_with("--") && name != std::string::npos &&
               equals == std::string::npos;
  }
}

/// CLI11 quotes all that it did not expect, and so the value of a misplaced or misspelt secret key.
std::string describeExtras(const CLI::App& app, const CLI::ExtrasError& error,
                           const std::vector<std::string>& words) {
  const auto namesSecret = [](const std::string& word) {
    return word.starts_with('-') && absl::StrContains(absl::AsciiStrToLower(word), "secret");
  };
  if (std::ranges::none_of(words, namesSecret)) return error.what();
  std::string text = "an argument was not expected, and values are not shown beside a secret key";
  bool isSecret = false;
  for (const std::string& word : app.remaining(/*recurse=*/true)) {
    if (word.starts_with("--") && !isSecret) text += ": " + word.substr(0, word.find('='));
    isSecret = namesSecret(word);
  }
  return text;
}

int reportWrongUsage(const Chosen& chosen, std::string_view cause) {
  printNotice(fmt::format("{} (see '{} --help')", cause, chosen.path));
  return kWrongUsage;
}

}  // namespace

Command clientCommand(Command command) {
  command.run = [run = std::move(command.run)](const Arguments& arguments) {
    // gRPC would print each failed TLS handshake, which the SDK explains once.
    setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);
    return run(arguments);
  };
  command.options.push_back(
      {"-n,--namesrv", "ADDR[;ADDR]",
       fmt::format("The name servers, or a broker (default $NAMESRV_ADDR, else {})",
                   kDefaultAddress)});
  command.options.insert(
      command.options.end(),
      {{"--access-key", "KEY", "The account (default $GANTRY_ACCESS_KEY)"},
       {"--secret-key", "KEY", "Its secret (default $GANTRY_SECRET_KEY)"},
       {"--tls", "", "Use TLS, as each --tls-* option implies (default $GANTRY_TLS)"},
       {"--tls-ca", "FILE", "Whom to trust (default $GANTRY_TLS_CA, else the system's)"},
       {"--tls-certificate", "FILE", "For mutual TLS (default $GANTRY_TLS_CERTIFICATE)"},
       {"--tls-key", "FILE", "That certificate's key (default $GANTRY_TLS_KEY)"},
       {"--tls-server-name", "NAME",
        "The name in the servers' certificates (default $GANTRY_TLS_SERVER_NAME, else the host)"},
       {"--tls-no-verify", "", "Trust any server (default $GANTRY_TLS_NO_VERIFY)"},
       {"--json", "", "Print one JSON object a line"}});
  return command;
}

int runCommandLine(const std::vector<Command>& commands, int argc, char** argv) {
  const std::vector<std::string> words = wordsFrom(argc, argv);
  blankSecrets(argc, argv);
  const Command root{.name = "gantry",
                     .verbs = commands,
                     .footer = "Exit codes: 0 for success, 1 for a failure, 2 for wrong usage."};
  CLI::App app("GantryMQ: a message broker, and the tools to use it.", root.name);
  app.set_version_flag("--version", "gantry " GANTRY_VERSION);
  app.get_formatter()->column_width(32);
  declare(root, app);
  try {
    app.parse(std::vector(words));
    const Status status = run(findChosen(root, app));
    if (status) return 0;
    printNotice(status.error().message());
  } catch (const CLI::Success& helpOrVersion) {
    return app.exit(helpOrVersion);
  } catch (const CLI::ExtrasError& error) {
    return reportWrongUsage(findChosen(root, app), describeExtras(app, error, words));
  } catch (const CLI::ParseError& error) {
    return reportWrongUsage(findChosen(root, app), error.what());
  } catch (const UsageError& error) {
    return reportWrongUsage(findChosen(root, app), error.what());
  } catch (const std::exception& error) {
    printNotice(error.what());
  }
  return kFailure;
}

}  // namespace gantry::cli
