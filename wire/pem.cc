#include "wire/pem.h"

#include <fmt/core.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <utility>
#include <vector>

#include "wire/openssl.h"
#include "wire/rules.h"
#include "wire/small_file.h"

namespace gantry::wire {
namespace {

using Path = std::filesystem::path;
using openssl::X509Certificate;

Error complaint(const Path& file, std::string_view fault) {
  return {ErrorCode::kInvalidArgument, fmt::format("{} {}", wire::quoted(file.string()), fault)};
}

Result<std::string> readPem(const Path& path) {
  constexpr std::size_t kMaxBytes = 1 << 20;  // A system's whole bundle takes a quarter of it.
  return readSmallFile(path, kMaxBytes);
}

openssl::Bio reading(const std::string& text) {
  return openssl::Bio(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

/// Without this callback, OpenSSL would ask the terminal for a password.
int noPassword(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

X509Certificate readNext(const openssl::Bio& source) {
  return X509Certificate(PEM_read_bio_X509(source.get(), nullptr, noPassword, nullptr));
}

Result<std::vector<X509Certificate>> parseAll(const Path& file, const std::string& text) {
  const openssl::Bio source = reading(text);
  std::vector<X509Certificate> all;
  while (X509Certificate next = readNext(source)) all.push_back(std::move(next));
  const bool atEnd = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  ERR_clear_error();
  if (!atEnd) return complaint(file, "holds a certificate that is damaged or cut short");
  if (all.empty()) return complaint(file, "holds no certificate in PEM");
  return all;
}

/// OpenSSL refuses, among others, keys and signatures below its security level.
Status tryOut(const Path& file, const std::vector<X509Certificate>& chain) {
  const openssl::Owner<SSL_CTX, SSL_CTX_free> context(SSL_CTX_new(TLS_method()));
  bool usable = context && SSL_CTX_use_certificate(context.get(), chain.front().get()) == 1;
  for (std::size_t i = 1; usable && i < chain.size(); ++i) {
    usable = SSL_CTX_add1_chain_cert(context.get(), chain[i].get()) == 1;
  }
  if (usable) return {};
  return complaint(file, "holds a certificate that TLS cannot use: " + openssl::takeError());
}

}  // namespace

Result<Certificate> loadCertificate(const Path& chainFile, const Path& keyFile) {
  Result<std::string> chain = readPem(chainFile);
  if (!chain) return chain.error();
  Result<std::string> secret = readPem(keyFile);
  if (!secret) return secret.error();
  const auto parsed = parseAll(chainFile, *chain);
  if (!parsed) return parsed.error();
  const openssl::Key key(
      PEM_read_bio_PrivateKey(reading(*secret).get(), nullptr, noPassword, nullptr));
  const bool paired = key && X509_check_private_key(parsed->front().get(), key.get()) == 1;
  ERR_clear_error();
  if (!key) return complaint(keyFile, "holds no unencrypted private key in PEM");
  if (!paired) {
    return Error(ErrorCode::kInvalidArgument,
                 fmt::format("the key in {} is not that of the first certificate in {}",
                             wire::quoted(keyFile.string()), wire::quoted(chainFile.string())));
  }
  if (Status usable = tryOut(chainFile, *parsed); !usable) return usable.error();
  return Certificate{std::move(*chain), std::move(*secret)};
}

Result<std::string> loadAuthorities(const Path& file) {
  Result<std::string> text = readPem(file);
  if (!text) return text;
  if (const auto parsed = parseAll(file, *text); !parsed) return parsed.error();
  return text;
}

bool hasExpired(const Certificate& certificate) {
  return X509_cmp_current_time(X509_get0_notAfter(readNext(reading(certificate.chain)).get())) < 0;
}

}  // namespace gantry::wire
