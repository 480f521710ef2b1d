#include "server/app/host.h"

#include <fmt/core.h>
#include <pthread.h>

#include "server/base/ask_loop.h"
#include "server/base/logging.h"

namespace gantry::app {

Status Host::loadAccess(const access::AccessOptions& options, bool callsOthers) {
  if (Status usable = rpc::checkTls(options.tls); !usable) return usable;
  auto tls = rpc::channelCredentials(options.tls);
  if (!tls) return tls.error();
  auto control = access::AccessControl::open(options, callsOthers);
  if (!control) return control.error();
  access_ = std::move(*control);
  peers_.emplace(std::move(*tls), access_->authenticator);
  return {};
}

Status Host::listen(const rpc::Port::Options& options,
                    std::vector<std::unique_ptr<rpc::Protocol>> protocols) {
  auto opened = rpc::Port::open(options, *access_, *peers_, std::move(protocols));
  if (!opened) return opened.error();
  port_ = std::move(*opened);
  access_->authenticator.watch(loop(), [this] { access_->requests.reauthorizeAll(); });
  if (access_->authenticator.guard() == nullptr && !port_->isLoopback()) {
    logWarning(fmt::format(
        "listening on {} without an ACL: whoever reaches it can read, send and delete everything. "
        "Set aclEnable and aclFile",
        address()));
  }
  return {};
}

void Host::startThread(const char* name, Monitor::Subjects subjects, std::function<Status()> run) {
  monitor_ = std::make_unique<Monitor>(std::move(subjects));
  thread_ = std::thread([this, run = std::move(run)] { outcome_ = run(); });
  pthread_setname_np(thread_.native_handle(), name);
}

void Host::shutDown(const std::function<bool()>& busy, const std::function<void()>& last) {
  access_->authenticator.stopWatching();
  port_->shutDown(busy, last);
}

void Host::stopAndJoin() {
  if (!thread_.joinable()) return;
  stop();
  thread_.join();
}

Status Host::wait() {
  if (thread_.joinable()) thread_.join();
  return outcome_;
}

Result<bool> Host::logIn(const Credentials& credentials, const std::string& address,
                         bool ofSession) {
  return askLoop(loop(), [this, credentials, address, ofSession] {
    return access_->authenticator.logIn(credentials, address, ofSession);
  });
}

Status Host::checkAlive() {
  return askLoop(loop(), [] { return Status(); });
}

}  // namespace gantry::app
