#include "sdk/src/admin/replica_survey.h"

#include <fmt/format.h>

#include <algorithm>

namespace gantry::sdk::admin {
namespace {

const v1::DescribeReplicaResponse& reportOf(const ReplicaSurvey& survey,
                                            const std::string& address) {
  const auto found = survey.answers.find(address);
  const bool answered = found != survey.answers.end() && found->second;
  return answered ? *found->second : v1::DescribeReplicaResponse::default_instance();
}

}  // namespace

std::string ReplicaSurvey::master() const {
  std::string best;
  std::pair<std::uint64_t, bool> bestClaim;
  std::uint64_t lastElection = 0;
  for (const auto& [address, answer] : answers) {
    const bool routed = address == routedMaster;
    if (answer && answer->replica().elects()) {
      lastElection = std::max(lastElection, answer->replica().epoch());
    }
    // A replica that did not answer counts as master if the route says so.
    if (answer ? !answer->replica().master() : !routed) continue;
    const std::pair claim(answer ? answer->replica().epoch() : routedEpoch, routed);
    if (best.empty() || claim > bestClaim) {
      best = address;
      bestClaim = claim;
    }
  }
  return bestClaim.first >= lastElection ? best : "";
}

Status ReplicaSurvey::permitted() const {
  for (const auto& [address, answer] : answers) {
    if (!answer && answer.error().code() == ErrorCode::kPermissionDenied) return answer.error();
  }
  return {};
}

std::vector<std::string> ReplicaSurvey::unaskedSlaves() const {
  std::vector<std::string> addresses;
  for (const auto& slave : reportOf(*this, master()).slaves()) {
    if (!slave.address().empty() && !answers.contains(slave.address())) {
      addresses.push_back(slave.address());
    }
  }
  return addresses;
}

std::vector<ReplicaInfo> ReplicaSurvey::replicas() const {
  const std::string leader = master();
  std::vector<ReplicaInfo> all;
  for (const auto& [address, answer] : answers) {
    const v1::DescribeReplicaResponse& own = reportOf(*this, address);
    ReplicaInfo& replica =
        all.emplace_back(ReplicaInfo{.broker = broker,
                                     .address = address,
                                     .master = address == leader,
                                     .inSync = address == leader,
                                     .trouble = answer ? own.trouble() : answer.error().message(),
                                     .reachable = answer.ok(),
                                     .id = own.replica().id(),
                                     .brokerId = own.replica().broker_id(),
                                     .epoch = own.replica().epoch(),
                                     .logEnd = own.log_end(),
                                     .elects = own.replica().elects(),
                                     .diverged = own.diverged(),
                                     .minInSync = address == leader ? own.min_in_sync() : 0});
    if (own.replica().master() && !replica.master) {
      replica.trouble =
          fmt::format("it acts as the master of epoch {}, and has been replaced", replica.epoch);
      continue;
    }
    // A slave that was wiped is listed under its old id too.
    for (const auto& slave : reportOf(*this, leader).slaves()) {
      if (slave.address() != address || replica.lagBytes) continue;
      replica.inSync = slave.in_sync();
      if (slave.connected()) replica.lagBytes = slave.lag_bytes();
    }
  }
  std::ranges::stable_partition(all, &ReplicaInfo::master);
  return all;
}

}  // namespace gantry::sdk::admin
