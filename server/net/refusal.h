#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace gantry::net {

/// Just enough HTTP/2 to end a plaintext connection's calls with a status. Every gRPC client shows
/// that to its user, whereas the text of a GOAWAY frame is dropped. It does no I/O.
class Refusal {
 public:
  /// gRPC's status codes.
  enum Code { kResourceExhausted = 8, kUnavailable = 14, kUnauthenticated = 16 };

  /// `cause` is printable ASCII without `%`, and shorter than 127 bytes.
  Refusal(Code code, std::string_view cause);

  /// Takes the client's next bytes, and returns what to send to it.
  std::string answer(std::string_view received);

 private:
  static constexpr std::size_t kPrefaceBytes = 24;

  std::string trailers_;
  std::string header_;  ///< The part of the next frame's header that has arrived.
  std::size_t toSkip_ = kPrefaceBytes;
  bool greeted_ = false;
  bool dismissed_ = false;
};

/// Fatal alerts in place of a server's first TLS record, which can carry no text. The SDK knows
/// "protocol version" to mean that TLS is off, and "internal error" that the server is full.
inline constexpr std::string_view kTlsIsOff{"\x15\x03\x03\x00\x02\x02\x46", 7};
inline constexpr std::string_view kTlsIsFull{"\x15\x03\x03\x00\x02\x02\x50", 7};
/// The alert "access denied", for any other cause.
inline constexpr std::string_view kTlsIsDenied{"\x15\x03\x03\x00\x02\x02\x31", 7};

}  // namespace gantry::net
