#include "test/support/process/proxy.h"

#include <fcntl.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <sstream>
#include <system_error>
#include <vector>

#include "test/support/process/child_process.h"

namespace gantry::testing {
namespace {

/// Whether this process holds the socket that is bound to `caller`.
bool calledFromThisProcess(const sockaddr_in& caller) {
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    sockaddr_in6 address{};  // gRPC dials IPv4 through IPv6 sockets. Both have the port up front.
    socklen_t size = sizeof(address);
    const int descriptor = std::stoi(entry.path().filename());
    if (getsockname(descriptor, reinterpret_cast<sockaddr*>(&address), &size) == 0 &&
        address.sin6_family != AF_UNIX && address.sin6_port == caller.sin_port) {
      return true;
    }
  }
  return false;
}

/// The inode of the socket at the other end of a loopback connection, or 0. This asks for that one
/// socket, because listing them all takes seconds on a busy machine.
std::uint32_t inodeOfCaller(const sockaddr_in& caller, const sockaddr_in& called) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{{.nlmsg_len = sizeof(request),
             .nlmsg_type = SOCK_DIAG_BY_FAMILY,
             .nlmsg_flags = NLM_F_REQUEST},
            {.sdiag_family = AF_INET, .sdiag_protocol = IPPROTO_TCP, .idiag_states = ~0U}};
  request.body.id = {.idiag_sport = caller.sin_port,
                     .idiag_dport = called.sin_port,
                     .idiag_src = {caller.sin_addr.s_addr},
                     .idiag_dst = {called.sin_addr.s_addr},
                     .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}};
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } answer{};
  const int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
  const bool found = send(kernel, &request, sizeof(request), 0) > 0 &&
                     recv(kernel, &answer, sizeof(answer), 0) > 0 &&
                     answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
  close(kernel);
  return found ? answer.body.idiag_inode : 0;
}

bool calledFromOneOf(const std::vector<pid_t>& processes, const sockaddr_in& caller,
                     const sockaddr_in& called) {
  if (processes.empty()) return false;
  const std::string name = "socket:[" + std::to_string(inodeOfCaller(caller, called)) + "]";
  return std::ranges::any_of(
      processes, [&](pid_t process) { return std::ranges::count(openFilesOf(process), name) > 0; });
}

/// One direction of a connection. It reads only once it has written all that it read before.
struct Flow {
  int from;
  int to;
  std::string unwritten;

  [[nodiscard]] pollfd awaited() const {
    return unwritten.empty() ? pollfd{from, POLLIN, 0} : pollfd{to, POLLOUT, 0};
  }

  /// Returns false once the connection is over.
  bool advance(std::string* recording) {
    if (unwritten.empty()) {
      std::array<char, 65536> buffer;
      const ssize_t size = read(from, buffer.data(), buffer.size());
      if (size <= 0) return size < 0 && errno == EAGAIN;
      unwritten.assign(buffer.data(), size);
      if (recording != nullptr) *recording += unwritten;
    }
    const ssize_t size = send(to, unwritten.data(), unwritten.size(), MSG_NOSIGNAL);
    if (size < 0) return errno == EAGAIN;
    unwritten.erase(0, size);
    return true;
  }
};

}  // namespace

struct Proxy::Entrance {
  ReservedPort port;
  sockaddr_in target{};
};

struct Proxy::Connection {
  Connection(int caller, int server, bool ours)
      : requests{caller, server}, answers{server, caller}, fromThisProcess(ours) {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() {
    for (const int end : {requests.from, requests.to}) {
      const linger atOnce{.l_onoff = 1, .l_linger = 0};
      if (reset) setsockopt(end, SOL_SOCKET, SO_LINGER, &atOnce, sizeof(atOnce));
      close(end);
    }
  }

  Flow requests;
  Flow answers;
  const bool fromThisProcess;
  bool reset = false;
  bool over = false;
};

Proxy::Proxy(const std::string& targets) : wakeup_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  std::istringstream list(targets);
  for (std::string target; std::getline(list, target, ';');) {
    Entrance& entrance = entrances_.emplace_back();
    entrance.target = loopbackAddress(target);
    if (fcntl(entrance.port.descriptor(), F_SETFL, O_NONBLOCK) != 0 ||
        listen(entrance.port.descriptor(), SOMAXCONN) != 0) {
      throw std::system_error(errno, std::generic_category(), "cannot listen for a proxy");
    }
    endpoint_ += (endpoint_.empty() ? "" : ";") + entrance.port.endpoint();
  }
  thread_ = std::thread([this] { serve(); });
}

