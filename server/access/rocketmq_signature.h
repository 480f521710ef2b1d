#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace gantry::access {

/// The `authorization` header of RocketMQ's clients. It signs nothing but their date header.
struct RocketMqSignature {
  static constexpr const char* kDateHeader = "x-mq-date-time";

  /// The result refers to `header`.
  static std::optional<RocketMqSignature> parse(std::string_view header);
  static std::string sign(std::string_view accessKey, std::string_view secretKey,
                          std::string_view date);
  [[nodiscard]] bool isSignedWith(std::string_view secretKey, std::string_view date) const;

  static std::string dateAt(std::int64_t timeMs);

  std::string_view accessKey;
  std::string_view signature;
};

}  // namespace gantry::access
