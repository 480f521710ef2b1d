#pragma once

#include <cstdint>
#include <utility>

namespace gantry::broker {

/// One owner's part of a total of bytes, for as long as it lives.
class Charge {
 public:
  explicit Charge(std::uint64_t& total) : total_(total) {}
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge() { set(0); }

  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  void set(std::uint64_t bytes) { total_ += bytes - std::exchange(bytes_, bytes); }

 private:
  std::uint64_t& total_;
  std::uint64_t bytes_ = 0;
};

}  // namespace gantry::broker
