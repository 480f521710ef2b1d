#include "sdk/src/routing/router.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "sdk/src/runtime/runtime.h"
#include "wire/address.h"
#include "wire/rules.h"

namespace gantry {

std::string defaultEndpoint() {
  const char* const configured = std::getenv("NAMESRV_ADDR");
  return configured != nullptr && *configured != '\0' ? configured : "127.0.0.1:8081";
}

namespace sdk {
namespace {

using namespace std::chrono_literals;

/// How long a lookup waits for each endpoint when it has an old route to fall back on.
constexpr auto kRefetchTurn = 500ms;
constexpr int kMaxBackgroundFetches = 8;
constexpr auto kProbeTimeout = 1s;
constexpr auto kSurveyInterval = 100ms;
/// Trouble that outlasts this many surveys is no election, so later surveys are slower.
constexpr int kQuickSurveys = 100;
constexpr auto kSlowSurveyInterval = 500ms;
constexpr auto kTick = 1s;
/// With no name server to tell of changes, all groups are surveyed this often.
constexpr std::uint64_t kTicksPerSurvey = 5;

}  // namespace

Result<std::shared_ptr<Router>> Router::create(const ClientOptions& options) {
  if (Status usable = checkNotForked(); !usable) return usable.error();
  if (options.requestTimeout <= 0ms) {
    return Error(ErrorCode::kInvalidArgument,
                 fmt::format("requestTimeout is {}, and must be positive.",
                             describe(options.requestTimeout)));
  }
  ClientOptions settled = options;
  if (settled.endpoint.empty()) settled.endpoint = defaultEndpoint();
  std::vector<std::string> addresses =
      absl::StrSplit(settled.endpoint, ';', absl::SkipWhitespace());
  for (std::string& address : addresses) absl::StripAsciiWhitespace(&address);
  if (addresses.empty() || !std::ranges::all_of(addresses, wire::isHostAndPort)) {
    return Error(ErrorCode::kInvalidArgument,
                 fmt::format("the endpoint {} is not HOST:PORT, or several of those joined by ';'.",
                             wire::quoted(settled.endpoint)));
  }
  const Result<ChannelPtr> first = Runtime::of(options).channelTo(addresses.front(), settled);
  if (!first) return first.error();
  std::vector<ChannelPtr> endpoints;
  endpoints.reserve(addresses.size());
  for (const std::string& address : addresses) endpoints.push_back((*first)->sibling(address));
  return std::make_shared<Router>(std::move(settled), std::move(endpoints));
}

template <typename Handler>
auto Router::inBackground(Handler handler) {
  return [this, weak = weak_from_this(), handler = std::move(handler)](auto&&... arguments) {
    const auto self = weak.lock();
    if (!self) return;
    const Lock lock(mutex_);
    if (!caller().cancelled()) return handler(arguments...);
    if (nameServer_) nameServer_->stop();
  };
}

Router::~Router() {
  if (nameServer_) runtime_.post([watch = std::move(nameServer_)] { watch->stop(); });
}

bool Router::hasNameServer() {
  const Lock lock(mutex_);
  return nameServer_ != nullptr;
}

bool Router::lone() const {
  return ticks_ == 0 && endpoints_.size() == 1 && !nameServer_ &&
         table_.knowsOnly(endpoints_.front());
}

Routes Router::trusted(const std::string& topic) const {
  return forgotten_.contains(topic) ? nullptr : table_.routes(topic);
}

Routes Router::cached(const std::string& topic) {
  const Lock lock(mutex_);
  return table_.routes(topic);
}

std::optional<Route> Router::group(const std::string& broker) {
  const Lock lock(mutex_);
  return table_.group(broker);
}

std::vector<ChannelPtr> Router::replicasToTry(const std::string& broker, bool silentToo) {
  const Lock lock(mutex_);
  const GroupBelief* const belief = table_.belief(broker);
  return belief == nullptr ? std::vector<ChannelPtr>() : belief->replicasToTry(silentToo);
}

void Router::forget(const std::string& topic) {
  const Lock lock(mutex_);
  if (table_.routes(topic)) forgotten_.insert(topic);
}

Router::Watch Router::watch(OnChange onChange) {
  auto watch = std::make_shared<OnChange>(std::move(onChange));
  const Lock lock(mutex_);
  std::erase_if(watchers_, [](const auto& watcher) { return watcher.expired(); });
  watchers_.push_back(watch);
  return watch;
}

Result<Routes> Router::lookup(RouteQuery query, Deadline deadline) {
  if (const Lock lock(mutex_); Routes routes = trusted(query.topic)) return routes;
  auto future = futureOf<Routes>(
      [&](auto done) { lookupAsync(std::move(query), deadline, std::move(done)); });
  return runtime_.get(future);
}

void Router::lookupAsync(RouteQuery query, Deadline deadline, Done done) {
  const Lock lock(mutex_);
  if (Routes routes = trusted(query.topic)) {
    return runtime_.post(
        [routes = std::move(routes), done = std::move(done)]() mutable { done(routes); });
  }
  if (lone() || !table_.routes(query.topic)) {
    return fetch({.query = std::move(query), .deadline = deadline}, std::move(done));
  }
  const Deadline now = runtime_.now();
  const Deadline patience =
      now + std::min<Clock::duration>((deadline - now) / 2, kRefetchTurn * std::ssize(endpoints_));
  refetch(query.topic, patience,
          [this, query, deadline, done = std::move(done)](const Status& status) mutable {
            if (!status &&
                (status.error().code() == ErrorCode::kCancelled || isDenial(status.error()))) {
              return done(status.error());
            }
            lookupAsync(std::move(query), deadline, std::move(done));
          });
}

/// Calls `done` without the lock, and keeps the router alive until then.
void Router::fetch(RouteLookup lookup, Done done) {
  lookup.servers = endpoints_;
  std::ranges::rotate(lookup.servers, lookup.servers.begin() + std::ptrdiff_t(preferred_));
  const std::string topic = lookup.query.topic;
  ++fetches_[topic].running;
  askForRoutes(caller().shared_from_this(), std::move(lookup),
               [this, self = shared_from_this(), topic,
                done = std::move(done)](const Result<Answer>& answer) mutable {
                 Lock lock(mutex_);
                 Fetches& fetches = fetches_[topic];
                 if (fetches.overtaken) outdated_.insert(topic);
                 if (--fetches.running == 0) fetches_.erase(topic);
                 if (answer) {
                   preferred_ = std::ranges::find(endpoints_, answer->source) - endpoints_.begin();
                   forgotten_.erase(topic);
                   hear(*answer);
                 }
                 const Routes routes = table_.routes(topic);
                 lock.unlock();
                 done(answer ? Result<Routes>(routes) : answer.error());
               });
}

/// Fetches a known topic, never with `create`: a name server that has not yet heard of it would
/// make it anew. For the same reason, only the topic's brokers are believed that it is deleted.
void Router::refetch(const std::string& topic, Deadline deadline,
                     absl::AnyInvocable<void(const Status&)> done) {
  auto conclude = [this, self = shared_from_this(), topic,
                   done = std::move(done)](const Status& status) mutable {
    Lock lock(mutex_);
    forgotten_.erase(topic);
    if (!status && status.error().code() == ErrorCode::kTopicNotFound) {
      table_.erase(topic);
      publish();
    } else if (!status) {
      outdated_.insert(topic);
    }
    lock.unlock();
    done(status);
  };
  fetch({.query = {topic}, .deadline = deadline, .persistent = false},
        [this, topic, conclude = std::move(conclude)](const Result<Routes>& fetched) mutable {
          const Routes known = cached(topic);
          if (fetched || !known || fetched.error().code() != ErrorCode::kTopicNotFound) {
            return conclude(fetched.status());
          }
          RouteLookup check{.query = {topic},
                            .deadline = runtime_.deadlineAfter(kProbeTimeout),
                            .persistent = false};
          for (const Route& route : *known) {
            if (route.channel) check.servers.push_back(route.channel);
          }
          if (check.servers.empty()) return conclude(Error(ErrorCode::kUnavailable, "no master."));
          askForRoutes(caller().shared_from_this(), std::move(check),
                       [conclude = std::move(conclude)](const Result<Answer>& answer) mutable {
                         conclude(answer.status());
                       });
        });
}

void Router::refetchOutdated() {
  while (!outdated_.empty() && refetching_ < kMaxBackgroundFetches) {
    const std::string topic = std::move(outdated_.extract(outdated_.begin()).value());
    if (!table_.routes(topic)) continue;
    ++refetching_;
    refetch(topic, runtime_.deadlineAfter(kProbeTimeout * std::ssize(endpoints_)),
            inBackground([this](const Status& status) {
              --refetching_;
              // After a failure the rest waits for the next tick.
              if (status || status.error().code() == ErrorCode::kTopicNotFound) refetchOutdated();
            }));
  }
}

void Router::hear(const Answer& answer) {
  table_.hear(answer, runtime_.now());
  publish();
  if (answer.fromNameServer && !nameServer_) {
    nameServer_ = std::make_shared<RouteWatch>(
        runtime_, endpoints_, preferred_,
        inBackground([this](const v1::WatchRoutesResponse& news, std::size_t server, bool first) {
          hearNews(news, server, first);
        }));
    nameServer_->start();
  }
  if (ticks_ == 0 && !lone()) tick();
  surveySoon();
}

void Router::hearNews(const v1::WatchRoutesResponse& news, std::size_t server, bool first) {
  preferred_ = server;
  const ChannelPtr& source = endpoints_[server];
  const bool bare = news.pong() == 0 && news.changed_topics().empty();
  if (first || bare || !news.brokers().empty()) {
    hear({.routes = toRoutes(news.brokers(), source), .source = source, .fromNameServer = true});
  }
  if (first) {
    for (std::string& topic : table_.topics()) outdated_.insert(std::move(topic));
    for (auto& [topic, fetches] : fetches_) fetches.overtaken = true;
  }
  for (const std::string& topic : news.changed_topics()) {
    if (table_.routes(topic)) outdated_.insert(topic);
    if (const auto found = fetches_.find(topic); found != fetches_.end()) {
      found->second.overtaken = true;
    }
  }
  refetchOutdated();
}

void Router::tick() {
  runtime_.runAfter(kTick, inBackground([this] { tick(); }));
  refetchOutdated();
  const bool informed = nameServer_ && nameServer_->live();
  if (++ticks_ % kTicksPerSurvey == 0 && !informed) survey(/*allGroups=*/true);
}

void Router::suspect(const std::string& broker) {
  const Lock lock(mutex_);
  if (lone()) return;
  if (table_.suspect(broker)) surveys_ = 0;
  surveySoon();
}

void Router::checkMaster(const std::string& broker) {
  const Lock lock(mutex_);
  if (lone()) return;
  if (const auto route = table_.group(broker); route && route->channel) probe(route->channel);
}

void Router::surveySoon() {
  if (!table_.unsettled()) {
    surveys_ = 0;
    return;
  }
  if (std::exchange(surveyPlanned_, true)) return;
  runtime_.runAt(lastSurvey_ + kSurveyInterval, inBackground([this] {
                   surveyPlanned_ = false;
                   lastSurvey_ = runtime_.now();
                   constexpr int kSlowdown = kSlowSurveyInterval / kSurveyInterval;
                   if (table_.unsettled()) {
                     ++surveys_;
                     if (surveys_ < kQuickSurveys || surveys_ % kSlowdown == 0) {
                       survey(/*allGroups=*/false);
                     }
                   }
                   surveySoon();
                 }));
}

void Router::survey(bool allGroups) {
  for (const ChannelPtr& endpoint : endpoints_) probe(endpoint);
  for (const ChannelPtr& replica : table_.replicas(allGroups)) probe(replica);
}

void Router::probe(const ChannelPtr& server) {
  if (!probing_.insert(server).second) return;
  askForRoutes(
      caller().shared_from_this(),
      {.servers = {server}, .deadline = runtime_.deadlineAfter(kProbeTimeout), .persistent = false},
      inBackground([this, server](Result<Answer>& answer) {
        probing_.erase(server);
        if (answer) {
          answer->occasion = GroupBelief::Occasion::kSurvey;
          return hear(*answer);
        }
        // A server that denies access is up, and calls must reach it to hear the same.
        if (!isDenial(answer.error())) table_.miss(server);
        publish();
        surveySoon();
      }));
}

void Router::publish() {
  std::vector<RouteTable::Change> changes = table_.publish();
  if (changes.empty() || watchers_.empty()) return;
  runtime_.post([watchers = watchers_, changes = std::move(changes)] {
    for (const RouteTable::Change& change : changes) {
      for (const auto& watcher : watchers) {
        if (const Watch onChange = watcher.lock()) (*onChange)(change.topic, change.routes);
      }
    }
  });
}

}  // namespace sdk
}  // namespace gantry
