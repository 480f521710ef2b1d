#include "server/console/http_connection.h"

#include <netdb.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <utility>

namespace gantry::console {
namespace {

constexpr std::size_t kMaxHeadBytes = 32 << 10;
constexpr std::chrono::seconds kPatienceForHead{2};
constexpr std::chrono::seconds kPatience{10};
constexpr std::chrono::milliseconds kStopCheck{100};

}  // namespace

HttpConnection::HttpConnection(socket_t socket, const std::atomic<socket_t>& listening)
    : socket_(socket),
      chain_(BIO_new_socket(socket, BIO_CLOSE), BIO_free_all),
      listening_(listening),
      deadline_(Clock::now() + kPatienceForHead) {}

bool HttpConnection::addLayer(BIO* layer) {
  if (layer != nullptr) chain_.reset(BIO_push(layer, chain_.release()));
  return layer != nullptr;
}

bool HttpConnection::addTls(const std::filesystem::path& certificateFile,
                            const std::filesystem::path& keyFile) {
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_server_method()),
                                                                  SSL_CTX_free);
  return context && SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION) == 1 &&
         SSL_CTX_use_certificate_chain_file(context.get(), certificateFile.c_str()) == 1 &&
         SSL_CTX_use_PrivateKey_file(context.get(), keyFile.c_str(), SSL_FILETYPE_PEM) == 1 &&
         addLayer(BIO_new_ssl(context.get(), /*client=*/0));
}

HttpConnection::Head HttpConnection::gatherHead() {
  constexpr std::string_view kEnd = "\n\r\n";
  // With the buffer, a write is taken whole or fails.
  if (!std::exchange(begun_, true) && !addLayer(BIO_new(BIO_f_buffer()))) return Head::kFailed;
  while (gathered_.size() < kMaxHeadBytes) {
    std::array<char, 4096> bytes{};
    ERR_clear_error();  // Another connection's error would be taken for this one's.
    const int got = BIO_read(chain_.get(), bytes.data(), bytes.size());
    if (got <= 0) return BIO_should_retry(chain_.get()) != 0 ? Head::kIncomplete : Head::kFailed;
    const std::size_t searched = gathered_.size() - std::min(gathered_.size(), kEnd.size());
    gathered_.append(bytes.data(), got);
    if (gathered_.find(kEnd, searched) != std::string::npos) break;
  }
  return Head::kComplete;
}

short HttpConnection::events() const {
  return BIO_should_write(chain_.get()) != 0 ? POLLOUT : POLLIN;
}

void HttpConnection::takeBody() {
  inBody_ = true;
  deadline_ = Clock::now() + kPatience;
}

void HttpConnection::writeNow(std::string_view bytes) {
  answering_ = true;
  deadline_ = Clock::now();
  write(bytes.data(), bytes.size());
}

std::string HttpConnection::peer() const {
  sockaddr_storage peer{};
  socklen_t size = sizeof peer;
  std::array<char, NI_MAXHOST> host{};
  auto* const address = reinterpret_cast<sockaddr*>(&peer);
  if (getpeername(socket_, address, &size) != 0) return {};
  getnameinfo(address, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return host.data();
}

ssize_t HttpConnection::read(char* into, std::size_t size) {
  if (const std::size_t copied = gathered_.copy(into, size, handedOn_); copied > 0) {
    handedOn_ += copied;
    return static_cast<ssize_t>(copied);
  }
  if (!inBody_) return -1;
  return repeat([&] { return BIO_read(chain_.get(), into, static_cast<int>(size)); });
}

ssize_t HttpConnection::write(const char* from, std::size_t size) {
  if (!std::exchange(answering_, true)) deadline_ = Clock::now() + kPatience;
  const int put = repeat([&] { return BIO_write(chain_.get(), from, static_cast<int>(size)); });
  return put > 0 && repeat([&] { return BIO_flush(chain_.get()); }) > 0 ? put : -1;
}

int HttpConnection::repeat(const std::function<long()>& operation) {
  for (;;) {
    ERR_clear_error();
    const int result = static_cast<int>(operation());
    if (result > 0 || BIO_should_retry(chain_.get()) == 0) return result;
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - Clock::now());
    if (left.count() <= 0 || listening_ == INVALID_SOCKET) return -1;
    pollfd wanted{socket_, events()};
    poll(&wanted, 1, static_cast<int>(std::min(left, kStopCheck).count()));
  }
}

}  // namespace gantry::console
