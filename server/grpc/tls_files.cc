#include "server/grpc/tls_files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <grpc/grpc.h>
#include <pthread.h>
#include <sys/mman.h>

#include <cerrno>
#include <functional>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>
#include <tuple>

#include "server/base/descriptor.h"
#include "server/base/logging.h"
#include "wire/rules.h"

namespace gantry::rpc {
namespace {

using Provider = std::shared_ptr<grpc::experimental::CertificateProviderInterface>;

constexpr auto kLookInterval = std::chrono::milliseconds(500);
constexpr unsigned kGrpcLookSeconds = 1;

/// The last good contents of a file, in memory, under a path that gRPC can watch. Its watcher must
/// not see the operator's file: after one bad edit it would fail every handshake.
class GoodCopy {
 public:
  using Load = std::function<Result<std::string>()>;

  GoodCopy(std::string subject, Load load) : subject_(std::move(subject)), load_(std::move(load)) {}

  /// Empty until something is stored.
  [[nodiscard]] std::string path() const {
    return file_.get() < 0 ? "" : fmt::format("/proc/self/fd/{}", file_.get());
  }

  Status store(const std::string& text) {
    Descriptor fresh(memfd_create("gantry-tls", MFD_CLOEXEC));
    if (fresh.get() < 0 || write(fresh.get(), text.data(), text.size()) != std::ssize(text) ||
        (file_.get() >= 0 && dup3(fresh.get(), file_.get(), O_CLOEXEC) < 0)) {
      return Error(ErrorCode::kIoError, "cannot keep a copy of the TLS files in memory: " +
                                            std::generic_category().message(errno));
    }
    if (file_.get() < 0) file_ = std::move(fresh);
    stored_ = text;
    return {};
  }

  /// Reloads the file once two checks in a row find the same contents, so as to pass over a file
  /// that is being written, and a certificate whose key is about to follow.
  void look() {
    const Result<std::string> loaded = load_();
    const std::string found = loaded ? *loaded : loaded.error().message();
    if (std::exchange(lastFound_, found) != found) return;
    Status status = loaded.status();
    if (status && found != stored_) {
      status = store(found);
      if (status) logInfo(fmt::format("reloaded {}", subject_));
    }
    const std::string fault = status ? "" : status.error().message();
    if (std::exchange(lastFault_, fault) != fault && !status) {
      logWarning(fmt::format("cannot reload {}, and keeps the old: {}", subject_, fault));
    }
  }

 private:
  std::string subject_;
  Load load_;
  Descriptor file_{-1};
  std::string stored_;
  std::string lastFound_;
  std::string lastFault_;
};

/// Chain and key in one text, so that both change in one step. A reader of PEM skips the blocks of
/// the other kind.
std::string joined(const wire::Certificate& certificate) {
  return certificate.chain + "\n" + certificate.key;
}

Result<std::string> reloadCertificate(const net::TlsOptions& options,
                                      const wire::Certificate& first) {
  const auto loaded = wire::loadCertificate(options.certificateFile, options.keyFile);
  if (!loaded) return loaded.error();
  if (*loaded != first && wire::hasExpired(*loaded)) {
    return Error(ErrorCode::kInvalidArgument,
                 wire::quoted(options.certificateFile.string()) + " has expired");
  }
  return joined(*loaded);
}

Result<Provider> startFollowing(const net::TlsOptions& options, const wire::Certificate& fallback) {
  const Result<TlsFiles> files = TlsFiles::load(options);
  if (!files) return files.error();
  const bool hasOwn = !options.certificateFile.empty();
  const bool hasAuthorities = !options.caFile.empty();
  const wire::Certificate& first = hasOwn ? files->certificate : fallback;
  GoodCopy certificate("the TLS certificate",
                       [options, first] { return reloadCertificate(options, first); });
  GoodCopy authorities("the TLS authorities",
                       [file = options.caFile] { return wire::loadAuthorities(file); });
  Status stored = first.key.empty() ? Status() : certificate.store(joined(first));
  if (stored && hasAuthorities) stored = authorities.store(files->authorities);
  if (!stored) return stored.error();

  grpc_init();  // For good, as the provider's thread needs the library.
  Provider provider = std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
      certificate.path(), certificate.path(), authorities.path(), kGrpcLookSeconds);
  // This thread never ends: any channel may outlive its creator, and a closed descriptor's path
  // would come to name another file.
  std::thread([hasOwn, hasAuthorities, certificate = std::move(certificate),
               authorities = std::move(authorities)]() mutable {
    pthread_setname_np(pthread_self(), "gantry-tls");
    for (;;) {
      std::this_thread::sleep_for(kLookInterval);
      if (hasOwn) certificate.look();
      if (hasAuthorities) authorities.look();
    }
  }).detach();
  return provider;
}

}  // namespace

Result<TlsFiles> TlsFiles::load(const net::TlsOptions& options) {
  TlsFiles files;
  if (!options.certificateFile.empty()) {
    auto loaded = wire::loadCertificate(options.certificateFile, options.keyFile);
    if (!loaded) return loaded.error();
    files.certificate = std::move(*loaded);
  }
  if (!options.caFile.empty()) {
    auto loaded = wire::loadAuthorities(options.caFile);
    if (!loaded) return loaded.error();
    files.authorities = std::move(*loaded);
  }
  return files;
}

Result<Provider> followTlsFiles(const net::TlsOptions& options, const wire::Certificate& fallback) {
  struct Followed {
    std::mutex mutex;
    std::map<std::tuple<std::string, std::string, std::string, std::string>, Provider> providers;
  };
  static auto* const followed = new Followed;
  const std::lock_guard lock(followed->mutex);
  Provider& provider =
      followed
          ->providers[{options.certificateFile, options.keyFile, options.caFile, fallback.chain}];
  if (provider) return provider;
  Result<Provider> started = startFollowing(options, fallback);
  if (started) provider = *started;
  return started;
}

}  // namespace gantry::rpc
