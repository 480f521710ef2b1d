#include "server/net/certificate.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <set>
#include <system_error>

#include "server/base/descriptor.h"
#include "server/base/logging.h"
#include "wire/openssl.h"
#include "wire/rules.h"

namespace gantry::net {
namespace {

using Path = std::filesystem::path;
using wire::Certificate;
using wire::openssl::Bio;
using wire::openssl::Owner;

/// Not synced: a file that a power cut tears is replaced at the next start.
Status writePem(const Path& path, std::string_view text, mode_t mode) {
  unlink(path.c_str());  // The mode applies only to a new file.
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (file.get() < 0 || write(file.get(), text.data(), text.size()) != std::ssize(text)) {
    return Error(ErrorCode::kIoError,
                 fmt::format("cannot write {}: {}", wire::quoted(path.string()),
                             std::generic_category().message(errno)));
  }
  return {};
}

std::string textOf(const Bio& bio) {
  char* data = nullptr;
  const long size = BIO_get_mem_data(bio.get(), &data);
  return {data, static_cast<std::size_t>(size)};
}

bool addNames(X509* certificate, const std::string& host) {
  std::array<char, HOST_NAME_MAX + 1> machine{};
  gethostname(machine.data(), machine.size() - 1);
  const Owner<GENERAL_NAMES, GENERAL_NAMES_free> names(GENERAL_NAMES_new());
  for (const std::string& name :
       std::set<std::string>{"localhost", "127.0.0.1", "::1", machine.data(), host}) {
    if (name.empty() || name == "0.0.0.0" || name == "::") continue;
    GENERAL_NAME* entry = a2i_GENERAL_NAME(nullptr, nullptr, nullptr, GEN_IPADD, name.c_str(), 0);
    if (entry == nullptr) {
      entry = a2i_GENERAL_NAME(nullptr, nullptr, nullptr, GEN_DNS, name.c_str(), 0);
    }
    if (entry == nullptr || sk_GENERAL_NAME_push(names.get(), entry) == 0) return false;
  }
  return X509_add1_ext_i2d(certificate, NID_subject_alt_name, names.get(), 0, 0) == 1;
}

bool addExtension(X509* certificate, int id, const char* value) {
  const Owner<X509_EXTENSION, X509_EXTENSION_free> extension(
      X509V3_EXT_conf_nid(nullptr, nullptr, id, value));
  return extension && X509_add_ext(certificate, extension.get(), -1) == 1;
}

}  // namespace

// P-256, because such a key takes under a millisecond to make, and RSA's up to a second.
Result<Certificate> selfSignedCertificate(const std::string& host) {
  constexpr long kDaySeconds = 86'400;
  const wire::openssl::Key key(EVP_EC_gen("P-256"));
  const wire::openssl::X509Certificate owner(X509_new());
  X509* const leaf = owner.get();
  const Owner<BIGNUM, BN_free> serial(BN_new());
  const Bio chain(BIO_new(BIO_s_mem()));
  const Bio secret(BIO_new(BIO_s_mem()));
  const bool made =
      key && owner && serial && chain && secret && X509_set_version(leaf, X509_VERSION_3) == 1 &&
      BN_rand(serial.get(), 127, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) == 1 &&
      BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(leaf)) != nullptr &&
      X509_gmtime_adj(X509_getm_notBefore(leaf), -kDaySeconds) != nullptr &&
      X509_gmtime_adj(X509_getm_notAfter(leaf), 3650 * kDaySeconds) != nullptr &&
      X509_NAME_add_entry_by_txt(X509_get_subject_name(leaf), "CN", MBSTRING_ASC,
                                 reinterpret_cast<const unsigned char*>("GantryMQ"), -1, -1,
                                 0) == 1 &&
      X509_set_issuer_name(leaf, X509_get_subject_name(leaf)) == 1 &&
      X509_set_pubkey(leaf, key.get()) == 1 && addNames(leaf, host) &&
      // Whoever trusts it must not thereby trust what its key might sign.
      addExtension(leaf, NID_basic_constraints, "critical,CA:FALSE") &&
      addExtension(leaf, NID_ext_key_usage, "serverAuth") &&
      X509_sign(leaf, key.get(), EVP_sha256()) > 0 && PEM_write_bio_X509(chain.get(), leaf) == 1 &&
      PEM_write_bio_PrivateKey(secret.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) == 1;
  if (!made) {
    return Error(ErrorCode::kInternal,
                 fmt::format("cannot generate a TLS certificate: {}. Set tlsCertificateFile and "
                             "tlsKeyFile",
                             wire::openssl::takeError()));
  }
  return Certificate{textOf(chain), textOf(secret)};
}

Result<Certificate> keptCertificate(const Path& directory, const std::string& host) {
  const Path chainFile = directory / "certificate.pem";
  const Path keyFile = directory / "key.pem";
  std::error_code ignored;  // Reading or writing the files reports what is wrong.
  if (std::filesystem::exists(chainFile, ignored)) {
    Result<Certificate> kept = wire::loadCertificate(chainFile, keyFile);
    if (kept && !wire::hasExpired(*kept)) return kept;
    logWarning("the self-signed TLS certificate is replaced: " +
               (kept ? "it has expired" : kept.error().message()));
  }
  Result<Certificate> fresh = selfSignedCertificate(host);
  if (!fresh) return fresh;
  std::filesystem::create_directories(directory, ignored);
  Status saved = writePem(keyFile, fresh->key, 0600);
  if (saved) saved = writePem(chainFile, fresh->chain, 0644);
  // A full disk must not keep consumers from draining it.
  if (!saved) {
    logWarning("the self-signed TLS certificate lasts only for this run: " +
               saved.error().message());
  }
  return fresh;
}

}  // namespace gantry::net
