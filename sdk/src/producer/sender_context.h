#pragma once

#include <gantry/producer.h>

#include <memory>
#include <mutex>
#include <string>

#include "sdk/src/producer/outcomes.h"
#include "sdk/src/producer/spool/holds.h"
#include "sdk/src/routing/router.h"

namespace gantry::sdk {

/// What the parts of one Sender share. `mutex` guards all of them.
class SenderContext : public std::enable_shared_from_this<SenderContext> {
 public:
  SenderContext(ProducerOptions given, std::shared_ptr<Router> routes, std::string clientName)
      : options(std::move(given)), router(std::move(routes)), name(std::move(clientName)) {}
  virtual ~SenderContext() = default;

  /// Makes `handle` a task for the event loop: it runs under the lock, and endEvent() follows.
  template <typename Handle>
  auto event(Handle handle) {
    return [self = shared_from_this(), handle = std::move(handle)](auto&&... arguments) {
      Runtime::Lock lock(self->mutex);
      handle(arguments...);
      self->endEvent(lock);
    };
  }
  /// Like event(), for a task that does not keep the sender alive, and does nothing once it is
  /// gone.
  template <typename Handle>
  auto weakEvent(Handle handle) {
    return [weak = weak_from_this(), handle = std::move(handle)](auto&&... arguments) {
      if (const auto self = weak.lock()) self->event(handle)(arguments...);
    };
  }

  const ProducerOptions options;
  const std::shared_ptr<Router> router;
  Runtime& runtime = router->runtime();
  const std::string name;
  const std::shared_ptr<CallbackQueue> callbacks =
      std::make_shared<CallbackQueue>(runtime, options.maxBufferedBytes);
  std::mutex mutex;
  SpoolHolds holds;  ///< As the SpoolHandoff last read them.

 private:
  virtual void endEvent(Runtime::Lock& lock) = 0;
};

}  // namespace gantry::sdk
