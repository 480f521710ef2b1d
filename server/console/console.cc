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

using httplib::Request;
using httplib::Response;
using Json = nlohmann::json;

/// Another site's script cannot set it without asking first, and no such question is answered.
constexpr const char* kScriptHeader = "X-Gantry-Console";
constexpr std::size_t kMaxBodyBytes = 8 << 20;
constexpr std::size_t kMaxFormBytes = 16 << 10;

/// The host in lower case, and the port, which may be missing.
std::pair<std::string, std::string> splitAuthority(const std::string& text) {
  const wire::Authority parts(text);
  return {absl::AsciiStrToLower(std::string(parts.host)), std::string(parts.port)};
}

bool isNumeric(const std::string& host) {
  in6_addr parsed{};
  return inet_pton(AF_INET, host.c_str(), &parsed) == 1 ||
         inet_pton(AF_INET6, host.c_str(), &parsed) == 1;
}

int statusOf(ErrorCode code) {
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

void answer(Response& response, const Json& json) {
  response.set_content(json.dump(-1, ' ', false, Json::error_handler_t::replace),
                       "application/json");
}

void refuse(Response& response, const Error& error, int status = 0) {
  response.status = status != 0 ? status : statusOf(error.code());
  answer(response, {{"error", error.message()}, {"code", toString(error.code())}});
}

void answerProbe(Response& response, const Status& status) {
  response.status = status ? 200 : 503;
  response.set_content((status ? "ok" : status.error().message()) + "\n",
                       "text/plain; charset=utf-8");
}

void serveAsset(const Request& request, Response& response) {
  static const std::map<std::string, std::string> kTypes = {{".html", "text/html"},
                                                            {".css", "text/css"},
                                                            {".js", "text/javascript"},
                                                            {".svg", "image/svg+xml"}};
  const std::string path = request.path == "/" ? "index.html" : request.path.substr(1);
  const auto asset = std::ranges::find(assets(), path, &Asset::path);
  if (asset == assets().end()) return refuse(response, {ErrorCode::kNotFound, "no such page"});
  response.set_content(asset->bytes.data(), asset->bytes.size(),
                       kTypes.at(path.substr(path.rfind('.'))) + "; charset=utf-8");
}

class HttpConsole final : public Console {
 public:
  explicit HttpConsole(Options options) : options_(std::move(options)) {}

  Status bind() {
    const auto [host, portText] = splitAuthority(options_.listen);
    int port = std::stoi(portText);
    errno = 0;
    if (port == 0) {
      port = server_.bind_to_any_port(host);
    } else if (!server_.bind_to_port(host, port)) {
      port = -1;
    }
    if (port < 0) {
      return Error(ErrorCode::kUnavailable,
                   fmt::format("cannot serve HTTP on {}: {}", wire::quoted(options_.listen),
                               errno != 0 ? std::generic_category().message(errno)
                                          : "the host does not resolve"));
    }
    url_ = fmt::format("http{}://{}:{}/", secure() ? "s" : "",
                       wire::Authority(options_.listen).hostAsWritten, port);
    cookie_ = fmt::format("gantry-session-{}", port);  // Browsers share cookies between ports.

    std::array<char, HOST_NAME_MAX + 1> machine{};
    gethostname(machine.data(), machine.size() - 1);
    hosts_ = {"localhost", host, absl::AsciiStrToLower(machine.data())};
    for (const std::string& name : options_.hosts) hosts_.insert(absl::AsciiStrToLower(name));
    return {};
  }

  void serve(Backend backend) override {
    backend_ = std::move(backend);
    server_.set_payload_max_length(kMaxBodyBytes);
    server_.set_default_headers(
        {{"Content-Security-Policy",
          "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"},
         {"X-Content-Type-Options", "nosniff"},
         {"Referrer-Policy", "same-origin"},
         {"Cache-Control", "no-store"}});
    server_.set_pre_routing_handler([this](const Request& request, Response& response) {
      // The library would compress at its slowest, and hold a copy of the answer for each range.
      auto& own = const_cast<Request&>(request);
      own.headers.erase("Accept-Encoding");
      own.ranges.clear();
      const Status admitted = admit(request);
      if (!admitted) {
        refuse(response, admitted.error());
      } else if (request.method != "POST") {
        route(request, response);
      } else {
        return httplib::Server::HandlerResponse::Unhandled;  // Its body has yet to be read.
      }
      return httplib::Server::HandlerResponse::Handled;
    });
    server_.Post("/api/[a-z-]{1,32}", std::bind_front(&HttpConsole::serveApi, this));
    server_.start();
  }

  [[nodiscard]] const std::string& url() const override { return url_; }

 private:
  [[nodiscard]] bool secure() const { return !options_.certificateFile.empty(); }

  /// The library splits forms into objects, and a stranger has nothing long to say.
  std::size_t maxBodyBytesOf(const Request& request) {
    const std::string type = request.get_header_value("Content-Type");
    const bool form =
        type.starts_with("application/x-www-form-urlencoded") || type.starts_with("multipart/");
    const bool stranger =
        options_.needsLogin && !sessions_.find(tokenOf(request), Sessions::Time::clock::now());
    return form || stranger ? kMaxFormBytes : kMaxBodyBytes;
  }

  [[nodiscard]] Status admit(const Request& request) {
    const auto denied = [](std::string why) {
      return Error(ErrorCode::kPermissionDenied, std::move(why));
    };
    const bool reads = request.method == "GET" || request.method == "HEAD";
    if (reads && (request.path == "/healthz" || request.path == "/readyz")) return {};
    // Any site can point a name of its own at this address, but cannot come as a bare address.
    const std::string authority = request.get_header_value("Host");
    const std::string host = splitAuthority(authority).first;
    if (!isNumeric(host) && !hosts_.contains(host)) {
      return denied(fmt::format("this server is not known as {}. Add that name to httpHosts",
                                wire::quoted(host)));
    }
    if (reads && !request.path.starts_with("/api/")) return {};
    const std::string origin = request.get_header_value("Origin");
    const std::string site = request.get_header_value("Sec-Fetch-Site");
    if (request.has_header("Origin") && !origin.ends_with("://" + authority)) {
      return denied(
          fmt::format("the page at {} is not from {}. A proxy must pass the Host header on",
                      wire::quoted(origin), wire::quoted(authority)));
    }
    if ((!site.empty() && site != "same-origin") || !request.has_header(kScriptHeader)) {
      return denied(fmt::format("only the console's own pages may do that, with the header {}",
                                kScriptHeader));
    }
    if (reads) return {};
    std::uint64_t length = 0;
    if (request.method != "POST" ||
        !absl::SimpleAtoi(request.get_header_value("Content-Length"), &length) ||
        request.has_header("Transfer-Encoding") || request.has_header("Content-Encoding") ||
        length > maxBodyBytesOf(request)) {
      return Error(ErrorCode::kInvalidArgument,
                   fmt::format("this takes GET, and POST with a plain body of at most {} bytes, or "
                               "{} as a form or without a login",
                               kMaxBodyBytes, kMaxFormBytes));
    }
    return {};
  }

  void route(const Request& request, Response& response) {
    if (request.path == "/healthz") return answerProbe(response, backend_.checkAlive());
    if (request.path == "/readyz") return answerProbe(response, backend_.checkReady());
    if (request.path == "/metrics") return serveMetrics(request, response);
    if (request.path.starts_with("/api/")) return serveApi(request, response);
    if (request.path.starts_with('/')) return serveAsset(request, response);
    refuse(response, {ErrorCode::kInvalidArgument, "a path starts with /"});
  }

  void serveMetrics(const Request& request, Response& response) const {
    bool named = !options_.needsLogin;
    const std::string header = request.get_header_value("Authorization");
    if (!named && !header.empty()) {
      std::string plain;
      if (absl::StartsWithIgnoreCase(header, "Basic ")) {
        absl::Base64Unescape(header.substr(6), &plain);
      }
      const std::pair<std::string, std::string> pair =
          absl::StrSplit(plain, absl::MaxSplits(':', 1));
      const Result<bool> admin =
          backend_.logIn({pair.first, pair.second}, request.remote_addr, /*ofSession=*/false);
      if (!admin) return refuse(response, admin.error());
      named = *admin;
    }
    const Result<std::string> text = backend_.metrics(named);
    if (!text) return refuse(response, text.error());
    response.set_content(*text, "text/plain; version=0.0.4; charset=utf-8");
  }

  [[nodiscard]] std::string tokenOf(const Request& request) const {
    const std::string cookies = request.get_header_value("Cookie");
    for (const absl::string_view cookie : absl::StrSplit(cookies, "; ")) {
      if (absl::StartsWith(cookie, cookie_ + "=")) {
        return std::string(cookie.substr(cookie_.size() + 1));
      }
    }
    return {};
  }

  void setToken(Response& response, const std::string& token) const {
    response.set_header(
        "Set-Cookie", fmt::format("{}={}; HttpOnly; SameSite=Strict{}{}", cookie_, token,
                                  secure() ? "; Secure" : "", token.empty() ? "; Max-Age=0" : ""));
  }

  void describeSession(Response& response, const Credentials& credentials, bool admin) const {
    answer(response, {{"acl", options_.needsLogin},
                      {"account", credentials.accessKey},
                      {"admin", admin},
                      {"version", GANTRY_VERSION}});
  }

  void logIn(const Request& request, Response& response) {
    const Credentials credentials{request.get_param_value("access_key"),
                                  request.get_param_value("secret_key")};
    const Result<bool> admin =
        backend_.logIn(credentials, request.remote_addr, /*ofSession=*/false);
    if (!admin) return refuse(response, admin.error());
    const Result<std::string> token = sessions_.open(credentials, Sessions::Time::clock::now());
    if (!token) return refuse(response, token.error());
    setToken(response, *token);
    describeSession(response, credentials, *admin);
  }

  void serveApi(const Request& request, Response& response) {
    ApiCall call{.name = request.path.substr(std::string_view("/api/").size()),
                 .changes = request.method == "POST",
                 .parameters = {request.params.begin(), request.params.end()},
                 .body = request.body};
    Result<bool> admin = true;
    if (options_.needsLogin) {
      if (call.changes && call.name == "login") return logIn(request, response);
      const std::string token = tokenOf(request);
      if (call.changes && call.name == "logout") {
        sessions_.close(token);
        setToken(response, "");
        return answer(response, Json::object());
      }
      const auto credentials = sessions_.find(token, Sessions::Time::clock::now());
      // The ACL may have changed since the login.
      admin = credentials ? backend_.logIn(*credentials, request.remote_addr, /*ofSession=*/true)
                          : Error(ErrorCode::kPermissionDenied, "log in first");
      if (!admin) {
        return refuse(response, admin.error(),
                      admin.error().code() == ErrorCode::kPermissionDenied ? 401 : 0);
      }
      call.credentials = credentials.value_or(Credentials());
      // Tabs share the cookie, and one must not act for another account than it shows.
      if (request.has_param("account") &&
          request.get_param_value("account") != call.credentials.accessKey) {
        return refuse(response, {ErrorCode::kPermissionDenied, "another account has logged in"},
                      401);
      }
    }
    if (call.name == "session") return describeSession(response, call.credentials, *admin);
    if (!apiPlaces_.try_acquire()) {
      return refuse(response, {ErrorCode::kUnavailable, "the console is busy. Try again"});
    }
    const absl::Cleanup leave = [this] { apiPlaces_.release(); };
    const Result<std::string> json = backend_.api(call);
    json ? response.set_content(*json, "application/json") : refuse(response, json.error());
  }

  Options options_;
  Backend backend_;
  Sessions sessions_;
  /// Calls wait for other servers, and must leave threads for the pages and for metrics.
  std::counting_semaphore<> apiPlaces_{12};
  std::set<std::string> hosts_;
  std::string url_;
  std::string cookie_;
  /// Last, so that its threads end first.
  HttpServer server_{options_.certificateFile, options_.keyFile, options_.maxHandshakesPerSecond};
};

}  // namespace

Result<std::unique_ptr<Console>> Console::bind(const Options& options) {
  auto console = std::make_unique<HttpConsole>(options);
  if (Status bound = console->bind(); !bound) return bound.error();
  return std::unique_ptr<Console>(std::move(console));
}

}  // namespace gantry::console
