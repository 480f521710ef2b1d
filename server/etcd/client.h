#pragma once

#include <gantry/result.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <chrono>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "server/etcd/endpoints.h"
#include "server/etcd/snapshot.h"

namespace gantry::etcd {

/// Blocking calls to one member, about the keys under one prefix. It authenticates when it has to.
/// An error is kUnavailable if the member gave no answer, and kPermissionDenied if it refused.
///
/// One thread may be in watch() while another makes the other calls. close() is for any thread.
class Client {
 public:
  Client(Endpoint endpoint, std::string keyPrefix);

  [[nodiscard]] const std::string& address() const { return endpoint_.address; }

  /// Tries `write`, if any, and then reads all keys, in one linearizable step.
  Result<Snapshot> exchange(const std::optional<Write>& write);
  /// Succeeds too if the lease exists.
  Status grant(std::int64_t lease, std::chrono::seconds ttl);
  /// renew() and revoke() succeed too if the lease does not exist.
  Status renew(std::int64_t lease);
  Status revoke(std::int64_t lease);

  /// Calls `changed` when the watch has started, and whenever a key may have changed. Returns when
  /// the watch ends, as it does once another call has had no answer.
  void watch(const std::function<void()>& changed);

  /// Ends all calls, and fails later ones.
  void close();

 private:
  using Clock = std::chrono::steady_clock;
  class Call;

  Status attempt(const std::function<grpc::Status(grpc::ClientContext*)>& rpc);
  /// Takes up renewed TLS files. Files that cannot be read may be half written, and change nothing.
  void reloadTlsFiles();
  grpc::Status authenticate();
  [[nodiscard]] Error explain(const grpc::Status& status) const;

  Endpoint endpoint_;
  const std::string keyPrefix_;
  /// Replaced, under `mutex_`, by the thread that is not in watch().
  std::shared_ptr<grpc::Channel> channel_;
  Clock::time_point nextReload_;
  bool authenticated_ = false;
  /// What the last refused Authenticate said, and until when it is returned without a new call.
  grpc::Status refusal_;
  Clock::time_point refusedUntil_;

  std::mutex mutex_;
  std::string token_;
  std::set<grpc::ClientContext*> calls_;
  bool closed_ = false;
};

}  // namespace gantry::etcd
