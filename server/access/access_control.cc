#include "server/access/access_control.h"

namespace gantry::access {

AccessControl::AccessControl(const AccessOptions& options, bool callsOthers)
    : authenticator(options.acl, callsOthers, clock),
      budget({.streams = options.maxStreams,
              .streamsOfAccount =
                  options.acl.enabled ? (options.maxStreams + 1) / 2 : options.maxStreams,
              .streamsOfStrangers =
                  options.acl.enabled ? options.maxStreams / 8 + 1 : options.maxStreams,
              .bytes = options.maxBytesInFlight},
             clock),
      connections(options.maxConnections) {}

Result<std::unique_ptr<AccessControl>> AccessControl::open(const AccessOptions& options,
                                                           bool callsOthers) {
  std::unique_ptr<AccessControl> control(new AccessControl(options, callsOthers));
  Status usable = control->authenticator.load();
  if (usable) usable = control->proxiedClients.trust(options.proxyProtocolFrom);
  if (!usable) return usable.error();
  return control;
}

}  // namespace gantry::access
