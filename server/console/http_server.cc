#include "server/console/http_server.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/core.h>
#include <netinet/tcp.h>
#include <pthread.h>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/beast/core.hpp>
#include <boost/beast/http.hpp>
#include <list>
#include <optional>
#include <thread>

#include "wire/address.h"
#include "wire/rate_limits.h"
#include "wire/rules.h"

namespace gantry::console {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using namespace std::chrono_literals;

constexpr std::size_t kMaxConnections = 112;
constexpr std::uint32_t kMaxHeadBytes = 32 << 10;

std::string percentDecoded(absl::string_view text, bool plusIsSpace) {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '%' && i + 2 < text.size() && absl::ascii_isxdigit(text[i + 1]) &&
        absl::ascii_isxdigit(text[i + 2])) {
      plain += static_cast<char>(std::stoi(std::string(text.substr(i + 1, 2)), nullptr, 16));
      i += 2;
    } else {
      plain += plusIsSpace && text[i] == '+' ? ' ' : text[i];
    }
  }
  return plain;
}

void addParameters(const std::string& query, HttpRequest& request) {
  for (const absl::string_view pair : absl::StrSplit(query, '&', absl::SkipEmpty())) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(pair, absl::MaxSplits('=', 1));
    request.parameters.emplace(percentDecoded(parts.first, true),
                               percentDecoded(parts.second, true));
  }
}

/// The threads for one kind of request.
struct Pool {
  Pool(std::size_t count, long places) : threads(count), capacity(places) {}

  asio::thread_pool threads;
  long capacity;
  /// Each request holds a copy, from its head until its answer is written.
  std::shared_ptr<bool> place = std::make_shared<bool>();
};

struct Pools {
  Pool probes{2, 16};
  Pool reads{14, 32};
  Pool changes{8, 16};
};

/// Reads one request, has it answered, and writes the answer. It closes when nothing waits on it.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(tcp::socket socket, std::string address, const HttpServer::Handler& handler,
             Pools& pools)
      : socket_(std::move(socket)), handler_(handler), pools_(pools) {
    request_.address = std::move(address);
    parser_.header_limit(kMaxHeadBytes);
    parser_.body_limit(UINT64_MAX);  // Handler::admit has the limit.
  }

  /// Throws if the certificate's files cannot be used.
  void start(const Options& options) {
    socket_.expires_after(2s);
    if (options.certificateFile.empty()) return readHead();
    asio::ssl::context context(asio::ssl::context::tls_server);
    SSL_CTX_set_min_proto_version(context.native_handle(), TLS1_2_VERSION);
    context.use_certificate_chain_file(options.certificateFile);
    context.use_private_key_file(options.keyFile, asio::ssl::context::pem);
    tls_.emplace(socket_, context);
    tls_->async_handshake(asio::ssl::stream_base::server,
                          [self = shared_from_this()](error_code error) {
                            if (!error) self->readHead();
                          });
  }

  /// Closes the connection unless its request is being served. Returns whether it was closed.
  bool makeWay() {
    if (!place_) socket_.close();
    return !place_;
  }

 private:
  using Step = std::function<void(error_code, std::size_t)>;

  /// A completion handler that goes on with `next`. Its one type keeps the templates few.
  Step then(void (Connection::*next)()) {
    return [self = shared_from_this(), next](error_code error, std::size_t) {
      if (!error) return ((*self).*next)();
      if (error.category() != error_code(http::error::bad_method).category()) return;
      self->refuse({ErrorCode::kInvalidArgument, "the request is malformed: " + error.message()});
    };
  }

  void readHead() {
    tls_ ? http::async_read_header(*tls_, buffer_, parser_, then(&Connection::admit))
         : http::async_read_header(socket_, buffer_, parser_, then(&Connection::admit));
  }

  void admit() {
    const auto& head = parser_.get();
    const std::pair<std::string, std::string> target =
        absl::StrSplit(std::string(head.target()), absl::MaxSplits('?', 1));
    request_.method = std::string(head.method_string());
    request_.path = percentDecoded(target.first, false);
    addParameters(target.second, request_);
    for (const auto& field : head) {
      request_.headers.emplace(absl::AsciiStrToLower(std::string(field.name_string())),
                               field.value());
    }
    if (const Status admitted = handler_.admit(request_); !admitted)
      return refuse(admitted.error());
    pool_ = request_.probes() ? &pools_.probes : request_.reads() ? &pools_.reads : &pools_.changes;
    if (pool_->place.use_count() > pool_->capacity) {
      return refuse({ErrorCode::kUnavailable, "the console is busy. Try again"});
    }
    place_ = pool_->place;
    if (request_.reads()) return answer();
    socket_.expires_after(10s);
    buffer_.reserve(kMaxHeadBytes);
    tls_ ? http::async_read(*tls_, buffer_, parser_, then(&Connection::answer))
         : http::async_read(socket_, buffer_, parser_, then(&Connection::answer));
  }

  void answer() {
    request_.body = std::move(parser_.get().body());
    if (request_.header("content-type").starts_with("application/x-www-form-urlencoded")) {
      addParameters(request_.body, request_);
    }
    asio::post(
        pool_->threads, [self = shared_from_this(), home = socket_.get_executor()]() mutable {
          HttpResponse response;
          try {
            response = self->handler_.answer(self->request_);
          } catch (const std::exception& failure) {
            response = self->handler_.refuse({ErrorCode::kInternal, failure.what()});
          }
          asio::post(home, [self = std::move(self), response = std::move(response)]() mutable {
            self->write(std::move(response));
          });
        });
  }

  void refuse(const Error& why) { write(handler_.refuse(why)); }

  void write(HttpResponse answer) {
    response_.result(answer.status);
    response_.keep_alive(false);
    response_.set("Content-Type", answer.type);
    response_.set(
        "Content-Security-Policy",
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'");
    response_.set("X-Content-Type-Options", "nosniff");
    response_.set("Referrer-Policy", "same-origin");
    response_.set("Cache-Control", "no-store");
    if (answer.status == 503) response_.set("Retry-After", "1");
    if (!answer.cookie.empty()) response_.set("Set-Cookie", answer.cookie);
    response_.content_length(answer.body.size());
    if (request_.method != "HEAD") response_.body() = std::move(answer.body);
    socket_.expires_after(10s);
    tls_ ? http::async_write(*tls_, response_, then(&Connection::linger))
         : http::async_write(socket_, response_, then(&Connection::linger));
  }

  /// Closing with unread input would reset the connection, and the client could miss the answer.
  void linger() {
    place_.reset();
    std::exchange(request_, {});
    std::exchange(response_, {});
    shutdown(socket_.socket().native_handle(), SHUT_WR);
    socket_.expires_after(1s);
    discard();
  }
  void discard() { socket_.async_read_some(buffer_.prepare(4096), then(&Connection::discard)); }

  boost::beast::tcp_stream socket_;
  std::optional<asio::ssl::stream<boost::beast::tcp_stream&>> tls_;
  const HttpServer::Handler& handler_;
  Pools& pools_;
  Pool* pool_ = nullptr;
  std::shared_ptr<bool> place_;
  boost::beast::flat_buffer buffer_;
  http::request_parser<http::string_body> parser_;
  HttpRequest request_;
  http::response<http::string_body> response_;
};

