#include "server/console/console.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <arpa/inet.h>
#include <fmt/format.h>
#include <gantry/version.h>
#include <unistd.h>

#include <climits>
#include <nlohmann/json.hpp>
#include <semaphore>
#include <set>

#include "server/console/assets.h"
#include "server/console/http_server.h"
#include "server/console/sessions.h"
#include "wire/address.h"
#include "wire/rules.h"

namespace gantry::console {
namespace {

using Request = HttpRequest;
using Response = HttpResponse;
using Json = nlohmann::json;

/// CSRF defence: another site can set this header only after a CORS preflight, which is refused.
constexpr const char* kScriptHeader = "x-gantry-console";
constexpr std::size_t kMaxBodyBytes = 8 << 20;
constexpr std::size_t kMaxFormBytes = 16 << 10;

std::string hostOf(const std::string& authority) {
  return absl::AsciiStrToLower(std::string(wire::Authority(authority).host));
}

bool isNumeric(const std::string& host) {
  in6_addr parsed{};
  return inet_pton(AF_INET, host.c_str(), &parsed) == 1 ||
         inet_pton(AF_INET6, host.c_str(), &parsed) == 1;
}

unsigned statusOf(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidArgument:
    case ErrorCode::kInvalidFilter:
    case ErrorCode::kMessageTooLarge: return 400;
    case ErrorCode::kPermissionDenied: return 403;
    case ErrorCode::kTopicNotFound:
    case ErrorCode::kGroupNotFound:
    case ErrorCode::kNotFound: return 404;
    case ErrorCode::kAlreadyExists:
    case ErrorCode::kConflict: return 409;
    case ErrorCode::kResourceExhausted: return 429;
    case ErrorCode::kUnavailable:
    case ErrorCode::kDeadlineExceeded: return 503;
    default: return 500;
  }
}

Response answer(const Json& json, unsigned status = 200) {
  return {status, "application/json", json.dump(-1, ' ', false, Json::error_handler_t::replace)};
}

Response refuse(const Error& error, unsigned status = 0) {
  return answer({{"error", error.message()}, {"code", toString(error.code())}},
                status != 0 ? status : statusOf(error.code()));
}

Response answerProbe(const Status& status) {
  return {status ? 200U : 503U, "text/plain; charset=utf-8",
          (status ? "ok" : status.error().message()) + "\n"};
}

Response serveAsset(const Request& request) {
  static const std::map<std::string, std::string> kTypes = {{".html", "text/html"},
                                                            {".css", "text/css"},
                                                            {".js", "text/javascript"},
                                                            {".svg", "image/svg+xml"}};
  const std::string path = request.path == "/" ? "index.html" : request.path.substr(1);
  const auto asset = std::ranges::find(assets(), path, &Asset::path);
  if (asset == assets().end()) return refuse({ErrorCode::kNotFound, "no such page"});
  return {200, kTypes.at(path.substr(path.rfind('.'))) + "; charset=utf-8",
          std::string(asset->bytes)};
}

class HttpConsole final : public Console {
 public:
  HttpConsole(Options options, std::unique_ptr<HttpServer> server)
      : options_(std::move(options)), server_(std::move(server)) {
    const std::uint16_t port = server_->port();
    url_ = fmt::format("http{}://{}:{}/", secure() ? "s" : "",
                       wire::Authority(options_.listen).hostAsWritten, port);
    cookie_ = fmt::format("gantry-session-{}", port);  // Browsers share cookies between ports.

    std::array<char, HOST_NAME_MAX + 1> machine{};
    gethostname(machine.data(), machine.size() - 1);
    hosts_ = {"localhost", hostOf(options_.listen), absl::AsciiStrToLower(machine.data())};
    for (const std::string& name : options_.hosts) hosts_.insert(absl::AsciiStrToLower(name));
  }

  void serve(Backend backend) override {
    backend_ = std::move(backend);
    server_->start({.admit = std::bind_front(&HttpConsole::admit, this),
                    .answer = std::bind_front(&HttpConsole::route, this),
                    .refuse = [](const Error& error) { return refuse(error); }});
  }

  [[nodiscard]] const std::string& url() const override { return url_; }

 private:
  [[nodiscard]] bool secure() const { return !options_.certificateFile.empty(); }

  /// Forms get the small limit because they are parsed into a map, and so do callers with no login.
  std::size_t maxBodyBytesOf(const Request& request) {
    const bool form =
        request.header("content-type").starts_with("application/x-www-form-urlencoded");
    const bool stranger =
        options_.needsLogin && !sessions_.find(tokenOf(request), Sessions::Time::clock::now());
    return form || stranger ? kMaxFormBytes : kMaxBodyBytes;
  }

  [[nodiscard]] Status admit(const Request& request) {
    const auto denied = [](std::string why) {
      return Error(ErrorCode::kPermissionDenied, std::move(why));
    };
    if (request.probes()) return {};
    // DNS rebinding: any site can point its own name at this address, but cannot use a bare IP.
    const std::string authority = request.header("host");
    const std::string host = hostOf(authority);
    if (!isNumeric(host) && !hosts_.contains(host)) {
      return denied(fmt::format("this server is not known as {}. Add that name to httpHosts",
                                wire::quoted(host)));
    }
    if (request.reads() && !request.path.starts_with("/api/")) return {};
    const std::string origin = request.header("origin");
    const std::string site = request.header("sec-fetch-site");
    if (request.headers.contains("origin") && !origin.ends_with("://" + authority)) {
      return denied(
          fmt::format("the page at {} is not from {}. A proxy must pass the Host header on",
                      wire::quoted(origin), wire::quoted(authority)));
    }
    if ((!site.empty() && site != "same-origin") || !request.headers.contains(kScriptHeader)) {
      return denied("only the console's own pages may do that, with the header X-Gantry-Console");
    }
    if (request.reads()) return {};
    std::uint64_t length = 0;
    if (request.method != "POST" || !absl::SimpleAtoi(request.header("content-length"), &length) ||
        request.headers.contains("transfer-encoding") ||
        request.headers.contains("content-encoding") || length > maxBodyBytesOf(request)) {
      return Error(ErrorCode::kInvalidArgument,
                   fmt::format("this takes GET, and POST with a plain body of at most {} bytes, or "
                               "{} as a form or without a login",
                               kMaxBodyBytes, kMaxFormBytes));
    }
    return {};
  }

