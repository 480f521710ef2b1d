#include "server/console/http_server.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <utility>
#include <vector>

#include "server/console/http_connection.h"

namespace gantry::console {
namespace {

constexpr std::size_t kMaxWaiting = 48;
constexpr int kTickMs = 100;
constexpr std::string_view kBusy =
    "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Type: application/json\r\n"
    "Retry-After: 1\r\n\r\n{\"error\":\"the console is busy. Try again\"}";

}  // namespace

HttpServer::HttpServer(std::filesystem::path certificateFile, std::filesystem::path keyFile,
                       std::uint32_t maxHandshakesPerSecond)
    : certificateFile_(std::move(certificateFile)),
      keyFile_(std::move(keyFile)),
      handshakes_(maxHandshakesPerSecond, 3.0 * maxHandshakesPerSecond) {
  set_tcp_nodelay(true);
  set_socket_options([](int socket) {
    const int one = 1;
    // The default lets two processes share the port.
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &one, sizeof one);
    // A silent connection takes no place for a second, so few that will speak wait among them.
    setsockopt(socket, IPPROTO_TCP, TCP_DEFER_ACCEPT, &one, sizeof one);
  });
}

HttpServer::~HttpServer() {
  const socket_t listening = svr_sock_.exchange(INVALID_SOCKET);
  if (listening == INVALID_SOCKET) return;
  shutdown(listening, SHUT_RDWR);  // It wakes the thread.
  if (thread_.joinable()) {
    thread_.join();
    for (Lane* lane : {probes_.get(), reads_.get(), changes_.get()}) lane->threads.shutdown();
  }
  close(listening);
}

void HttpServer::start() {
  const socket_t listening = svr_sock_;
  ::listen(listening, SOMAXCONN);  // The library's backlog is 5.
  fcntl(listening, F_SETFL, O_NONBLOCK);
  thread_ = std::thread([this, listening] {
    pthread_setname_np(pthread_self(), "gantry-http");  // The lanes' threads inherit it.
    probes_ = std::make_unique<Lane>(2, 16);
    reads_ = std::make_unique<Lane>(14, 32);
    changes_ = std::make_unique<Lane>(8, 16);
    run(listening);
  });
}

void HttpServer::run(socket_t listening) {
  for (bool accepts = true; svr_sock_ != INVALID_SOCKET;) {
    std::vector<pollfd> watched;
    watched.reserve(waiting_.size() + 1);
    for (const Connection& each : waiting_) watched.push_back({each->socket(), each->events()});
    watched.push_back({accepts ? listening : -1, POLLIN});
    poll(watched.data(), watched.size(), accepts && waiting_.empty() ? -1 : kTickMs);

    const auto now = HttpConnection::Clock::now();
    auto event = watched.begin();
    for (const Connection& each : std::exchange(waiting_, {})) {
      const bool ready = (event++)->revents != 0;
      // The deadline is read first, since advance() may hand the connection to another thread.
      if (now < each->deadline() && (!ready || advance(each))) waiting_.push_back(each);
    }
    accepts = watched.back().revents == 0 || acceptOne(listening);
  }
}

bool HttpServer::acceptOne(socket_t listening) {
  const int socket = accept4(listening, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (socket < 0) return errno != EMFILE && errno != ENFILE && errno != ENOBUFS && errno != ENOMEM;
  if (waiting_.size() == kMaxWaiting) waiting_.pop_front();
  waiting_.push_back(std::make_shared<HttpConnection>(socket, svr_sock_));
  return true;
}

bool HttpServer::advance(const Connection& connection) {
  if (!connection->begun() && !certificateFile_.empty()) {
    const std::int64_t nowMs =
        HttpConnection::Clock::now().time_since_epoch() / std::chrono::milliseconds(1);
    if (!handshakes_.take(wire::rateKeyOf(connection->peer()), nowMs) ||
        !connection->addTls(certificateFile_, keyFile_)) {
      return false;
    }
  }
  const HttpConnection::Head head = connection->gatherHead();
  if (head == HttpConnection::Head::kComplete) dispatch(connection);
  return head == HttpConnection::Head::kIncomplete;
}

void HttpServer::dispatch(const Connection& connection) {
  const std::string_view head = connection->gathered();
  const std::string_view target = head.substr(head.find(' ') + 1);
  const bool reads = head.starts_with("GET ") || head.starts_with("HEAD ");
  const bool probes = target.starts_with("/healthz") || target.starts_with("/readyz");
  Lane& lane = !reads ? *changes_ : probes ? *probes_ : *reads_;
  if (lane.taken >= lane.capacity) return connection->writeNow(kBusy);
  ++lane.taken;
  lane.threads.enqueue([this, &lane, connection] {
    if (svr_sock_ != INVALID_SOCKET) answer(*connection);
    --lane.taken;
  });
}

void HttpServer::answer(HttpConnection& connection) {
  bool closed = false;
  const auto afterHead = [&](httplib::Request& /*request*/) { connection.takeBody(); };
#ifdef GANTRY_HTTPLIB_TAKES_ADDRESSES
  process_request(connection, connection.peer(), 0, {}, 0, /*close_connection=*/true, closed,
                  afterHead);
#else
  process_request(connection, /*close_connection=*/true, closed, afterHead);
#endif
}

}  // namespace gantry::console
