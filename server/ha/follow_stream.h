#pragma once

#include <functional>
#include <memory>

#include "server/ha/feed.h"
#include "wire/errors.h"

namespace gantry::ha {

/// The serving end of `ReplicationService.Follow`: a hello, and then confirmations for its feed.
class FollowStream final : public StreamHandler<v1::FollowRequest> {
 public:
  using Admit = std::function<Result<std::shared_ptr<Feed>>(const v1::FollowRequest::Hello&)>;

  FollowStream(std::shared_ptr<Feed::Writer> peer, Admit admit)
      : peer_(std::move(peer)), admit_(std::move(admit)) {}
  ~FollowStream() override {
    if (feed_) feed_->lose();
  }

  void read(const v1::FollowRequest& request) override {
    if (feed_ && request.has_room()) {
      feed_->noteRoom({request.room().free(), request.room().with_reserve()});
    }
    if (feed_) return feed_->confirm(LogOffset{request.confirmed()});
    if (!admit_) return;
    Result<std::shared_ptr<Feed>> admitted = std::exchange(admit_, nullptr)(request.hello());
    if (admitted) {
      feed_ = std::move(*admitted);
    } else {
      peer_->write(wire::refusal<v1::FollowResponse>(admitted.error()));
      peer_->close();
    }
  }
  void drained() override {
    if (feed_) feed_->lose();
    peer_->close();
  }

 private:
  std::shared_ptr<Feed::Writer> peer_;
  Admit admit_;
  std::shared_ptr<Feed> feed_;
};

}  // namespace gantry::ha
