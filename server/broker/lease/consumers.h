#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "server/broker/catalog.h"
#include "server/broker/context.h"
#include "server/broker/idle_state.h"
#include "server/broker/lease/dispatcher.h"
#include "server/broker/lease/polling_member.h"
#include "server/broker/offsets/start_seek.h"

namespace gantry::broker {

/// Has a dispatcher for each subscription, and brings consumers to theirs.
class Consumers {
 public:
  static constexpr std::int64_t kDefaultTimeoutMs = 10'000;

  struct Admission {
    Dispatcher* dispatcher;
    v1::Order order;
    std::int64_t timeoutMs;
  };

  Consumers(const BrokerContext& context, Catalog& catalog, std::uint64_t seed);

  /// Checks a membership, and creates its topic, group and subscription as needed.
  Result<Admission> admit(const v1::Membership& membership);
  /// Whether admit() would search too many queues for the start of a new subscription.
  [[nodiscard]] bool mustSeek(const v1::Membership& membership) const;
  /// For a membership that mustSeek(): does what admit() does, in slices, and then calls `done`,
  /// unless it fails at once. It goes on if the caller leaves, so that a later attempt succeeds.
  Status admitInSlices(const v1::Membership& membership, std::size_t requestBytes,
                       std::function<void(const Status&)> done);
  /// May delete the dispatcher, if it was a temporary broadcast member's.
  void leave(Dispatcher& dispatcher, Member& member, LeaseTable::Loss loss);
  Dispatcher& dispatcher(const Subscription& subscription);
  /// Null if the subscription has no dispatcher yet.
  [[nodiscard]] const Dispatcher* findDispatcher(const Subscription& subscription) const;
  void addTo(IdleState& idleState) const;
  [[nodiscard]] const Commons& commons() const { return commons_; }
  [[nodiscard]] Commons& commons() { return commons_; }

  void receive(const v1::ReceiveRequest& request, CallerGone gone,
               Reply<v1::ReceiveResponse> reply);
  void settle(const v1::SettleRequest& request, Reply<v1::SettleResponse> reply);
  void heartbeat(const v1::HeartbeatRequest& request);

  /// The queue has new messages.
  void wake(std::uint32_t topic, std::uint32_t queue);
  /// Retention has removed messages.
  void trimmed();
  /// Drops every member. Their leases stay in the log, to be settled after the restart.
  void dismiss(const Error& why);
  void deleteTopic(const Topic& topic);
  /// Fails if it changes the order under members that consume in another.
  Result<const Group*> putGroup(const v1::PutGroupRequest& request);
  /// Both deletions fail while there is a member, and include the group's broadcast members.
  Status deleteGroup(const Group& group);
  Status deleteSubscription(const v1::DeleteSubscriptionRequest& request);

 private:
  using Key = Commons::Key;

  Result<Admission> admit(const v1::Membership& membership, const StartSeek& start);
  Result<Dispatcher*> dispatcherToSettle(const v1::SettleRequest& request);
  Result<PollingMember*> pollingMember(const v1::Membership& membership);
  [[nodiscard]] bool isPolling(const v1::Membership& membership) const;
  [[nodiscard]] bool hasMembers(const Group& group);
  /// The dispatchers with a member, of the group and of its broadcast members.
  [[nodiscard]] std::vector<const Dispatcher*> liveDispatchers(const Group& group) const;
  Status makeOrderly(const Group& group, const v1::Membership& joiner);
  Result<const Group*> updateGroup(const Group& group, const v1::PutGroupRequest& request);
  void dropDispatchers(Key first, Key last, const Error& why);
  void deleteIdleBroadcasts();
  void sweepBy(std::int64_t timeMs);

  const BrokerContext& context_;
  Catalog& catalog_;
  Commons commons_;
  std::map<Key, Dispatcher> dispatchers_;
  std::map<std::pair<const Dispatcher*, std::string>, std::unique_ptr<PollingMember>> polling_;
  /// When each temporary group was first seen without members.
  absl::flat_hash_map<std::uint32_t, std::int64_t> idleSinceMs_;
  std::uint32_t nextSwept_ = 0;        ///< The id of the group at which the sweep goes on.
  std::int64_t nextSweepMs_ = kNever;  ///< During a sweep: when the next is due.
  SeekQueue seeks_;
  Alarm sweep_;
};

/// Whether the group's latest members took the topic in order. Either may be null.
bool consumedInOrder(const Group* group, const Topic* topic);

}  // namespace gantry::broker
