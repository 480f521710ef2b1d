#pragma once

#include <grpcpp/resource_quota.h>

#include <cstddef>

namespace gantry::rpc {

/// Bounds the buffers in which gRPC keeps what it has received and no call has read. Near the bound
/// gRPC narrows its flow-control windows. At it, it closes idle connections and then ends calls.
///
/// gRPC counts its own state towards the same quota, so the quota grows with the admitted
/// connections and streams.
class TransportMemory {
 public:
  explicit TransportMemory(std::size_t bufferBytes) : bufferBytes_(bufferBytes) { fit(0, 0); }

  [[nodiscard]] const grpc::ResourceQuota& quota() const { return quota_; }

  void fit(std::size_t connections, std::size_t streams) {
    constexpr std::size_t kStep = 4 << 20;
    const std::size_t state = connections * (64 << 10) + streams * (32 << 10);
    const std::size_t bytes = bufferBytes_ + (state / kStep + 1) * kStep;
    if (bytes != bytes_) quota_.Resize(bytes_ = bytes);
  }

 private:
  std::size_t bufferBytes_;
  std::size_t bytes_ = 0;
  grpc::ResourceQuota quota_;
};

}  // namespace gantry::rpc
