#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "gantry/v1/producer.pb.h"

namespace gantry::broker {

/// What the gzip bodies of one send expand to. gzip states no size that can be trusted, so finding
/// out takes time: a little may be spent on the broker's thread, and the rest on another.
class GzipSizes {
 public:
  /// Measures the bodies, on any thread. Stops once they have expanded to more than a batch may
  /// hold.
  void measure(const v1::SendRequest& request, std::size_t maxBodyBytes);
  /// As wire::expandedSize(). Nothing if measure() has not come that far, or is needed first.
  std::optional<std::uint64_t> sizeOf(std::string_view body);
  [[nodiscard]] bool needsMeasuring() const { return needsMeasuring_; }

 private:
  /// By a hash of the body.
  std::optional<std::unordered_map<std::size_t, std::uint64_t>> measured_;
  // What sizeOf() may still read and produce by itself: about a millisecond's worth.
  std::size_t inputLeft_ = 32 << 10;
  std::size_t outputLeft_ = 256 << 10;
  bool needsMeasuring_ = false;
};

}  // namespace gantry::broker
