#include "server/access/rocketmq_signature.h"

#include <absl/time/time.h>
#include <fmt/format.h>

#include "wire/proof.h"

namespace gantry::access {
namespace {

constexpr std::string_view kScheme = "MQv2-HMAC-SHA1 ";

std::string_view fieldOf(std::string_view header, std::string_view name) {
  const std::size_t at = header.find(name);
  if (at == std::string_view::npos) return {};
  header.remove_prefix(at + name.size());
  return header.substr(0, header.find_first_of(", /"));  // Go puts a slash after its key.
}

}  // namespace

std::optional<RocketMqSignature> RocketMqSignature::parse(std::string_view header) {
  const RocketMqSignature parsed{fieldOf(header, "Credential="), fieldOf(header, "Signature=")};
  if (!header.starts_with(kScheme) || parsed.accessKey.empty()) return std::nullopt;
  return parsed;
}

std::string RocketMqSignature::sign(std::string_view accessKey, std::string_view secretKey,
                                    std::string_view date) {
  return fmt::format("{}Credential={}, SignedHeaders={}, Signature={}", kScheme, accessKey,
                     kDateHeader, wire::hmac(wire::Digest::kSha1, secretKey, date));
}

bool RocketMqSignature::isSignedWith(std::string_view secretKey, std::string_view date) const {
  return wire::isSameSignature(wire::hmac(wire::Digest::kSha1, secretKey, date), signature);
}

std::string RocketMqSignature::dateAt(std::int64_t timeMs) {
  return absl::FormatTime("%Y%m%dT%H%M%SZ", absl::FromUnixMillis(timeMs), absl::UTCTimeZone());
}

}  // namespace gantry::access
