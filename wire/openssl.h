#pragma once

#include <openssl/err.h>
#include <openssl/x509.h>

#include <memory>
#include <string>

/// Owners of OpenSSL's objects.
namespace gantry::wire::openssl {

template <auto kFree>
struct Freeing {
  void operator()(auto* object) const { kFree(object); }
};
template <typename Object, auto kFree>
using Owner = std::unique_ptr<Object, Freeing<kFree>>;

using Bio = Owner<BIO, BIO_free>;
using Key = Owner<EVP_PKEY, EVP_PKEY_free>;
using X509Certificate = Owner<X509, X509_free>;

/// Why the last OpenSSL call failed. Clears this thread's errors, which gRPC would take for its
/// own.
inline std::string takeError() {
  const char* const reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return reason == nullptr ? "an unknown error" : reason;
}

}  // namespace gantry::wire::openssl
