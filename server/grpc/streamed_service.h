#pragma once

#include <google/protobuf/descriptor.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/server_context.h>

#include <functional>
#include <string>
#include <string_view>

#include "server/grpc/method_rule.h"

namespace gantry::rpc {

/// Asks gRPC for the next call of one method. `tag` completes once its headers have come.
using AwaitCall = std::function<void(grpc::ServerContext*,
                                     grpc::internal::ServerAsyncStreamingInterface*, void* tag)>;

/// A generated service, all of whose methods gRPC takes for streams in both directions. A client
/// sees no difference. gRPC would otherwise receive and parse a request before it shows the
/// headers, by which the caller is authenticated. `Schema` is a service with the same methods.
template <typename Generated, typename Schema = Generated>
class StreamedService final : public Generated::Service {
 public:
  /// `rules` must outlive the service.
  explicit StreamedService(std::span<const MethodRule> rules) : rules_(rules) {
    for (int index = 0; index < schema_->method_count(); ++index) {
      this->MarkMethodStreamed(index, nullptr);
      this->MarkMethodRaw(index);
    }
  }

  [[nodiscard]] std::span<const MethodRule> rules() const { return rules_; }

  AwaitCall awaiting(std::string_view method, grpc::ServerCompletionQueue* queue) {
    const int index = schema_->FindMethodByName(std::string(method))->index();
    return [this, index, queue](grpc::ServerContext* context,
                                grpc::internal::ServerAsyncStreamingInterface* stream, void* tag) {
      this->RequestAsyncBidiStreaming(index, context, stream, queue, queue, tag);
    };
  }

 private:
  std::span<const MethodRule> rules_;
  const google::protobuf::ServiceDescriptor* schema_ =
      google::protobuf::DescriptorPool::generated_pool()->FindServiceByName(
          Schema::service_full_name());
};

}  // namespace gantry::rpc
