#include "server/app/monitor.h"

#include "server/base/ask_loop.h"
#include "server/broker/journal/journal.h"
#include "server/namesrv/directory.h"
#include "server/peers/replica.h"

namespace gantry::app {
namespace {

/// The figures that are copied in a single task on the event loop.
struct Standing {
  metrics::PortFigures port;
  v1::DescribeReplicaResponse replica;
  bool ready = false;
  bool damaged = false;
  std::optional<namesrv::RouteTable::Routes> brokerGroups;
};

Standing standingOf(const Monitor::Subjects& subjects) {
  const access::RequestBudget& budget = subjects.access.budget;
  Standing standing{.port = {budget.streams(), budget.bytes(), budget.evictions(),
                             subjects.access.authenticator.denials(),
                             subjects.access.connections.refusals()}};
  if (subjects.replica != nullptr) {
    ha::Node& node = subjects.replica->node();
    node.describeReplica({}, [&](v1::DescribeReplicaResponse own) { standing.replica.Swap(&own); });
    standing.ready = node.checkReady().ok();
    standing.damaged =
        subjects.broker->health() && subjects.broker->journal().log().damage() != nullptr;
  }
  if (subjects.directory != nullptr && subjects.directory->isOpen()) {
    standing.brokerGroups = subjects.directory->brokers();
  }
  return standing;
}

}  // namespace

Result<std::string> Monitor::scrape(bool named) {
  const std::scoped_lock turn(mutex_);
  metrics::Page page;
  if (subjects_.broker != nullptr) {
    if (Status added = addSnapshot(page, named); !added) return added.error();
  }
  const Result<Standing> standing = askLoop(
      subjects_.loop, [subjects = subjects_] { return Result<Standing>(standingOf(subjects)); });
  if (!standing) return standing.error();
  if (subjects_.replica != nullptr) {
    metrics::addReplica(page, standing->replica, standing->ready, standing->damaged);
  }
  if (const auto& groups = standing->brokerGroups) metrics::addBrokerGroups(page, *groups);
  metrics::addPort(page, standing->port);
  metrics::addCertificate(page, subjects_.certificateFile);
  metrics::addProcess(page);
  return page.text();
}

Status Monitor::addSnapshot(metrics::Page& page, bool named) {
  const auto snapshot = std::make_shared<broker::MetricsSnapshot>(std::exchange(storeTimes_, {}));
  for (bool complete = false; !complete;) {
    const Result<bool> advanced = askLoop(subjects_.loop, [broker = subjects_.broker, snapshot] {
      // A broker that has failed may have no log to look at.
      return broker->health() ? Result<bool>(broker->advance(*snapshot)) : broker->health().error();
    });
    if (!advanced) return advanced.error();
    complete = *advanced;
  }
  storeTimes_ = snapshot->takeStoreTimes();
  metrics::addMessages(page, snapshot->figures(), named);
  metrics::addDisk(page, snapshot->figures(), subjects_.dataDirectory);
  return {};
}

}  // namespace gantry::app
