#pragma once

#include <functional>
#include <memory>
#include <string>

#include "gantry/v1/replication.pb.h"

namespace gantry::ha {

/// How a slave reaches its master: gRPC, or a simulation of it.
class Network {
 public:
  /// A Follow stream. It waits for a connection without limit. Destroying it breaks it.
  class Link {
   public:
    virtual ~Link() = default;
    virtual void write(v1::FollowRequest request) = 0;
  };
  /// The handlers run on the broker's thread, never within a call, and may destroy their link.
  struct Handlers {
    std::function<void(const v1::FollowResponse&)> onMessage;
    std::function<void(const std::string& why)> onClosed;
  };

  virtual ~Network() = default;
  virtual std::unique_ptr<Link> dial(const std::string& address, Handlers handlers) = 0;
};

}  // namespace gantry::ha
