#include "server/access/policy_file.h"

#include <fmt/format.h>
#include <pthread.h>
#include <sys/stat.h>

#include <condition_variable>
#include <mutex>

#include "server/access/file_mode.h"
#include "server/base/logging.h"
#include "wire/rules.h"
#include "wire/small_file.h"

namespace gantry::access {

std::string PolicyFile::version() const {
  struct stat status {};
  if (stat(options_.file.c_str(), &status) != 0) return {};
  return fmt::format("{} {} {} {}.{}", status.st_dev, status.st_ino, status.st_size,
                     status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

Status PolicyFile::checkClusterAccount(const Policy& policy) const {
  const auto lacks = [this](std::string_view what) {
    return Error(ErrorCode::kInvalidArgument,
                 fmt::format("{}: {}", wire::escaped(options_.file.string()), what));
  };
  if (!options_.clusterAccessKey.empty()) {
    const auto named = policy.accounts.find(options_.clusterAccessKey);
    if (named != policy.accounts.end() && named->second.admin) return {};
    return lacks("clusterAccessKey names no account with `admin: true`");
  }
  if (!callsOthers_ || !policy.firstAdmin.empty() || !policy.whiteAddresses.empty()) return {};
  return lacks("no account has `admin: true`, and a broker needs one to register and replicate");
}

Result<Policy> PolicyFile::load() {
  loaded_ = version();
  if (Status guarded = checkFileMode(options_.file); !guarded) return guarded.error();
  const Result<std::string> text = wire::readSmallFile(options_.file, Policy::kMaxFileBytes);
  if (!text) return text.error();
  Result<Policy> policy = Policy::parse(options_.file.string(), *text);
  if (!policy) return policy;
  if (Status usable = checkClusterAccount(*policy); !usable) return usable.error();
  for (const std::string& warning : policy->warnings) logWarning(warning);
  return policy;
}

void PolicyFile::watch(std::function<void(Policy)> changed) {
  thread_ = std::jthread([this, changed = std::move(changed)](const std::stop_token& stop) {
    constexpr std::chrono::milliseconds kPeriod{250};
    std::mutex mutex;
    std::condition_variable_any never;
    std::unique_lock lock(mutex);
    std::string seen = loaded_;
    while (!never.wait_for(lock, stop, kPeriod, [&] { return stop.stop_requested(); })) {
      // The first half of a file can be valid, and lack a DENY, so the file must be at rest.
      const std::string before = std::exchange(seen, version());
      if (seen == loaded_ || seen != before) continue;
      Result<Policy> policy = load();
      if (version() != seen) {
        loaded_ = "torn";
      } else if (policy) {
        changed(std::move(*policy));
      } else {
        logError("the ACL stays as it was: " + policy.error().message());
      }
    }
  });
  pthread_setname_np(thread_.native_handle(), "gantry-acl");
}

}  // namespace gantry::access
