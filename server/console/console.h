#pragma once

#include <gantry/client_options.h>
#include <gantry/result.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

/// A server's HTTP port: the console's pages and logins, metrics and probes. What they show comes
/// from a Backend.
namespace gantry::console {

struct Options {
  std::string listen = "127.0.0.1:8082";  ///< Port 0 takes a free one.
  /// Host names that browsers may use, besides IP addresses, localhost and the machine's.
  std::vector<std::string> hosts;
  /// With these two files, the port serves HTTPS.
  std::filesystem::path certificateFile;
  std::filesystem::path keyFile;
  bool needsLogin = false;
  std::uint32_t maxHandshakesPerSecond = 100;  ///< From one address.
};

/// A call of the pages' scripts, to /api/<name>.
struct ApiCall {
  std::string name;
  bool changes = false;  ///< It is a POST.
  std::map<std::string, std::string> parameters;
  std::string body;
  Credentials credentials;  ///< Of whoever is logged in.
};

/// What the console asks of its server. The functions are called on several threads at once.
struct Backend {
  /// Returns JSON.
  std::function<Result<std::string>(const ApiCall&)> api;
  /// Returns whether the account is an admin. `ofSession` marks an existing login's credentials.
  std::function<Result<bool>(const Credentials&, const std::string& address, bool ofSession)> logIn;
  /// `named` includes the series that name topics and groups.
  std::function<Result<std::string>(bool named)> metrics;
  std::function<Status()> checkAlive;
  std::function<Status()> checkReady;
};

class Console {
 public:
  /// Binds the port, which comes before serve() so that a mistake stops a start early.
  static Result<std::unique_ptr<Console>> bind(const Options& options);
  /// Waits for the requests that are under way.
  virtual ~Console() = default;

  virtual void serve(Backend backend) = 0;
  /// With the port that was bound.
  [[nodiscard]] virtual const std::string& url() const = 0;
};

}  // namespace gantry::console
