#include "server/broker/produce/gzip_sizes.h"

#include <absl/hash/hash.h>

#include <vector>

#include "wire/compression.h"
#include "wire/message_view.h"
#include "wire/rules.h"

namespace gantry::broker {

void GzipSizes::measure(const v1::SendRequest& request, std::size_t maxBodyBytes) {
  needsMeasuring_ = false;
  measured_.emplace();
  std::uint64_t total = 0;
  const auto add = [&](std::uint32_t compression, std::string_view body) {
    if (compression != v1::COMPRESSION_GZIP || total > maxBodyBytes + wire::kBatchAllowanceBytes) {
      return;
    }
    const std::uint64_t size = wire::expandedSize(compression, body, maxBodyBytes);
    measured_->emplace(absl::Hash<std::string_view>()(body), size);
    total += size;
  };
  for (const v1::Message& message : request.messages()) add(message.compression(), message.body());
  const auto batch = wire::splitBatch(request.batch(), wire::kMaxBatchMessages);
  for (const std::string_view encoded : batch.value_or(std::vector<std::string_view>())) {
    wire::MessageView message;
    if (wire::parseMessage(encoded, message)) add(message.compression, message.body);
  }
}

std::optional<std::uint64_t> GzipSizes::sizeOf(std::string_view body) {
  if (measured_) {
    const auto found = measured_->find(absl::Hash<std::string_view>()(body));
    return found != measured_->end() ? std::optional(found->second) : std::nullopt;
  }
  if (body.size() <= inputLeft_) {
    inputLeft_ -= body.size();
    const std::uint64_t size = wire::expandedSize(v1::COMPRESSION_GZIP, body, outputLeft_);
    if (size <= outputLeft_) {
      outputLeft_ -= size;
      return size;
    }
  }
  needsMeasuring_ = true;
  return std::nullopt;
}

}  // namespace gantry::broker