Proxy::~Proxy() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  eventfd_write(wakeup_, 1);
  thread_.join();
  close(wakeup_);
}

void Proxy::adopt(pid_t client) {
  const std::lock_guard lock(mutex_);
  adopted_.push_back(client);
}

void Proxy::cut(Callers callers) { impose(Fault::kCut, callers); }
void Proxy::blackhole(Callers callers) { impose(Fault::kSilent, callers); }
void Proxy::blackholeAnswers(Callers callers) { impose(Fault::kNoAnswers, callers); }
void Proxy::heal() { impose(Fault::kNone, Callers::kAll); }

void Proxy::record() {
  const std::lock_guard lock(mutex_);
  recording_.emplace();
}

std::string Proxy::recorded() {
  const std::lock_guard lock(mutex_);
  return recording_.value_or("");
}

void Proxy::impose(Fault fault, Callers callers) {
  const std::lock_guard lock(mutex_);
  fault_ = fault;
  callers_ = callers;
  for (Connection& connection : connections_) {
    if (faultOf(connection) == Fault::kCut) connection.reset = true;
  }
  eventfd_write(wakeup_, 1);
}

Proxy::Fault Proxy::faultOf(const Connection& connection) const {
  if (connection.reset) return Fault::kCut;
  const Callers own = connection.fromThisProcess ? Callers::kThisProcess : Callers::kOtherProcesses;
  return callers_ == Callers::kAll || callers_ == own ? fault_ : Fault::kNone;
}

void Proxy::accept(const Entrance& entrance) {
  constexpr int kFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;
  sockaddr_in address{};
  socklen_t size = sizeof(address);
  const int caller =
      accept4(entrance.port.descriptor(), reinterpret_cast<sockaddr*>(&address), &size, kFlags);
  if (caller < 0) return;
  const int server = socket(AF_INET, SOCK_STREAM | kFlags, 0);
  const int on = 1;
  for (const int end : {caller, server}) setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  const bool ours = calledFromThisProcess(address) ||
                    calledFromOneOf(adopted_, address, loopbackAddress(entrance.port.endpoint()));
  Connection& connection = connections_.emplace_back(caller, server, ours);
  const auto* const target = reinterpret_cast<const sockaddr*>(&entrance.target);
  connection.reset =
      faultOf(connection) == Fault::kCut ||
      (connect(server, target, sizeof(entrance.target)) != 0 && errno != EINPROGRESS);
}

void Proxy::serve() {
  const auto forEachFlow = [this](const auto& visit) {
    for (Connection& connection : connections_) {
      const Fault fault = faultOf(connection);
      visit(connection, connection.requests, fault == Fault::kNone || fault == Fault::kNoAnswers);
      visit(connection, connection.answers, fault == Fault::kNone);
    }
  };
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    connections_.remove_if([](const Connection& each) { return each.reset || each.over; });
    std::vector<pollfd> awaited;
    forEachFlow([&](Connection& /*connection*/, const Flow& flow, bool open) {
      awaited.push_back(open ? flow.awaited() : pollfd{-1, 0, 0});
    });
    for (const Entrance& each : entrances_) awaited.push_back({each.port.descriptor(), POLLIN, 0});
    awaited.push_back({wakeup_, POLLIN, 0});

    lock.unlock();
    poll(awaited.data(), awaited.size(), -1);
    lock.lock();

    auto next = awaited.begin();
    forEachFlow([&](Connection& connection, Flow& flow, bool open) {
      std::string* const recording =
          recording_ && &flow == &connection.requests ? &*recording_ : nullptr;
      if (next++->revents != 0 && open && !flow.advance(recording)) connection.over = true;
    });
    for (const Entrance& entrance : entrances_) {
      if (next++->revents != 0) accept(entrance);
    }
    eventfd_t ignored = 0;
    if (next->revents != 0) eventfd_read(wakeup_, &ignored);
  }
}

}  // namespace gantry::testing
