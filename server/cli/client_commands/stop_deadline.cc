#include "server/cli/client_commands/stop_deadline.h"

#include <cstdlib>
#include <utility>

#include "server/cli/output.h"

namespace gantry::cli {

StopDeadline::StopDeadline(const StopSignal& stop, std::chrono::milliseconds grace,
                           std::string notice)
    : watcher_([this, &stop, grace, notice = std::move(notice)] {
        waitReadable({done_.descriptor(), stop.descriptor()});
        if (waitReadable({done_.descriptor()}, grace)[0]) return;
        printNotice(notice);
        std::_Exit(EXIT_FAILURE);
      }) {}

}  // namespace gantry::cli
