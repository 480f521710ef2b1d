#pragma once

#include <bitset>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace gantry::access {

/// Replay protection: issues challenges, and accepts each pair of challenge and count at most once.
/// A challenge costs memory only once an account has used it.
class Challenges {
 public:
  static constexpr std::size_t kWindow = 1024;  ///< How far calls may overtake each other.

  /// `secret` must differ for each run of each server, and be out of others' reach.
  explicit Challenges(std::string secret, std::size_t capacity = 100'000)
      : secret_(std::move(secret)), capacity_(capacity) {}

  std::string issue() { return textOf(++issued_); }
  /// False if the pair may have been taken before, or the challenge is not from this object.
  bool take(std::string_view challenge, std::uint64_t count);

 private:
  struct Use {
    std::string text;
    std::uint64_t highest = 0;
    std::bitset<kWindow> taken;  ///< Bit `i` stands for `highest - i`.
  };

  [[nodiscard]] std::string textOf(std::uint64_t serial) const;

  std::string secret_;
  std::size_t capacity_;
  std::uint64_t issued_ = 0;
  std::uint64_t forgotten_ = 0;  ///< Challenges up to this serial number are refused.
  std::map<std::uint64_t, Use> uses_;
};

}  // namespace gantry::access
