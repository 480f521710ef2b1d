#pragma once

#include <functional>
#include <thread>

#include "server/access/options.h"
#include "server/access/policy.h"

namespace gantry::access {

/// Reads the ACL file, and reads it again when it has changed.
class PolicyFile {
 public:
  /// A server that `callsOthers` needs an admin account, or an address list, to be admitted by
  /// them.
  PolicyFile(AclOptions options, bool callsOthers)
      : options_(std::move(options)), callsOthers_(callsOthers) {}

  /// Logs the file's warnings.
  Result<Policy> load();
  /// Calls `changed` on a thread of its own. A bad file is logged, and passed over.
  void watch(std::function<void(Policy)> changed);
  void stopWatching() { thread_ = {}; }

 private:
  [[nodiscard]] std::string version() const;
  [[nodiscard]] Status checkClusterAccount(const Policy& policy) const;

  AclOptions options_;
  bool callsOthers_;
  std::string loaded_;
  std::jthread thread_;
};

}  // namespace gantry::access
