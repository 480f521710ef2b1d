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
  CallerGone gone;             ///< The send is dropped if its caller is gone.
  std::function<void()> sent;  ///< Runs once the broker has taken the send. May be null.
  broker::GzipSizes gzipSizes;
};

/// `broker` and `offload` must outlive the send.
void sendWhenReady(broker::Broker& broker, const Offload& offload, WaitingSend send);

}  // namespace gantry::rpc
