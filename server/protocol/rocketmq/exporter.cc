#include "server/protocol/rocketmq/exporter.h"

#include <string_view>

#include "wire/compression.h"

namespace gantry::rpc::rocketmq {
namespace {

/// Whether the message's body takes about a millisecond at most to expand and to digest.
bool isQuickToExport(const v1::Message& message) {
  constexpr std::size_t kQuickBytes = 256 << 10;
  constexpr std::size_t kQuickGzipBytes = 1 << 10;  // Gzip expands a thousandfold at most.
  const std::string_view body = message.body();
  if (message.compression() == v1::COMPRESSION_GZIP) return body.size() <= kQuickGzipBytes;
  return body.size() <= kQuickBytes &&
         wire::expandedSize(message.compression(), body, kQuickBytes) <= kQuickBytes;
}

}  // namespace

std::function<void()> Exporter::prepare(v1::StoredMessage& stored) {
  if (prepared_ || isQuickToExport(stored.message())) return nullptr;
  prepared_ = std::make_shared<Prepared>();
  prepared_->stored.Swap(&stored);
  return [prepared = prepared_, recipient = recipient_] {
    prepared->plainBytes = exportMessage(prepared->stored, *recipient, prepared->out);
  };
}

Result<std::size_t> Exporter::take(v1::StoredMessage& stored, mq::Message& out) {
  if (!prepared_) return exportMessage(stored, *recipient_, out);
  const std::shared_ptr<Prepared> prepared = std::exchange(prepared_, nullptr);
  stored.Swap(&prepared->stored);
  out.Swap(&prepared->out);
  return prepared->plainBytes;
}

}  // namespace gantry::rpc::rocketmq
