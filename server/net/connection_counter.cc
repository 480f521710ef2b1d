#include "server/net/connection_counter.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <functional>

#include "server/base/descriptor.h"

namespace gantry::net {

std::uint64_t cookieOf(int descriptor) {
  std::uint64_t cookie = 0;
  socklen_t size = sizeof cookie;
  getsockopt(descriptor, SOL_SOCKET, SO_COOKIE, &cookie, &size);
  return cookie;
}

DescriptorPlan DescriptorPlan::current() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const std::size_t own = limit.rlim_cur - std::min<std::size_t>(512, limit.rlim_cur / 2);
  const std::size_t silent = std::clamp<std::size_t>(own / 8, 1, 256);
  const std::size_t spare = std::clamp<std::size_t>(own / 32, 1, 64);
  return {.silent = silent, .spare = spare, .used = own - std::min(own, silent + 3 * spare)};
}

Status ConnectionCounter::admit(int socket, const TcpPeer& peer, const DescriptorPlan& plan) {
  std::unique_lock lock(mutex_);
  limit_ = std::min(maxConnections_, plan.used);
  forget(socket);
  lock.unlock();
  tidy();
  const bool canDismiss = !awaitsClosing(plan);
  lock.lock();
  if (open_.size() >= limit_ + plan.spare) {
    if (unusedBySerial_.empty() || !canDismiss) return fullError();
    dismissOldestUnused();
  }
  open_[socket] = {.cookie = cookieOf(socket), .serial = ++serial_, .peer = peer};
  unusedBySerial_[serial_] = socket;
  unusedByPeer_[peer] = socket;
  return {};
}

bool ConnectionCounter::tidy() {
  const Clock::time_point began = Clock::now();
  std::unique_lock lock(mutex_);
  if (open_.size() < limit_) return false;
  if (began < nextRecount_) return true;
  std::vector<Socket> closed;
  closed.reserve(open_.size());
  for (const auto& [socket, connection] : open_) closed.push_back({socket, connection.cookie});
  lock.unlock();  // The event loop must not wait for so many system calls.
  std::erase_if(closed, std::not_fn(&Socket::isClosed));
  lock.lock();
  for (const Socket& socket : closed) forget(socket.descriptor);
  // However many clients connect, recounting takes at most a tenth of the thread's time.
  nextRecount_ = began + 10 * (Clock::now() - began);
  return true;
}

bool ConnectionCounter::awaitsClosing(const DescriptorPlan& plan) {
  if (closing_.size() >= plan.spare) std::erase_if(closing_, std::mem_fn(&Socket::isClosed));
  return closing_.size() >= plan.spare;
}

Status ConnectionCounter::noteUse(const TcpPeer& peer, bool ofServer) {
  const std::scoped_lock lock(mutex_);
  const auto found = unusedByPeer_.find(peer);
  if (found == unusedByPeer_.end()) return {};
  if (used_ >= limit_ && !ofServer) {
    noteRefusal();
    const Error full = fullError();
    log_.warn("full", fmt::format("refused a connection from {}: {}", peer.host, full.message()));
    return full;
  }
  Connection& connection = open_.at(found->second);
  unlistUnused(found->second, connection);
  connection.used = true;
  ++used_;
  return {};
}

void ConnectionCounter::forget(int socket) {
  const auto entry = open_.extract(socket);
  if (!entry) return;
  if (entry.mapped().used) {
    --used_;
  } else {
    unlistUnused(socket, entry.mapped());
  }
}

void ConnectionCounter::unlistUnused(int socket, const Connection& connection) {
  unusedBySerial_.erase(connection.serial);
  // A later connection may have come from the same port.
  const auto listed = unusedByPeer_.find(connection.peer);
  if (listed != unusedByPeer_.end() && listed->second == socket) unusedByPeer_.erase(listed);
}

void ConnectionCounter::dismissOldestUnused() {
  const int descriptor = unusedBySerial_.begin()->second;
  const Socket oldest{descriptor, open_.at(descriptor).cookie};
  forget(descriptor);
  if (oldest.isClosed()) return;
  // gRPC may close the descriptor at any time, and its number be reused. A duplicate is stable.
  const Descriptor copy(fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
  if (cookieOf(copy.get()) == oldest.cookie) shutdown(copy.get(), SHUT_RDWR);
  closing_.push_back(oldest);
}

Error ConnectionCounter::fullError() const {
  return {ErrorCode::kResourceExhausted,
          fmt::format("the server is at its limit of {} connections{}", limit_,
                      limit_ == maxConnections_
                          ? " (maxConnections)"
                          : ", for lack of file descriptors. Raise its ulimit -n")};
}

}  // namespace gantry::net
