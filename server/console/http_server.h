#pragma once

#include <httplib.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <memory>
#include <thread>

#include "wire/rate_limits.h"

namespace gantry::console {

class HttpConnection;

/// cpp-httplib's server with bounds on what clients can take. It has at most 112 connections, each
/// for one request: a head of 32 KiB within 2 s, and 10 s each to send the body and to read the
/// answer.
///
/// One thread accepts connections and gathers their heads, so a silent one holds up no other, and
/// makes way when there are too many. Probes, other reads and the rest then have threads apart.
class HttpServer final : public httplib::Server {
 public:
  /// With the files it serves HTTPS. It reads them for each connection, and so follows them.
  HttpServer(std::filesystem::path certificateFile, std::filesystem::path keyFile,
             std::uint32_t maxHandshakesPerSecond);
  /// Waits for the requests that are under way.
  ~HttpServer() override;

  /// Serves the port that has been bound, in place of listen_after_bind().
  void start();

 private:
  /// The threads for one kind of request.
  struct Lane {
    Lane(std::size_t count, std::size_t places) : threads(count), capacity(places) {}

    httplib::ThreadPool threads;
    std::size_t capacity;  ///< For the requests that are served or wait to be.
    std::atomic<std::size_t> taken = 0;
  };
  using Connection = std::shared_ptr<HttpConnection>;

  void run(socket_t listening);
  /// Returns false if it should not be tried again at once.
  bool acceptOne(socket_t listening);
  /// Returns whether the connection's head has yet to come.
  bool advance(const Connection& connection);
  void dispatch(const Connection& connection);
  void answer(HttpConnection& connection);

  std::filesystem::path certificateFile_;
  std::filesystem::path keyFile_;
  wire::RateLimits handshakes_;
  std::deque<Connection> waiting_;  ///< For their heads. Oldest first.
  std::unique_ptr<Lane> probes_;
  std::unique_ptr<Lane> reads_;
  std::unique_ptr<Lane> changes_;
  std::thread thread_;
};

}  // namespace gantry::console
