#include "server/store/checksum.h"

#include <isa-l/crc.h>

#include <bit>
#include <climits>

#include "server/base/check.h"

namespace gantry::store {
namespace {

constexpr std::size_t kMaxBitCorrectedBytes = 16 << 10;
constexpr std::size_t kMaxByteCorrectedBytes = 512;

/// Undoes what a zero byte does to a checksum.
std::uint32_t stepBack(std::uint32_t crc) {
  constexpr std::uint32_t kPolynomial = 0x82f63b78;
  for (int bit = 0; bit < CHAR_BIT; ++bit) {
    crc = (crc >> 31) != 0 ? (crc ^ kPolynomial) << 1 | 1 : crc << 1;
  }
  return crc;
}

}  // namespace

std::uint32_t crc32c(std::uint32_t seed, std::string_view bytes) {
  check(bytes.size() <= INT_MAX, "a checksum covers less than 2 GiB");
  // ISA-L only reads the buffer.
  auto* data = reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data()));
  return crc32_iscsi(data, static_cast<int>(bytes.size()), seed);
}

std::uint32_t seedOf(std::string_view bytes, std::uint32_t checksum) {
  std::uint32_t seed = checksum ^ crc32c(0, bytes);
  for (std::size_t i = 0; i < bytes.size(); ++i) seed = stepBack(seed);
  return seed;
}

bool correct(std::uint32_t seed, std::span<char> bytes, std::uint32_t& checksum, Flaw flaw) {
  const std::uint32_t computed = crc32c(seed, {bytes.data(), bytes.size()});
  if (computed == checksum) return true;
  if (bytes.size() > (flaw == Flaw::kOneBit ? kMaxBitCorrectedBytes : kMaxByteCorrectedBytes)) {
    return false;
  }
  const auto fits = [flaw](std::uint32_t flips) {
    return flips <= UCHAR_MAX && (flaw == Flaw::kOneByte || std::has_single_bit(flips));
  };
  // A checksum is linear: the difference is the checksum of the flipped bits alone.
  std::uint32_t difference = computed ^ checksum;
  const bool inChecksum = fits(difference >> (std::countr_zero(difference) & ~7));
  int explanations = inChecksum ? 1 : 0;
  char* flawed = nullptr;
  char flips = 0;
  for (std::size_t i = bytes.size(); i-- > 0;) {
    difference = stepBack(difference);
    if (!fits(difference)) continue;
    ++explanations;
    flawed = &bytes[i];
    flips = static_cast<char>(difference);
  }
  if (explanations != 1) return false;
  if (flawed == nullptr) {
    checksum = computed;
  } else {
    *flawed = static_cast<char>(*flawed ^ flips);
  }
  return true;
}

}  // namespace gantry::store
