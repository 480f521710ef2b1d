#pragma once

#include <absl/functional/any_invocable.h>

#include <memory>
#include <string>

#include "gantry/v1/consumer.pb.h"
#include "sdk/src/message/received_batch.h"
#include "sdk/src/routing/router.h"

namespace gantry::sdk {

/// Gets the messages of deliveries that name a slave in place of carrying them. If that slave
/// fails, all reads go to the master for kSlaveShunTime. Lives on the event loop.
class RemoteReader : public std::enable_shared_from_this<RemoteReader> {
 public:
  using Messages = Result<std::shared_ptr<const ReceivedBatch>>;
  using Done = absl::AnyInvocable<void(Messages)>;

  RemoteReader(std::shared_ptr<Router> router, std::string topic, std::string broker)
      : router_(std::move(router)), topic_(std::move(topic)), broker_(std::move(broker)) {}

  /// Calls `done` once, with exactly the delivery's messages or with an error.
  void read(const v1::Delivery& delivery, ChannelPtr master, Done done);

 private:
  void readFrom(const ChannelPtr& replica, const v1::ReadRequest& request, Done done);

  const std::shared_ptr<Router> router_;
  Runtime& runtime_ = router_->runtime();
  const std::string topic_;
  const std::string broker_;
  ChannelPtr slave_;  ///< Keeps the connection between deliveries.
  Deadline shunnedUntil_ = Deadline::min();
};

}  // namespace gantry::sdk
