#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

/// The header by which a call proves its account, as proto/gantry/v1/auth.proto defines it.
namespace gantry::wire {

inline constexpr const char* kAuthorizationHeader = "authorization";
inline constexpr const char* kStaleChallengeTrailer = "gantry-stale-challenge";
/// With any value: the call is judged by its account, whatever address it comes from.
inline constexpr const char* kStrictHeader = "gantry-strict";
/// With a challenge: proofs open RocketMQ's methods too. Servers of version 0.1 do not send it.
inline constexpr const char* kRelayedProofsTrailer = "gantry-takes-relayed-proofs";
inline constexpr const char* kChallengeMethod = "/gantry.v1.AuthService/Challenge";

struct Proof {
  std::string_view accessKey;
  std::string_view challenge;
  std::uint64_t count = 0;
  std::string_view signature;  ///< In hex.

  /// The result refers to `header`.
  static std::optional<Proof> parse(std::string_view header);

  /// The header's value. It ignores `signature`.
  [[nodiscard]] std::string sign(std::string_view secretKey, std::string_view method) const;
  [[nodiscard]] bool isSignedWith(std::string_view secretKey, std::string_view method) const;
};

enum class Digest { kSha1, kSha256 };

/// The HMAC of `text`, in lower-case hex.
std::string hmac(Digest digest, std::string_view key, std::string_view text);

/// 256 random bits, in hex.
Result<std::string> randomSecret();

/// Compares hex digits of either case, in a time that does not depend on where they differ.
bool isSameSignature(std::string_view expected, std::string_view given);

/// Whether `text` fits in a header: 1 to 255 printable ASCII characters, without spaces.
bool isAccessKey(std::string_view text);

}  // namespace gantry::wire
