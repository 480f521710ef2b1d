#pragma once

#include <absl/functional/any_invocable.h>
#include <gantry/client_options.h>
#include <gantry/result.h>

#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "sdk/src/routing/route_lookup.h"
#include "sdk/src/routing/route_table.h"
#include "sdk/src/routing/route_watch.h"
#include "sdk/src/runtime/clock.h"
#include "sdk/src/runtime/rpc.h"

namespace gantry::sdk {

struct GroupCallOptions {
  CallOptions call;
  bool orSlaves = false;           ///< In the order of replicasToTry().
  ChannelPtr first;                ///< A slave to try once, before all others.
  std::shared_ptr<Caller> caller;  ///< In place of the router's, to cancel this call alone.
};

/// One client's way to the brokers: it finds routes, keeps them current, and owns the client's
/// Caller. A route is never dropped because no server answers. Any thread may use it, under locks
/// of its own too: no callback runs within a call.
///
/// The RouteTable is fed by lookups, by a name server's WatchRoutes stream, and by surveys: probes
/// of the replicas of broker groups whose master is in doubt. A lone broker needs only lookups.
class Router : public std::enable_shared_from_this<Router> {
 public:
  /// `routes` is null if the topic was deleted. A change of master is reported for each of the
  /// group's topics that has been looked up, and for the empty topic.
  using OnChange = absl::AnyInvocable<void(const std::string& topic, const Routes& routes)>;
  /// Reports end when the last copy of the Watch is destroyed. Unless that happens on the event
  /// loop, a report may just be starting.
  using Watch = std::shared_ptr<OnChange>;

  /// Checks the options, and that this is no forked child. Does not wait for a server.
  static Result<std::shared_ptr<Router>> create(const ClientOptions& options);
  /// Use create(), which checks the options.
  Router(ClientOptions options, std::vector<ChannelPtr> endpoints)
      : runtime_(Runtime::of(options)),
        options_(std::move(options)),
        endpoints_(std::move(endpoints)) {}
  ~Router();

  /// Answers from the cache, or else asks the endpoints in turn until one answers or `deadline`
  /// passes. Calls `done` exactly once, on the event loop.
  void lookupAsync(RouteQuery query, Deadline deadline,
                   absl::AnyInvocable<void(Result<Routes>)> done);
  /// Blocks, so it is not for the event loop.
  Result<Routes> lookup(RouteQuery query, Deadline deadline);
  /// The topic's cached routes, or null.
  Routes cached(const std::string& topic);
  /// A group's replicas as known now, with no queues.
  std::optional<Route> group(const std::string& broker);
  /// The master of a broker group as known now, or null.
  ChannelPtr masterOf(const std::string& broker) { return group(broker).value_or(Route()).channel; }
  /// The master and then the slaves. Those that did not answer when last asked come at the end, or
  /// not at all.
  std::vector<ChannelPtr> replicasToTry(const std::string& broker, bool silentToo);
  /// Whether a name server has answered, so that a group unknown now may yet turn up.
  bool hasNameServer();
  /// Makes the next lookup ask again, for when a broker contradicts the topic's route. In a cluster
  /// that lookup falls back on the old route if no endpoint answers promptly, but not if one denies
  /// it.
  void forget(const std::string& topic);

  /// Call when a group's master fails, refuses or is silent. Asks the endpoints and the group's
  /// replicas, ten times a second, until a master answers for itself. Cheap to repeat.
  void suspect(const std::string& broker);
  /// Call when a master's silence may be normal, as in a long poll. Asks the master alone, and
  /// suspects it if it does not answer.
  void checkMaster(const std::string& broker);
  /// Calls `onChange` on the event loop, with none of the router's locks held.
  [[nodiscard]] Watch watch(OnChange onChange);

  /// Calls the master of the group `broker`, whoever that is or becomes before the deadline, and
  /// then `done(Result<Response>)`, once, on the event loop. A refusal with kUnavailable and a
  /// connection that cannot be made are tried again. A call that broke, or that a replaced master
  /// has left unanswered, is repeated unless it is CallKind::kOnce. Without `waitForConnection`
  /// there is one try. Fails with kNotFound if the endpoint is a broker of another group.
  template <typename Response, typename Done>
  void callMasterAsync(std::string broker, const char* method,
                       const google::protobuf::MessageLite& request, const CallOptions& options,
                       Done done) {
    callGroupAsync<Response>(
        std::move(broker), method, request, {options},
        [done = std::move(done)](Result<Response>&& response, const ChannelPtr& /*slave*/) mutable {
          done(std::move(response));
        });
  }

  /// Blocks, so it is not for the event loop.
  template <typename Response>
  Result<Response> callMaster(std::string broker, const char* method,
                              const google::protobuf::MessageLite& request,
                              const CallOptions& options) {
    return callGroup<Response>(std::move(broker), method, request, {options});
  }

