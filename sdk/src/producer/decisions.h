#pragma once

#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "gantry/v1/transaction.pb.h"
#include "sdk/src/routing/router.h"

namespace gantry::sdk {

/// Reports local transactions' outcomes. Decisions that arrive while a call to their broker is
/// under way travel together in the next. Create it with make_shared.
class Decisions : public std::enable_shared_from_this<Decisions> {
 public:
  explicit Decisions(std::shared_ptr<Router> router) : router_(std::move(router)) {}

  /// Blocks for the request timeout at most.
  Status report(const std::string& transactionId, v1::Decision decision);

 private:
  struct Waiting {
    v1::EndTransactionRequest request;
    Deadline deadline;
    std::promise<Status> outcome;
  };

  /// Sends what waits for this broker, or notes that no call is under way.
  void sendNext(const std::string& broker);

  const std::shared_ptr<Router> router_;
  std::mutex mutex_;
  /// Has an entry for each broker group with a call under way.
  std::map<std::string, std::vector<Waiting>> waiting_;
};

}  // namespace gantry::sdk
