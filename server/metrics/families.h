#pragma once

#include <cstdint>
#include <filesystem>

#include "gantry/v1/cluster.pb.h"
#include "gantry/v1/route.pb.h"
#include "server/broker/admin/metrics_snapshot.h"
#include "server/metrics/page.h"

/// The names and meanings of all metrics, which docs/monitoring.md lists. These functions work from
/// copies, away from the server's thread.
namespace gantry::metrics {

/// What has come in at a server's port.
struct PortFigures {
  std::uint64_t calls = 0;
  std::uint64_t bytesInFlight = 0;
  std::uint64_t evictions = 0;
  std::uint64_t denials = 0;
  std::uint64_t refusedConnections = 0;
};

/// Only if `named` do topics and groups get series of their own.
void addMessages(Page& page, const broker::MetricsSnapshot::Figures& figures, bool named);
void addDisk(Page& page, const broker::MetricsSnapshot::Figures& figures,
             const std::filesystem::path& data);
void addReplica(Page& page, const v1::DescribeReplicaResponse& replica, bool ready, bool damaged);
/// A name server's view, with a route for each broker group.
void addBrokerGroups(Page& page, const google::protobuf::RepeatedPtrField<v1::Route>& routes);
void addPort(Page& page, const PortFigures& port);
/// Adds nothing unless the file holds a certificate.
void addCertificate(Page& page, const std::filesystem::path& file);
void addProcess(Page& page);

}  // namespace gantry::metrics
