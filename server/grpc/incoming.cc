#include "server/grpc/incoming.h"

#include <fmt/core.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/message.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <atomic>
#include <cstdint>
#include <utility>

namespace gantry::rpc {
namespace {

constexpr std::size_t kMaxOpenRequestBytes = 1024;
/// What the objects of one request may take, besides their text. A name server is told of all of a
/// broker's topics at once.
constexpr std::size_t kMaxObjectBytes = 32 << 20;
constexpr std::size_t kMaxObjectBytesOfServer = 256 << 20;
constexpr std::size_t kMaxParsedAheadBytes = 32 << 20;

/// The size of the parsed requests that no event loop has taken yet.
std::atomic<std::size_t> parsedAheadBytes = 0;

/// Adds up what a parser would allocate for the fields of an encoded message, besides their text.
class ObjectMeter {
 public:
  ObjectMeter(grpc::ByteBuffer& bytes, std::size_t limit) : reader_(&bytes), limit_(limit) {}

  /// Reads up to the offset `end`. False if that is no message, or once the sum passes the limit.
  bool walk(const google::protobuf::Descriptor& type, int end) {
    while (in_.CurrentPosition() < end) {
      const std::uint32_t tag = in_.ReadTag();
      const Format::WireType kind = Format::GetTagWireType(tag);
      if (tag == 0 || kind == Format::WIRETYPE_START_GROUP) return false;
      const bool read =
          kind == Format::WIRETYPE_LENGTH_DELIMITED
              ? walkDelimited(type.FindFieldByNumber(Format::GetTagFieldNumber(tag)), end)
              : add(kNumberBytes) && Format::SkipField(&in_, tag);
      if (!read) return false;
    }
    return in_.CurrentPosition() == end;
  }

  [[nodiscard]] std::size_t sum() const { return sum_; }

 private:
  using Format = google::protobuf::internal::WireFormatLite;

  static constexpr std::size_t kMessageBytes = 128;
  static constexpr std::size_t kStringBytes = 48;
  static constexpr std::size_t kNumberBytes = 32;  ///< An unknown one is kept in a list.

  /// `field` is null if the schema does not know it.
  bool walkDelimited(const google::protobuf::FieldDescriptor* field, int end) {
    int size = 0;
    if (!in_.ReadVarintSizeAsInt(&size) || size > end - in_.CurrentPosition()) return false;
    if (field != nullptr && field->message_type() != nullptr) {
      return add(kMessageBytes) && walk(*field->message_type(), in_.CurrentPosition() + size);
    }
    const bool packed = field != nullptr && field->is_packable();
    return add(kStringBytes + (packed ? sizeof(std::uint64_t) * size : 0)) && in_.Skip(size);
  }

  bool add(std::size_t bytes) {
    sum_ += bytes;
    return sum_ <= limit_;
  }

  grpc::ProtoBufferReader reader_;
  google::protobuf::io::CodedInputStream in_{&reader_};
  std::size_t limit_;
  std::size_t sum_ = 0;
};

}  // namespace

void Incoming::arrive(grpc::ByteBuffer& bytes) {
  uncount();
  parsed_.reset();
  bytes_.Swap(&bytes);
  bytes.Clear();
  if (parsedAheadBytes >= kMaxParsedAheadBytes) return;
  if (const Result<std::size_t>& size = parsed_.emplace(parse())) parsedAheadBytes += *size;
}

Result<std::size_t> Incoming::take() {
  uncount();
  return parsed_ ? *std::exchange(parsed_, std::nullopt) : parse();
}

void Incoming::uncount() {
  if (parsed_ && parsed_->ok()) parsedAheadBytes -= **parsed_;
}

Result<std::size_t> Incoming::parse() {
  grpc::ByteBuffer bytes;
  bytes.Swap(&bytes_);
  const std::size_t length = bytes.Length();
  if (rule_.entry < MethodRule::kAccount && length > kMaxOpenRequestBytes) {
    return Error(ErrorCode::kMessageTooLarge, "this call takes requests of at most 1 KiB");
  }
  const std::size_t limit =
      rule_.entry == MethodRule::kServer ? kMaxObjectBytesOfServer : kMaxObjectBytes;
  ObjectMeter meter(bytes, limit);
  if (meter.walk(*request_.GetDescriptor(), static_cast<int>(length))) {
    grpc::ProtoBufferReader reader(&bytes);
    if (request_.ParseFromZeroCopyStream(&reader)) return length + meter.sum();
  } else if (meter.sum() > limit) {
    return Error(ErrorCode::kMessageTooLarge,
                 fmt::format("the request has so many fields that they would take over {} MiB of "
                             "memory. It had no effect. Split it",
                             limit >> 20));
  }
  return Error(ErrorCode::kInvalidArgument,
               fmt::format("the request is not a valid {}", std::string(request_.GetTypeName())));
}

}  // namespace gantry::rpc