  /// Like callMasterAsync(), for a call that slaves may serve, in rounds over the replicas. `done`
  /// also gets the slave that answered, or null. Without `waitForConnection` there is one round,
  /// which passes over silent replicas.
  template <typename Response, typename Done>
  void callGroupAsync(std::string broker, const char* method,
                      const google::protobuf::MessageLite& request, GroupCallOptions options,
                      Done done) {
    auto response = std::make_unique<Response>();
    Response& target = *response;
    startGroupCall(
        std::move(broker), method, request, std::move(options), target,
        [&target] { return target.has_error() ? &target.error() : nullptr; },
        [response = std::move(response), done = std::move(done)](const Status& status,
                                                                 const ChannelPtr& slave) mutable {
          done(status ? Result<Response>(std::move(*response)) : Result<Response>(status.error()),
               slave);
        });
  }

  /// Blocks, so it is not for the event loop.
  template <typename Response>
  Result<Response> callGroup(std::string broker, const char* method,
                             const google::protobuf::MessageLite& request, GroupCallOptions options,
                             ChannelPtr* slave = nullptr) {
    std::promise<Result<Response>> promise;
    std::future<Result<Response>> future = promise.get_future();
    callGroupAsync<Response>(
        std::move(broker), method, request, std::move(options),
        [promise = std::move(promise), slave](Result<Response> result, ChannelPtr by) mutable {
          if (slave != nullptr) *slave = std::move(by);
          promise.set_value(std::move(result));
        });
    return runtime_.get(future);
  }

  /// A channel with this client's TLS options and credentials.
  [[nodiscard]] ChannelPtr channelTo(const std::string& address) const {
    return endpoints().front()->sibling(address);
  }
  /// The channels to the configured endpoints, in the order given. Never empty.
  [[nodiscard]] const std::vector<ChannelPtr>& endpoints() const { return endpoints_; }
  /// The Caller's cancelAll() also ends the lookups, the calls to masters and all work in the
  /// background.
  Caller& caller() { return *caller_; }
  [[nodiscard]] Runtime& runtime() const { return runtime_; }
  /// `requestTimeout` from now.
  [[nodiscard]] Deadline requestDeadline() const {
    return runtime_.deadlineAfter(options_.requestTimeout);
  }
  /// The endpoint as the application gave it, for errors.
  [[nodiscard]] const std::string& endpoint() const { return options_.endpoint; }

 private:
  friend class GroupCall;
  using Lock = std::unique_lock<std::mutex>;
  using Done = absl::AnyInvocable<void(Result<Routes>)>;
  using Answer = RouteTable::Answer;
  struct Fetches {
    int running = 0;
    bool overtaken = false;  ///< The topic has changed since a running fetch began.
  };

  void startGroupCall(std::string broker, const char* method,
                      const google::protobuf::MessageLite& request, GroupCallOptions options,
                      google::protobuf::MessageLite& response,
                      absl::AnyInvocable<const v1::Error*()> refusal,
                      absl::AnyInvocable<void(const Status&, ChannelPtr slave)> done);

  /// Wraps `handler` so that it runs under the lock, and not once the router is gone or cancelled.
  template <typename Handler>
  auto inBackground(Handler handler);

  // The methods below need `mutex_`.
  [[nodiscard]] bool lone() const;
  [[nodiscard]] Routes trusted(const std::string& topic) const;
  void fetch(RouteLookup lookup, Done done);
  void refetch(const std::string& topic, Deadline deadline,
               absl::AnyInvocable<void(const Status&)> done);
  void refetchOutdated();
  void hear(const Answer& answer);
  void hearNews(const v1::WatchRoutesResponse& news, std::size_t server, bool first);
  void tick();
  void surveySoon();
  void survey(bool allGroups);
  void probe(const ChannelPtr& server);
  void publish();

  Runtime& runtime_;
  const ClientOptions options_;
  const std::shared_ptr<Caller> caller_ = std::make_shared<Caller>(runtime_);
  const std::vector<ChannelPtr> endpoints_;
  std::mutex mutex_;
  RouteTable table_;
  std::vector<std::weak_ptr<OnChange>> watchers_;
  std::size_t preferred_ = 0;  ///< The endpoint that answered last.

  std::set<std::string> forgotten_;  ///< Topics whose next lookup bypasses the cache.
  std::set<std::string> outdated_;   ///< Topics to fetch again in the background.
  std::map<std::string, Fetches> fetches_;
  int refetching_ = 0;

  std::shared_ptr<RouteWatch> nameServer_;
  std::uint64_t ticks_ = 0;  ///< 0 until the endpoint has turned out to be part of a cluster.
  std::set<ChannelPtr> probing_;
  bool surveyPlanned_ = false;
  int surveys_ = 0;  ///< Surveys since no master was in doubt, or since another came under doubt.
  Deadline lastSurvey_;
};

}  // namespace gantry::sdk