class BeastServer final : public HttpServer {
 public:
  /// Throws if the port cannot be bound.
  explicit BeastServer(const Options& options)
      : options_(options),
        handshakes_(options.maxHandshakesPerSecond, 3.0 * options.maxHandshakesPerSecond) {
    const wire::Authority listen(options.listen);
    const auto found = tcp::resolver(io_).resolve(std::string(listen.host),
                                                  std::string(listen.port), tcp::resolver::passive);
    // A name may resolve to an address of a family that this machine lacks.
    for (auto each = found.begin(); !acceptor_.is_open();) try {
        acceptor_ = tcp::acceptor(io_, (each++)->endpoint());
      } catch (const boost::system::system_error& failure) {
        if (each == found.end() || failure.code() == asio::error::address_in_use) throw;
      }
    // The kernel holds a silent connection for a second, so it seldom displaces a real client.
    const int seconds = 1;
    setsockopt(acceptor_.native_handle(), IPPROTO_TCP, TCP_DEFER_ACCEPT, &seconds, sizeof seconds);
  }

  ~BeastServer() override {
    io_.stop();
    if (thread_.joinable()) thread_.join();
  }

  [[nodiscard]] std::uint16_t port() const override { return acceptor_.local_endpoint().port(); }

  void start(Handler handler) override {
    handler_ = std::move(handler);
    thread_ = std::thread([this] {
      pthread_setname_np(pthread_self(), "gantry-http");  // The pools' threads inherit it.
      pools_.emplace();
      accept();
      io_.run();
      acceptor_.close();
      for (Pool* pool : {&pools_->probes, &pools_->reads, &pools_->changes}) {
        pool->threads.stop();
        pool->threads.join();
      }
      io_.restart();
      io_.poll();  // Writes the last answers, as far as the sockets take them.
    });
  }

 private:
  void accept() {
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      if (!error) {
        serve(std::move(socket));
        return accept();
      }
      pause_.expires_after(100ms);  // The process may have no descriptor left.
      pause_.async_wait([this](error_code) { accept(); });
    });
  }

  void serve(tcp::socket socket) try {
    const std::string address = socket.remote_endpoint().address().to_string();
    const std::int64_t nowMs = std::chrono::steady_clock::now().time_since_epoch() / 1ms;
    if (!options_.certificateFile.empty() && !handshakes_.take(wire::rateKeyOf(address), nowMs))
      return;
    connections_.remove_if([](const auto& each) { return each.expired(); });
    for (auto each = connections_.begin(); connections_.size() >= kMaxConnections;) {
      // The pools have fewer places than there are connections, so one connection can be closed.
      each = each->lock()->makeWay() ? connections_.erase(each) : std::next(each);
    }
    socket.set_option(tcp::no_delay(true));
    const auto connection =
        std::make_shared<Connection>(std::move(socket), address, handler_, *pools_);
    connections_.push_back(connection);
    connection->start(options_);
  } catch (const boost::system::system_error&) {
    return;  // The client has gone, or the certificate is being replaced.
  }

  const Options options_;
  wire::RateLimits handshakes_;
  Handler handler_;
  asio::io_context io_{1};
  tcp::acceptor acceptor_{io_};
  asio::steady_timer pause_{io_};
  std::list<std::weak_ptr<Connection>> connections_;  ///< Oldest first.
  std::optional<Pools> pools_;
  std::thread thread_;
};

}  // namespace

std::string HttpRequest::header(const std::string& name) const {
  return headers.contains(name) ? headers.at(name) : "";
}

std::string HttpRequest::parameter(const std::string& name) const {
  return parameters.contains(name) ? parameters.at(name) : "";
}

Result<std::unique_ptr<HttpServer>> HttpServer::bind(const Options& options) try {
  return std::unique_ptr<HttpServer>(std::make_unique<BeastServer>(options));
} catch (const boost::system::system_error& failure) {
  return Error(ErrorCode::kUnavailable,
               fmt::format("cannot serve HTTP on {}: {}", wire::quoted(options.listen),
                           failure.code().message()));
}

}  // namespace gantry::console
