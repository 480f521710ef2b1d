#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "server/app/monitor.h"
#include "server/app/server.h"
#include "server/grpc/peer_credentials.h"
#include "server/grpc/port.h"

namespace gantry::app {

/// What a broker and a name server have in common: access control, a port, and the thread that runs
/// the port's event loop. A derived class's destructor must call stopAndJoin().
class Host : public Server {
 public:
  [[nodiscard]] const std::string& address() const final { return port_->address(); }
  Status wait() final;
  Result<bool> logIn(const Credentials& credentials, const std::string& address,
                     bool ofSession) final;
  Result<std::string> metrics(bool named) final { return monitor_->scrape(named); }
  Status checkAlive() final;

 protected:
  /// Reads the ACL and TLS files. Call it first, so that a bad one is reported before any recovery.
  Status loadAccess(const access::AccessOptions& options, bool callsOthers);
  Status listen(const rpc::Port::Options& options,
                std::vector<std::unique_ptr<rpc::Protocol>> protocols);
  /// Starts the thread. `run` drives the loop, and ends with shutDown().
  void startThread(const char* name, Monitor::Subjects subjects, std::function<Status()> run);
  /// As rpc::Port::shutDown().
  void shutDown(const std::function<bool()>& busy, const std::function<void()>& last);
  void stopAndJoin();

  [[nodiscard]] rpc::GrpcLoop& loop() const { return port_->loop(); }

 private:
  std::unique_ptr<access::AccessControl> access_;
  std::optional<rpc::PeerCredentials> peers_;
  std::unique_ptr<rpc::Port> port_;
  std::unique_ptr<Monitor> monitor_;
  Status outcome_;
  std::thread thread_;
};

}  // namespace gantry::app
