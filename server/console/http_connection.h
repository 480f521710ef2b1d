#pragma once

#include <httplib.h>
#include <openssl/bio.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <memory>
#include <string>

namespace gantry::console {

/// A client's connection, for one request. Its head is gathered without waiting. After that the
/// library reads and writes it as a stream, which waits up to a deadline.
class HttpConnection final : public httplib::Stream {
 public:
  using Clock = std::chrono::steady_clock;
  enum class Head { kIncomplete, kComplete, kFailed };

  /// Takes over the non-blocking `socket`. `listening` is invalid once the server stops.
  HttpConnection(socket_t socket, const std::atomic<socket_t>& listening);

  /// Returns false if the files cannot be used. Call it before anything is read.
  bool addTls(const std::filesystem::path& certificateFile, const std::filesystem::path& keyFile);
  /// Reads what has come. A head that is too long counts as complete, and is refused later.
  Head gatherHead();
  [[nodiscard]] bool begun() const { return begun_; }
  /// As much of the request as has been gathered.
  [[nodiscard]] const std::string& gathered() const { return gathered_; }
  /// What to poll for.
  [[nodiscard]] short events() const;
  [[nodiscard]] Clock::time_point deadline() const { return deadline_; }
  /// Lets reading go on past the head.
  void takeBody();
  /// Writes as much as fits at once.
  void writeNow(std::string_view bytes);
  [[nodiscard]] std::string peer() const;

  ssize_t read(char* into, std::size_t size) override;
  ssize_t write(const char* from, std::size_t size) override;
  [[nodiscard]] bool is_readable() const override { return true; }
  // Versions of the library differ in which of these they ask for.
  // NOLINTBEGIN(modernize-use-override, readability-identifier-naming)
  [[nodiscard]] bool is_writable() const { return true; }
  [[nodiscard]] bool wait_readable() const { return true; }
  [[nodiscard]] bool wait_writable() const { return true; }
  [[nodiscard]] time_t duration() const { return 0; }
  // NOLINTEND(modernize-use-override, readability-identifier-naming)
  void get_remote_ip_and_port(std::string& ip, int& /*port*/) const override { ip = peer(); }
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  [[nodiscard]] socket_t socket() const override { return socket_; }

 private:
  bool addLayer(BIO* layer);
  int repeat(const std::function<long()>& operation);

  socket_t socket_;
  std::unique_ptr<BIO, decltype(&BIO_free_all)> chain_;
  const std::atomic<socket_t>& listening_;
  Clock::time_point deadline_;
  std::string gathered_;
  std::size_t handedOn_ = 0;  ///< Of `gathered_`.
  bool begun_ = false;
  bool inBody_ = false;
  bool answering_ = false;
};

}  // namespace gantry::console
