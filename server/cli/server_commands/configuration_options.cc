#include "server/cli/server_commands/configuration_options.h"

namespace gantry::cli {

std::vector<Option> configurationOptions() {
  return {{"-c,--config", "FILE", "Read settings from a broker.conf"},
          {"--set", "KEY=VALUE", "A setting, which overrides the file. May be repeated",
           Option::kRepeated}};
}

config::Configuration configurationFrom(const Arguments& arguments, config::ServerKind kind) {
  constexpr std::size_t kMaxFileBytes = 1 << 20;
  config::Configuration configuration(kind);
  if (arguments.has("--config")) {
    const std::string path = arguments.text("--config");
    configuration.read(path, config::readSmallFile(path, kMaxFileBytes));
  }
  for (const std::string_view text : arguments.list("--set")) {
    const std::size_t equals = text.find('=');
    // The text is not repeated, since it may be a password.
    if (equals == std::string_view::npos)
      throw UsageError("--set: it is not of the form KEY=VALUE");
    configuration.set("--set", text.substr(0, equals), text.substr(equals + 1));
  }
  if (arguments.has("--data")) {
    configuration.set("--data", "storePathRootDir", arguments.text("--data"));
  }
  if (arguments.has("--namesrv"))
    configuration.set("--namesrv", "namesrvAddr", arguments.endpoint());
  return configuration;
}

}  // namespace gantry::cli
