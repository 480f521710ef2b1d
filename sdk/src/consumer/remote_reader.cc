#include "sdk/src/consumer/remote_reader.h"

#include <fmt/core.h>

#include <utility>

#include "sdk/src/consumer/membership.h"
#include "sdk/src/runtime/logging.h"
#include "wire/rules.h"

namespace gantry::sdk {
namespace {

bool answers(const ReceivedBatch& batch, const v1::ReadRequest& request) {
  const std::uint64_t first = request.from(0).offset();
  return batch.size() == request.max_messages() && batch.size() > 0 &&
         batch.stored(0).offset == first &&
         batch.stored(batch.size() - 1).offset == first + batch.size() - 1;
}

}  // namespace

void RemoteReader::read(const v1::Delivery& delivery, ChannelPtr master, Done done) {
  v1::ReadRequest request;
  request.set_topic(topic_);
  request.set_max_messages(static_cast<std::uint32_t>(delivery.attempts_size()));
  v1::QueueOffset& from = *request.add_from();
  from.set_queue(static_cast<std::uint32_t>(delivery.lane()));
  from.set_offset(delivery.remote().offset());

  if (!slave_ || slave_->address != delivery.remote().address()) {
    slave_ = router_->channelTo(delivery.remote().address());
    shunnedUntil_ = Deadline::min();
  }
  if (runtime_.now() < shunnedUntil_) return readFrom(master, request, std::move(done));
  readFrom(
      slave_, request,
      [this, request, master = std::move(master),
       done = std::move(done)](Messages messages) mutable {
        if (messages || messages.error().code() == ErrorCode::kCancelled) {
          return done(std::move(messages));
        }
        if (std::exchange(shunnedUntil_, runtime_.deadlineAfter(kSlaveShunTime)) < runtime_.now()) {
          log(LogLevel::kWarning,
              fmt::format("reading topic {} from the master, because its slave failed: {}",
                          wire::quoted(topic_), messages.error().message()));
        }
        readFrom(master, request, std::move(done));
      });
}

void RemoteReader::readFrom(const ChannelPtr& replica, const v1::ReadRequest& request, Done done) {
  router_->caller().callAsync<v1::ReadResponse>(
      replica, kRead, request,
      {router_->requestDeadline(), CallKind::kReadOnly, /*waitForConnection=*/false},
      [self = shared_from_this(), replica, request,
       done = std::move(done)](Result<v1::ReadResponse> response) mutable {
        if (!response) return done(response.error());
        Messages messages = ReceivedBatch::parse(
            self->topic_, std::move(*response->mutable_batch()), self->broker_);
        if (!messages || answers(**messages, request)) return done(std::move(messages));
        done(Error(ErrorCode::kUnavailable, replica->address + " lacks some of the messages."));
      });
}

}  // namespace gantry::sdk
