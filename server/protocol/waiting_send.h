#pragma once

#include <functional>
#include <memory>

#include "server/base/offload.h"
#include "server/broker/broker.h"
#include "server/broker/produce/gzip_sizes.h"

namespace gantry::rpc {

/// A send that may have to wait: for room in the log, and for another
/// thread to measure its gzip bodies.
struct WaitingSend {
  std::shared_ptr<const v1::SendRequest> request;
  Reply<v1::SendResponse> reply;
  Actor actor;
  CallerGone gone;             ///< If so, it is dropped.
  std::function<void()> sent;  ///< Runs once the broker has taken it. It may be null.
  broker::GzipSizes gzipSizes;
};

/// `broker` and `offload` must outlive it.
void sendWhenReady(broker::Broker& broker, const Offload& offload, WaitingSend send);

}  // namespace gantry::rpc
