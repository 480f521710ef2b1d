#pragma once

#include <memory>

#include "server/access/authenticator.h"
#include "server/access/open_requests.h"
#include "server/access/options.h"
#include "server/access/request_budget.h"
#include "server/net/connection_counter.h"
#include "server/net/proxied_clients.h"

namespace gantry::access {

/// The ACL and the limits that all protocols on one port share. Must outlive their requests.
struct AccessControl {
  /// Fails if the ACL file or the list of load balancers cannot be used.
  static Result<std::unique_ptr<AccessControl>> open(const AccessOptions& options,
                                                     bool callsOthers);

  SystemClock clock;
  Authenticator authenticator;
  RequestBudget budget;
  OpenRequests requests;
  net::ConnectionCounter connections;
  net::ProxiedClients proxiedClients;

 private:
  AccessControl(const AccessOptions& options, bool callsOthers);
};

}  // namespace gantry::access
