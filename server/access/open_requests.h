#pragma once

#include <list>

namespace gantry::access {

class RequestContext;

/// The requests under way that an event of the server may have to end. Each RequestContext adds
/// itself to these lists and removes itself.
struct OpenRequests {
  using List = std::list<RequestContext*>;

  /// Ends the `interruptible` requests, because the broker's role changes.
  void interruptAll();
  /// Ends those of the `revocable` requests that a changed ACL no longer allows.
  void reauthorizeAll();

  List interruptible;
  List revocable;
  List awaitedProbes;  ///< Probes whose body has yet to arrive, oldest first.
};

}  // namespace gantry::access
