#include "wire/proof.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <fmt/format.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <algorithm>
#include <array>
#include <charconv>

namespace gantry::wire {
namespace {

constexpr std::string_view kScheme = "Gantry-HMAC-SHA256";

std::string_view takeWord(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find(' '));
  text.remove_prefix(std::min(text.size(), word.size() + 1));
  return word;
}

std::string signatureOf(const Proof& proof, std::string_view secretKey, std::string_view method) {
  return hmac(Digest::kSha256, secretKey,
              fmt::format("{} {} {}", proof.challenge, proof.count, method));
}

}  // namespace

std::optional<Proof> Proof::parse(std::string_view header) {
  if (takeWord(header) != kScheme) return std::nullopt;
  Proof proof{.challenge = takeWord(header)};
  const std::string_view count = takeWord(header);
  const auto parsed = std::from_chars(count.begin(), count.end(), proof.count);
  proof.signature = takeWord(header);
  proof.accessKey = header;
  if (parsed.ec != std::errc() || parsed.ptr != count.end() || header.empty()) return std::nullopt;
  return proof;
}

std::string Proof::sign(std::string_view secretKey, std::string_view method) const {
  return fmt::format("{} {} {} {} {}", kScheme, challenge, count,
                     signatureOf(*this, secretKey, method), accessKey);
}

bool Proof::isSignedWith(std::string_view secretKey, std::string_view method) const {
  return isSameSignature(signatureOf(*this, secretKey, method), signature);
}

std::string hmac(Digest digest, std::string_view key, std::string_view text) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> code{};
  unsigned size = 0;
  HMAC(digest == Digest::kSha1 ? EVP_sha1() : EVP_sha256(), key.data(),
       static_cast<int>(key.size()), reinterpret_cast<const unsigned char*>(text.data()),
       text.size(), code.data(), &size);
  return absl::BytesToHexString({reinterpret_cast<const char*>(code.data()), size});
}

Result<std::string> randomSecret() {
  std::array<unsigned char, 32> bytes{};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1) {
    return Error(ErrorCode::kInternal, "OpenSSL has no random numbers");
  }
  return absl::BytesToHexString({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

bool isSameSignature(std::string_view expected, std::string_view given) {
  // An empty signature is what a failure of OpenSSL leaves.
  if (expected.empty() || given.size() != expected.size()) return false;
  const std::string lower = absl::AsciiStrToLower({given.data(), given.size()});
  return CRYPTO_memcmp(expected.data(), lower.data(), expected.size()) == 0;
}

bool isAccessKey(std::string_view text) {
  constexpr std::size_t kMaxBytes = 255;
  return !text.empty() && text.size() <= kMaxBytes &&
         std::ranges::all_of(text, absl::ascii_isgraph);
}

}  // namespace gantry::wire
