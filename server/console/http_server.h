#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "server/console/console.h"

namespace gantry::console {

struct HttpRequest {
  std::string method;
  std::string path;
  std::map<std::string, std::string> headers;     ///< By their names in lower case.
  std::map<std::string, std::string> parameters;  ///< Of the query, and of a form in the body.
  std::string body;
  std::string address;  ///< The client's.

  [[nodiscard]] bool reads() const { return method == "GET" || method == "HEAD"; }
  [[nodiscard]] bool probes() const { return reads() && (path == "/healthz" || path == "/readyz"); }
  /// header() and parameter() return "" for a missing name.
  [[nodiscard]] std::string header(const std::string& name) const;
  [[nodiscard]] std::string parameter(const std::string& name) const;
};

struct HttpResponse {
  unsigned status = 200;
  std::string type;
  std::string body;
  std::string cookie;  ///< For Set-Cookie, unless it is empty.
};

/// An HTTP/1.1 server with bounds on what clients can take. It has at most 112 connections, each
/// for one request: a head of 32 KiB within 2 s, and 10 s each to send the body and to read the
/// answer.
///
/// One thread does all input and output, so a slow client holds up no other, and is disconnected
/// when there are too many. Probes, other reads and changes are answered by three pools of threads.
class HttpServer {
 public:
  struct Handler {
    /// Sees the head of a request, and must not block. It refuses a body that is too large.
    std::function<Status(const HttpRequest&)> admit;
    std::function<HttpResponse(const HttpRequest&)> answer;
    std::function<HttpResponse(const Error&)> refuse;
  };

  /// For HTTPS it reads the certificate's files at each connection, and so follows them.
  static Result<std::unique_ptr<HttpServer>> bind(const Options& options);
  /// Waits for the handlers that are running.
  virtual ~HttpServer() = default;

  [[nodiscard]] virtual std::uint16_t port() const = 0;
  virtual void start(Handler handler) = 0;
};

}  // namespace gantry::console
