#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace gantry::store {

/// CRC-32C with no final inversion, so a result can seed the next call.
std::uint32_t crc32c(std::uint32_t seed, std::string_view bytes);

/// The seed with which `bytes` come to `checksum`.
std::uint32_t seedOf(std::string_view bytes, std::uint32_t checksum);

enum class Flaw { kOneBit, kOneByte };

/// Makes `bytes` and `checksum` agree, if exactly one `flaw` in either explains why they do not.
/// Other damage can look like that by chance, so it declines a length at which that would happen
/// more than once in 32,000 times: over 16 KiB for a bit, and over 512 bytes for a byte.
bool correct(std::uint32_t seed, std::span<char> bytes, std::uint32_t& checksum, Flaw flaw);

}  // namespace gantry::store
