#pragma once

#include <absl/functional/any_invocable.h>
#include <gantry/client_options.h>
#include <gantry/result.h>

#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sdk/src/routing/route.h"
#include "sdk/src/runtime/clock.h"
#include "sdk/src/runtime/rpc.h"

namespace gantry::sdk {

struct RouteQuery {
  std::string topic;  ///< Empty asks for all broker groups.
  bool create = false;
  bool createWithPriorities = false;
};

struct GroupCallOptions {
  CallOptions call;
  bool orSlaves = false;           ///< In the order of replicasToTry().
  ChannelPtr first;                ///< A slave to try once, before all others.
  std::shared_ptr<Caller> caller;  ///< In place of the router's, to cancel this call alone.
};

/// One client's way to the brokers: it finds routes, keeps them current, and owns the client's
/// Caller. A route is never dropped because no server answers. Any thread may use it, under locks
/// of its own too: no callback runs within a call.
class Router : public std::enable_shared_from_this<Router> {
 public:
  /// `routes` is null if the topic was deleted. A change of master is reported for each of the
  /// group's topics that has been looked up, and for the empty topic.
  using OnChange = absl::AnyInvocable<void(const std::string& topic, const Routes& routes)>;
  /// Reports end when its last copy goes. Unless that is on the event loop, one may just be
  /// starting.
  using Watch = std::shared_ptr<OnChange>;

  /// Checks the options, and that this is no forked child. Does not wait for a server.
  static Result<std::shared_ptr<Router>> create(const ClientOptions& options);
  virtual ~Router() = default;

  /// Answers from the cache, or else asks the endpoints in turn until one answers or `deadline`
  /// passes. Calls `done` exactly once, on the event loop.
  virtual void lookupAsync(RouteQuery query, Deadline deadline,
                           absl::AnyInvocable<void(Result<Routes>)> done) = 0;
  /// Blocks, so it is not for the event loop.
  virtual Result<Routes> lookup(RouteQuery query, Deadline deadline) = 0;
  /// What is known now, or null.
  virtual Routes cached(const std::string& topic) = 0;
  /// A group's replicas as known now, with no queues.
  virtual std::optional<Route> group(const std::string& broker) = 0;
  /// The master and then the slaves. Those that did not answer when last asked come at the end, or
  /// not at all.
  virtual std::vector<ChannelPtr> replicasToTry(const std::string& broker, bool silentToo) = 0;
  /// Whether a name server has answered, so that a group unknown now may yet turn up.
  virtual bool hasNameServer() = 0;
  /// Makes the next lookup ask again, for when a broker contradicts the topic's route. In a cluster
  /// that lookup falls back on the old route if no endpoint answers promptly, but not if one denies
  /// it.
  virtual void forget(const std::string& topic) = 0;

  /// For when a group's master fails, refuses or is silent. Asks the endpoints and the group's
  /// replicas, ten times a second, until a master answers for itself. Cheap to repeat.
  virtual void suspect(const std::string& broker) = 0;
  /// For when silence may be innocent, as in a long poll. Asks the master alone, and suspects it if
  /// it does not answer.
  virtual void checkMaster(const std::string& broker) = 0;
  /// Calls `onChange` on the event loop, with none of the router's locks held.
  [[nodiscard]] virtual Watch watch(OnChange onChange) = 0;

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

  /// The same for a call that slaves may serve, in rounds over the replicas. `done` also gets the
  /// slave that answered, or null. Without `waitForConnection` there is one round, which passes
  /// over silent replicas.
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

  /// With this client's TLS options and credentials.
  [[nodiscard]] ChannelPtr channelTo(const std::string& address) const {
    return endpoints().front()->sibling(address);
  }
  /// In the order given. Never empty.
  [[nodiscard]] virtual const std::vector<ChannelPtr>& endpoints() const = 0;
  /// Its cancelAll() also ends the lookups, the calls to masters and all work in the background.
  Caller& caller() { return *caller_; }
  [[nodiscard]] Runtime& runtime() const { return runtime_; }
  /// `requestTimeout` from now.
  [[nodiscard]] Deadline requestDeadline() const {
    return runtime_.deadlineAfter(options_.requestTimeout);
  }
  /// As the application gave it, for errors.
  [[nodiscard]] const std::string& endpoint() const { return options_.endpoint; }

 protected:
  explicit Router(ClientOptions options)
      : runtime_(Runtime::of(options)), options_(std::move(options)) {}

  Runtime& runtime_;

 private:
  friend class GroupCall;
  void startGroupCall(std::string broker, const char* method,
                      const google::protobuf::MessageLite& request, GroupCallOptions options,
                      google::protobuf::MessageLite& response,
                      absl::AnyInvocable<const v1::Error*()> refusal,
                      absl::AnyInvocable<void(const Status&, ChannelPtr slave)> done);

  const ClientOptions options_;
  const std::shared_ptr<Caller> caller_ = std::make_shared<Caller>(runtime_);
};

}  // namespace gantry::sdk
