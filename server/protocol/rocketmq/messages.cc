#include "server/protocol/rocketmq/messages.h"

#include <fmt/format.h>
#include <openssl/evp.h>
#include <zlib.h>

#include <array>
#include <memory>
#include <new>

#include "server/protocol/rocketmq/names.h"
#include "server/protocol/rocketmq/times.h"
#include "wire/compression.h"
#include "wire/rules.h"

namespace gantry::rpc::rocketmq {
namespace {

/// gRPC's default limit of a frame, less room for the digest and a handle or a transaction's id.
constexpr std::size_t kSmallFrameBytes = (4 << 20) - 512;

bool beginsAsGzip(std::string_view body) { return body.starts_with("\x1f\x8b"); }
bool beginsAsZstd(std::string_view body) { return body.starts_with("\x28\xb5\x2f\xfd"); }
bool beginsAsZlib(std::string_view body) {
  const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(body[at]); };
  return body.size() >= 2 && (byte(0) & 0x0f) == Z_DEFLATED && (byte(0) * 256 + byte(1)) % 31 == 0;
}

std::string gzip(std::string& body) {
  constexpr int kGzipWindow = MAX_WBITS + 16;
  z_stream stream{};
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, kGzipWindow, MAX_MEM_LEVEL,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  const std::unique_ptr<z_stream, decltype(&deflateEnd)> cleanup(&stream, deflateEnd);
  std::string out(deflateBound(&stream, body.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(body.data());
  stream.avail_in = static_cast<uInt>(body.size());
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = static_cast<uInt>(out.size());
  deflate(&stream, Z_FINISH);  // With room for the bound, one call does it all.
  out.resize(stream.total_out);
  return out;
}

/// The clients disagree on how CRC32 is written, and all read upper-case MD5.
void setDigest(std::string_view body, mq::Digest& digest) {
  // Looking the algorithm up takes longer than a small body's digest. It is not for security.
  static EVP_MD* const kMd5 = EVP_MD_fetch(nullptr, "MD5", "-fips");
  std::array<unsigned char, 16> sum{};
  if (EVP_Digest(body.data(), body.size(), sum.data(), nullptr, kMd5, nullptr) != 1) {
    return;  // Clients accept a digest of no type.
  }
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  digest.set_type(mq::MD5);
  std::string& text = *digest.mutable_checksum();
  text.reserve(2 * sum.size());
  for (const unsigned char byte : sum) text.append({kDigits[byte >> 4], kDigits[byte & 0xf]});
}

/// For a client that takes only small frames. `out` is complete but for its digest.
Result<std::size_t> fitSmallFrame(bool readsGzip, mq::Message& out) {
  const std::size_t plainBytes = out.body().size();
  if (out.ByteSizeLong() > kSmallFrameBytes && readsGzip) {
    out.set_body(gzip(*out.mutable_body()));
    out.mutable_system_properties()->set_body_encoding(mq::GZIP);
  }
  if (out.ByteSizeLong() <= kSmallFrameBytes) return plainBytes;
  return Error(ErrorCode::kMessageTooLarge,
               fmt::format("the body is {} bytes, and the Node.js and Rust clients take no message "
                           "of 4 MiB with its properties. Consume it with another client",
                           plainBytes));
}

Result<std::size_t> exportBody(v1::Message& message, const Recipient& recipient, mq::Message& out) {
  mq::SystemProperties& system = *out.mutable_system_properties();
  out.set_body(std::move(*message.mutable_body()));
  system.set_body_encoding(mq::IDENTITY);
  if (message.compression() != v1::COMPRESSION_NONE) {
    system.set_body_encoding(mq::GZIP);  // RocketMQ calls every compression so.
    // Even a body that stays compressed is checked, since a client may fail a whole answer over
    // one that is torn. The limit is not maxMessageSize, which may have been higher at the send.
    Result<std::string> plain =
        wire::decompress(message.compression(), out.body(), wire::kLargestBodyBytes);
    if (!plain) return plain.error();
    const bool fits = recipient.takesLargeFrames || out.ByteSizeLong() <= kSmallFrameBytes;
    if (recipient.readsGzip && beginsAsGzip(out.body()) && fits) return plain->size();
    system.set_body_encoding(mq::IDENTITY);
    out.set_body(std::move(*plain));
  }
  if (recipient.takesLargeFrames) return out.body().size();
  return fitSmallFrame(recipient.readsGzip, out);
}

mq::MessageType typeOf(const v1::StoredMessage& stored) {
  if (!stored.origin().transaction_id().empty()) return mq::TRANSACTION;
  if (stored.origin().due_time_ms() != 0) return mq::DELAY;
  if (!stored.message().message_group().empty()) return mq::FIFO;
  return stored.message().priority() > 0 ? mq::PRIORITY : mq::NORMAL;
}

}  // namespace

Refusal importMessage(mq::Message& message, v1::Message& out) {
  mq::SystemProperties& system = *message.mutable_system_properties();
  if (system.body_encoding() == mq::GZIP) {
    // RocketMQ calls every compression GZIP.
    if (beginsAsZstd(message.body())) {
      out.set_compression(v1::COMPRESSION_ZSTD);
    } else if (beginsAsGzip(message.body()) || beginsAsZlib(message.body())) {
      out.set_compression(v1::COMPRESSION_GZIP);
    } else {
      return statusOf(mq::MESSAGE_CORRUPTED,
                      "the encoding is GZIP, and the body is none of gzip, zlib and zstd");
    }
  }
  out.set_id(system.message_id());
  out.set_body(std::move(*message.mutable_body()));
  out.set_tag(system.tag());
  for (const std::string& key : system.keys()) {
    if (!key.empty()) out.add_keys(key);
  }
  for (const auto& [name, value] : message.user_properties()) {
    v1::Property& property = *out.add_properties();
    property.set_name(name);
    property.set_value(value);
  }
  out.set_message_group(system.message_group());
  out.set_born_time_ms(millisecondsOf(system.born_timestamp()));
  out.set_born_host(system.born_host());
  out.set_trace_context(system.trace_context());
  if (system.has_delivery_timestamp()) {
    out.set_deliver_time_ms(std::max<std::int64_t>(millisecondsOf(system.delivery_timestamp()), 1));
  }
  if (system.has_priority()) out.set_priority(system.priority());
  return {};
}

Recipient::Recipient(const Caller& caller, const mq::Resource& topic, const broker::Broker& broker)
    : space(namespaceOf(caller, topic)),
      brokerName(broker.options().brokerName),
      takesLargeFrames(caller.takesLargeFrames),
      readsGzip(caller.readsGzip) {
  this->topic.set_resource_namespace(topic.resource_namespace());
  this->topic.set_name(topic.name());
}

Result<std::size_t> exportMessage(v1::StoredMessage& stored, const Recipient& recipient,
                                  mq::Message& out) {
  v1::Message& message = *stored.mutable_message();
  const v1::Origin& origin = stored.origin();
  *out.mutable_topic() = recipient.topic;
  for (const v1::Property& property : message.properties()) {
    (*out.mutable_user_properties())[property.name()] = property.value();
  }

  mq::SystemProperties& system = *out.mutable_system_properties();
  system.set_message_id(message.id());
  system.set_message_type(typeOf(stored));
  if (!message.tag().empty()) system.set_tag(message.tag());
  *system.mutable_keys() = std::move(*message.mutable_keys());
  if (!message.message_group().empty()) system.set_message_group(message.message_group());
  if (!message.trace_context().empty()) system.set_trace_context(message.trace_context());
  if (message.has_priority()) {
    system.set_priority(std::min<std::uint32_t>(message.priority(), INT32_MAX));
  }
  setMilliseconds(*system.mutable_born_timestamp(), message.born_time_ms());
  system.set_born_host(message.born_host());
  setMilliseconds(*system.mutable_store_timestamp(), stored.store_time_ms());
  system.set_store_host(recipient.brokerName);
  const std::int64_t dueMs =
      message.deliver_time_ms() != 0 ? message.deliver_time_ms() : origin.due_time_ms();
  if (dueMs != 0) setMilliseconds(*system.mutable_delivery_timestamp(), dueMs);

  // A retry keeps the place that it had in its topic.
  const bool retry = !origin.topic().empty() && !wire::isGroupTopic(recipient.topic.name());
  system.set_queue_id(retry ? origin.queue() : stored.queue());
  system.set_queue_offset(retry ? origin.offset() : stored.offset());
  if (recipient.topic.name().starts_with(wire::kDeadLetterPrefix)) {
    system.mutable_dead_letter_queue()->set_topic(localTopicName(recipient.space, origin.topic()));
    system.mutable_dead_letter_queue()->set_message_id(message.id());
  }
  Result<std::size_t> plainBytes = exportBody(message, recipient, out);
  setDigest(out.body(), *system.mutable_body_digest());
  return plainBytes;
}

}  // namespace gantry::rpc::rocketmq
