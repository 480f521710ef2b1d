#include "sdk/src/routing/route_lookup.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "sdk/src/runtime/runtime.h"

namespace gantry::sdk {
namespace {

using namespace std::chrono_literals;

/// The timeout for each of several servers, so that a silent one cannot use up the whole deadline.
constexpr auto kTurn = 1s;
constexpr auto kPauseBetweenRounds = 50ms;

struct Asking {
  std::shared_ptr<Caller> caller;
  RouteLookup lookup;
  absl::AnyInvocable<void(Result<RouteTable::Answer>)> done;
  std::size_t failures = 0;
  /// A server's refusal, which stands unless another server answers: the first may have only just
  /// started, or be full.
  std::optional<Error> refusal;
};

void ask(std::unique_ptr<Asking> asking);

void askNext(std::unique_ptr<Asking> asking, const Error& failure) {
  if (failure.code() == ErrorCode::kTopicNotFound ||
      failure.code() == ErrorCode::kResourceExhausted) {
    // Prefer "overloaded" to "not found", since the overloaded server may know the topic.
    if (!asking->refusal || failure.retryable()) asking->refusal = failure;
  } else if (!isUnanswered(failure)) {
    return asking->done(failure);
  }
  const RouteLookup& lookup = asking->lookup;
  const bool roundOver = ++asking->failures % lookup.servers.size() == 0;
  Runtime& runtime = asking->caller->runtime();
  const Deadline next = runtime.deadlineAfter(roundOver ? kPauseBetweenRounds : 0ms);
  if (next >= lookup.deadline || (roundOver && (asking->refusal || !lookup.persistent))) {
    return asking->done(asking->refusal.value_or(failure));
  }
  runtime.runAt(next, [asking = std::move(asking)]() mutable { ask(std::move(asking)); });
}

CallOptions optionsOfTurn(const RouteLookup& lookup, std::size_t turn, Deadline now) {
  const auto left = static_cast<Clock::rep>(lookup.servers.size() - turn);
  const bool alone = lookup.servers.size() == 1;
  const Deadline end = !lookup.persistent ? now + (lookup.deadline - now) / left
                       : alone            ? lookup.deadline
                                          : std::min(lookup.deadline, now + kTurn);
  return {end, CallKind::kReadOnly, /*waitForConnection=*/alone && lookup.persistent};
}

void ask(std::unique_ptr<Asking> asking) {
  const RouteLookup& lookup = asking->lookup;
  v1::GetRouteRequest request;
  request.set_topic(lookup.query.topic);
  request.set_create(lookup.query.create);
  request.set_create_with_priorities(lookup.query.createWithPriorities);
  const std::size_t turn = asking->failures % lookup.servers.size();
  const ChannelPtr server = lookup.servers[turn];
  const CallOptions options = optionsOfTurn(lookup, turn, asking->caller->runtime().now());
  const std::shared_ptr<Caller> caller = asking->caller;
  caller->callAsync<v1::GetRouteResponse>(
      server, "/gantry.v1.RouteService/GetRoute", request, options,
      [server, asking = std::move(asking)](const Result<v1::GetRouteResponse>& response) mutable {
        const bool missed = response ? response->routes().empty() : response.error().retryable();
        if (missed) server->missedAt = asking->caller->runtime().now();
        if (!response) return askNext(std::move(asking), response.error());
        if (response->routes().empty()) {
          return askNext(std::move(asking),
                         Error(ErrorCode::kUnavailable, server->address + " knows no broker."));
        }
        asking->done(RouteTable::Answer{.topic = asking->lookup.query.topic,
                                        .routes = toRoutes(response->routes(), server),
                                        .source = server,
                                        .fromNameServer = response->watchable()});
      });
}

}  // namespace

std::vector<Route> toRoutes(const google::protobuf::RepeatedPtrField<v1::Route>& routes,
                            const ChannelPtr& source) {
  std::vector<Route> converted;
  for (const v1::Route& route : routes) {
    Route& share = converted.emplace_back(Route{.broker = route.broker(),
                                                .queues = route.queues(),
                                                .initialQueues = route.initial_queues(),
                                                .priorityLevels = route.priority_levels(),
                                                .maxBodyBytes = route.max_body_bytes(),
                                                .ordered = route.ordered(),
                                                .epoch = route.epoch(),
                                                .elects = route.elects(),
                                                .added = route.added()});
    if (!route.masterless()) {
      share.channel = route.address().empty() ? source : source->sibling(route.address());
    }
    if (share.channel && share.channel != source) share.channel->noteAdvertised(route.broker());
    for (const std::string& slave : route.slaves()) {
      share.slaves.push_back(source->sibling(slave));
      if (share.slaves.back() != source) share.slaves.back()->noteAdvertised(route.broker());
    }
  }
  return converted;
}

void askForRoutes(std::shared_ptr<Caller> caller, RouteLookup lookup,
                  absl::AnyInvocable<void(Result<RouteTable::Answer>)> done) {
  ask(std::make_unique<Asking>(Asking{std::move(caller), std::move(lookup), std::move(done)}));
}

}  // namespace gantry::sdk
