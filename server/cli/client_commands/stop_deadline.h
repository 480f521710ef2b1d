#pragma once

#include <chrono>
#include <string>
#include <thread>

#include "server/cli/events.h"

namespace gantry::cli {

/// Keeps SIGINT and SIGTERM effective around calls that may block. If this object still exists
/// `grace` after the signal, it prints `notice` and ends the process with a failure.
class StopDeadline {
 public:
  StopDeadline(const StopSignal& stop, std::chrono::milliseconds grace, std::string notice);
  ~StopDeadline() { done_.signal(); }

 private:
  Wakeup done_;
  std::jthread watcher_;
};

}  // namespace gantry::cli
