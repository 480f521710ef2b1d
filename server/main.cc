#include <absl/synchronization/mutex.h>
#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include "server/cli/command.h"
#include "server/cli/server_commands/store.h"

namespace {

/// A standard stream that is closed would hand its number to the next file or socket opened, and
/// output would end up in there. This takes the number, and keeps the stream failing.
void occupyClosedStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

/// main() is too late: a shared library opens a descriptor as it loads.
[[gnu::used,
  gnu::section(".preinit_array")]] void (*const kBeforeLibraries)() = occupyClosedStreams;

}  // namespace

int main(int argc, char** argv) {
  // By default glibc maps and unmaps each batch's buffer, which halves throughput.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  // Debian's Abseil tracks the order of all of gRPC's locks, at about a sixth of each call's cost.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  using namespace gantry::cli;
  std::vector<Command> commands = {
      serveCommand(), brokerCommand(),  namesrvCommand(), configCommand(),
      topicCommand(), sendCommand(),    consumeCommand(), queryCommand(),
      traceCommand(), groupCommand(),   dlqCommand(),     txnCommand(),
      timerCommand(), clusterCommand(), storeCommand(),   benchCommand(),
  };
  commands.push_back(completionCommand(commands));
  return runCommandLine(commands, argc, argv);
}
