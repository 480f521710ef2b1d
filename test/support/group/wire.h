#pragma once

#include "test/support/group/simulated_group.h"

namespace gantry::testing {

/// The simulated clock moves by this much at a time.
inline constexpr std::int64_t kStrideMs = 10;

/// One Follow stream.
struct SimulatedGroup::Wire : StreamWriter<v1::FollowResponse> {
  void write(v1::FollowResponse response) override {
    if (!closed) responses.push_back(std::move(response));
  }
  [[nodiscard]] bool backlogged() const override { return responses.size() > 100; }
  void close() override { closed = true; }

  Replica* slave = nullptr;  ///< Null once it has hung up.
  Replica* master = nullptr;
  ha::Network::Handlers handlers;
  std::deque<v1::FollowRequest> requests;
  std::deque<v1::FollowResponse> responses;
  std::unique_ptr<StreamHandler<v1::FollowRequest>> handler;
  bool closed = false;
  std::int64_t pausedUntilMs = 0;
};

}  // namespace gantry::testing