  Response route(const Request& request) {
    if (request.path.starts_with("/api/")) return serveApi(request);
    if (!request.reads()) return refuse({ErrorCode::kNotFound, "no such page"});
    if (request.path == "/healthz") return answerProbe(backend_.checkAlive());
    if (request.path == "/readyz") return answerProbe(backend_.checkReady());
    if (request.path == "/metrics") return serveMetrics(request);
    if (request.path.starts_with('/')) return serveAsset(request);
    return refuse({ErrorCode::kInvalidArgument, "a path starts with /"});
  }

  Response serveMetrics(const Request& request) const {
    bool named = !options_.needsLogin;
    const std::string header = request.header("authorization");
    if (!named && !header.empty()) {
      std::string plain;
      if (absl::StartsWithIgnoreCase(header, "Basic ")) {
        absl::Base64Unescape(header.substr(6), &plain);
      }
      const std::pair<std::string, std::string> pair =
          absl::StrSplit(plain, absl::MaxSplits(':', 1));
      const Result<bool> admin =
          backend_.logIn({pair.first, pair.second}, request.address, /*ofSession=*/false);
      if (!admin) return refuse(admin.error());
      named = *admin;
    }
    const Result<std::string> text = backend_.metrics(named);
    if (!text) return refuse(text.error());
    return {200, "text/plain; version=0.0.4; charset=utf-8", *text};
  }

  [[nodiscard]] std::string tokenOf(const Request& request) const {
    const std::string cookies = request.header("cookie");
    for (const absl::string_view cookie : absl::StrSplit(cookies, "; ")) {
      if (absl::StartsWith(cookie, cookie_ + "=")) {
        return std::string(cookie.substr(cookie_.size() + 1));
      }
    }
    return {};
  }

  [[nodiscard]] Response withToken(Response response, const std::string& token) const {
    response.cookie = fmt::format("{}={}; HttpOnly; SameSite=Strict{}{}", cookie_, token,
                                  secure() ? "; Secure" : "", token.empty() ? "; Max-Age=0" : "");
    return response;
  }

  [[nodiscard]] Response describeSession(const Credentials& credentials, bool admin) const {
    return answer({{"acl", options_.needsLogin},
                   {"account", credentials.accessKey},
                   {"admin", admin},
                   {"version", GANTRY_VERSION}});
  }

  Response logIn(const Request& request) {
    const Credentials credentials{request.parameter("access_key"), request.parameter("secret_key")};
    const Result<bool> admin = backend_.logIn(credentials, request.address, /*ofSession=*/false);
    if (!admin) return refuse(admin.error());
    const Result<std::string> token = sessions_.open(credentials, Sessions::Time::clock::now());
    if (!token) return refuse(token.error());
    return withToken(describeSession(credentials, *admin), *token);
  }

  Response serveApi(const Request& request) {
    ApiCall call{.name = request.path.substr(std::string_view("/api/").size()),
                 .changes = request.method == "POST",
                 .parameters = request.parameters,
                 .body = request.body};
    Result<bool> admin = true;
    if (options_.needsLogin) {
      if (call.changes && call.name == "login") return logIn(request);
      const std::string token = tokenOf(request);
      if (call.changes && call.name == "logout") {
        sessions_.close(token);
        return withToken(answer(Json::object()), "");
      }
      const auto credentials = sessions_.find(token, Sessions::Time::clock::now());
      // The ACL may have changed since the login.
      admin = credentials ? backend_.logIn(*credentials, request.address, /*ofSession=*/true)
                          : Error(ErrorCode::kPermissionDenied, "log in first");
      if (!admin) {
        return refuse(admin.error(),
                      admin.error().code() == ErrorCode::kPermissionDenied ? 401 : 0);
      }
      call.credentials = credentials.value_or(Credentials());
      // Tabs share the cookie, and one must not act for another account than it shows.
      if (request.parameters.contains("account") &&
          request.parameter("account") != call.credentials.accessKey) {
        return refuse({ErrorCode::kPermissionDenied, "another account has logged in"}, 401);
      }
    }
    if (call.name == "session") return describeSession(call.credentials, *admin);
    if (!apiPlaces_.try_acquire()) {
      return refuse({ErrorCode::kUnavailable, "the console is busy. Try again"});
    }
    const absl::Cleanup leave = [this] { apiPlaces_.release(); };
    const Result<std::string> json = backend_.api(call);
    return json ? Response{200, "application/json", *json} : refuse(json.error());
  }

  Options options_;
  Backend backend_;
  Sessions sessions_;
  /// API calls wait for other servers, and must leave threads for the pages and for metrics.
  std::counting_semaphore<> apiPlaces_{12};
  std::set<std::string> hosts_;
  std::string url_;
  std::string cookie_;
  /// Last, so that its threads end first.
  std::unique_ptr<HttpServer> server_;
};

}  // namespace

Result<std::unique_ptr<Console>> Console::bind(const Options& options) {
  auto server = HttpServer::bind(options);
  if (!server) return server.error();
  return std::unique_ptr<Console>(std::make_unique<HttpConsole>(options, std::move(*server)));
}

}  // namespace gantry::console
