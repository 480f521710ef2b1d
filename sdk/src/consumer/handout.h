#pragma once

#include <gantry/message.h>

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace gantry::sdk {

/// Counts the messages that the application gets in one call. A few compressed bytes can expand to
/// gigabytes, so their bodies have a bound as well as their number.
class Handout {
 public:
  /// The bound on the bodies' total size. The last message may exceed it.
  static constexpr std::size_t kFullBytes = 16 << 20;

  /// `messages` must be empty, and must outlive the Handout.
  explicit Handout(std::vector<ReceivedMessage>& messages, std::size_t most = SIZE_MAX)
      : messages_(messages), most_(most) {}

  [[nodiscard]] bool full() const { return messages_.size() >= most_ || bytes_ >= kFullBytes; }
  void add(ReceivedMessage message) {
    bytes_ += message.body().size();
    messages_.push_back(std::move(message));
  }

 private:
  std::vector<ReceivedMessage>& messages_;
  std::size_t most_;
  std::size_t bytes_ = 0;
};

}  // namespace gantry::sdk
