#include "sdk/src/routing/group_belief.h"

#include <algorithm>

namespace gantry::sdk {
namespace {

/// Long enough for every server that knows the epoch to have been asked.
constexpr auto kEpochMemory = std::chrono::seconds(2);
constexpr std::size_t kMaxReplicas = 32;

}  // namespace

void GroupBelief::hear(const Route& report, const ChannelPtr& source, Occasion occasion,
                       Deadline now) {
  // A server that stays wrong must not keep the survey going once the master has answered.
  const bool heeded = occasion == Occasion::kNews || unsettled();
  if (supersedes(report, source, now)) adopt(report);

  const bool agrees = report.epoch == epoch_ && report.channel == master_;
  if (agrees || (report.epoch == epoch_ && !report.channel)) contestedSince_.reset();
  if (source == master_) {
    suspected_ = doubted_ = failing_ = !agrees;
  } else if (!agrees && heeded) {
    if (!report.channel) {
      doubted_ = true;
    } else if (!contestedSince_) {
      contestedSince_ = now;
    }
  }

  if (report.epoch >= epoch_) listSlaves(report.slaves, occasion);
  const auto speaker = std::ranges::find(replicas_, source, &Replica::channel);
  if (speaker != replicas_.end()) speaker->silent = speaker->down = speaker->toCheck = false;
}

bool GroupBelief::supersedes(const Route& report, const ChannelPtr& source, Deadline now) const {
  if (report.epoch > epoch_) return true;
  if (!report.channel) return false;
  if (report.channel == master_) return source == master_;
  if (report.epoch == epoch_ && (!master_ || failing_)) return true;
  return contestedSince_ && now - *contestedSince_ >= kEpochMemory;
}

void GroupBelief::adopt(const Route& report) {
  if (master_ && master_ != report.channel) replica(master_).down = true;
  master_ = report.channel;
  epoch_ = report.epoch;
  elects_ = report.elects;
  suspected_ = doubted_ = failing_ = false;
  contestedSince_.reset();
  if (master_) replica(master_).silent = false;
}

void GroupBelief::listSlaves(const std::vector<ChannelPtr>& slaves, Occasion occasion) {
  for (Replica& known : replicas_) {
    const bool listed = std::ranges::count(slaves, known.channel) > 0;
    if (known.listed && !listed && occasion == Occasion::kNews) known.toCheck = true;
    known.listed = false;
  }
  for (const ChannelPtr& slave : slaves) replica(slave).listed = true;
}

void GroupBelief::hearOfNone() {
  doubted_ = true;
  listSlaves({}, Occasion::kNews);
}

void GroupBelief::miss(const ChannelPtr& replica) {
  if (replica == master_) suspected_ = failing_ = true;
  const auto known = std::ranges::find(replicas_, replica, &Replica::channel);
  if (known == replicas_.end()) return;
  known->toCheck = false;
  known->silent = true;
  if (!known->listed) known->down = true;
}

bool GroupBelief::unsettled() const {
  return !master_ || suspected_ || doubted_ || contestedSince_ ||
         std::ranges::any_of(replicas_, [&](const Replica& known) {
           return known.channel != master_ && (known.toCheck || (known.listed && known.down));
         });
}

std::vector<ChannelPtr> GroupBelief::replicas() const {
  std::vector<ChannelPtr> channels(replicas_.size());
  std::ranges::transform(replicas_, channels.begin(), &Replica::channel);
  return channels;
}

std::vector<ChannelPtr> GroupBelief::replicasToTry(bool silentToo) const {
  Route route;
  describe(route);
  std::vector<ChannelPtr> channels = std::move(route.slaves);
  if (route.channel) channels.insert(channels.begin(), route.channel);
  const auto silent = std::ranges::stable_partition(channels, [&](const ChannelPtr& channel) {
    return !std::ranges::find(replicas_, channel, &Replica::channel)->silent;
  });
  if (!silentToo) channels.erase(silent.begin(), silent.end());
  return channels;
}

bool GroupBelief::gone() const {
  return !master() && std::ranges::all_of(replicas_, [](const Replica& known) {
    return known.down && !known.listed;
  });
}

void GroupBelief::describe(Route& route) const {
  route.channel = master();
  route.epoch = epoch_;
  route.elects = elects_;
  route.slaves.clear();
  for (const Replica& known : replicas_) {
    if (!known.down && known.channel != route.channel) route.slaves.push_back(known.channel);
  }
  std::ranges::sort(route.slaves, {}, [](const ChannelPtr& slave) { return slave->address; });
}

GroupBelief::Replica& GroupBelief::replica(const ChannelPtr& channel) {
  const auto known = std::ranges::find(replicas_, channel, &Replica::channel);
  if (known != replicas_.end()) return *known;
  if (replicas_.size() >= kMaxReplicas) {
    replicas_.erase(std::ranges::max_element(replicas_, {}, [&](const Replica& candidate) {
      return std::pair(candidate.channel != master_, candidate.down);
    }));
  }
  return replicas_.emplace_back(Replica{channel});
}

}  // namespace gantry::sdk
