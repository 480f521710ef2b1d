#pragma once

#include <gantry/message.h>
#include <gantry/result.h>

#include <cstdint>
#include <vector>

#include "sdk/src/runtime/clock.h"

namespace gantry::sdk {

/// One of the pull consumer's two modes. Any thread but the event loop may call it.
class PullSource {
 public:
  virtual ~PullSource() = default;

  virtual Result<std::vector<ReceivedMessage>> poll(Deadline deadline) = 0;
  virtual Status commit() = 0;
  /// `queue` names its broker group.
  virtual Status seek(const MessageQueue& queue, std::uint64_t offset) = 0;
  /// Resuming also resumes the queues that were paused singly.
  virtual void setPaused(bool paused) = 0;
  /// Ends waiting polls, and waits a bounded time for the broker. May be called again.
  virtual void shutdown(bool commitPolled) = 0;
};

}  // namespace gantry::sdk
