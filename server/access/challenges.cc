#include "server/access/challenges.h"

#include <fmt/format.h>

#include <charconv>

#include "wire/proof.h"

namespace gantry::access {

// A challenge is unpredictable, so that no one can collect proofs for challenges that are yet to
// come.
std::string Challenges::textOf(std::uint64_t serial) const {
  const std::string number = std::to_string(serial);
  return fmt::format("{}.{:.24}", number, wire::hmac(wire::Digest::kSha256, secret_, number));
}

bool Challenges::take(std::string_view challenge, std::uint64_t count) {
  std::uint64_t serial = 0;
  std::from_chars(challenge.begin(), challenge.end(), serial);
  if (serial <= forgotten_) return false;
  auto found = uses_.find(serial);
  if (found == uses_.end()) {
    std::string text = textOf(serial);
    if (!wire::isSameSignature(text, challenge)) return false;
    if (uses_.size() >= capacity_) forgotten_ = uses_.extract(uses_.begin()).key();
    if (serial <= forgotten_) return false;
    found = uses_.emplace(serial, Use{.text = std::move(text)}).first;
  }
  Use& use = found->second;
  if (use.text != challenge) return false;
  if (count > use.highest) {
    use.taken <<= count - use.highest;
    use.highest = count;
  }
  const std::uint64_t behind = use.highest - count;
  if (behind >= kWindow || use.taken[behind]) return false;
  use.taken[behind] = true;
  return true;
}

}  // namespace gantry::access
