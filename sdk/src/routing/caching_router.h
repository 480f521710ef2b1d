#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "sdk/src/routing/route_lookup.h"
#include "sdk/src/routing/route_table.h"
#include "sdk/src/routing/route_watch.h"
#include "sdk/src/routing/router.h"

namespace gantry::sdk {

/// Feeds a RouteTable from lookups, a name server's news, and surveys of the groups in doubt. With
/// a lone broker for an endpoint, only lookups happen.
class CachingRouter final : public Router {
 public:
  CachingRouter(ClientOptions options, std::vector<ChannelPtr> endpoints)
      : Router(std::move(options)), endpoints_(std::move(endpoints)) {}
  ~CachingRouter() override;

  void lookupAsync(RouteQuery query, Deadline deadline,
                   absl::AnyInvocable<void(Result<Routes>)> done) override;
  Result<Routes> lookup(RouteQuery query, Deadline deadline) override;
  Routes cached(const std::string& topic) override;
  std::optional<Route> group(const std::string& broker) override;
  std::vector<ChannelPtr> replicasToTry(const std::string& broker, bool silentToo) override;
  bool hasNameServer() override;
  void forget(const std::string& topic) override;
  void suspect(const std::string& broker) override;
  void checkMaster(const std::string& broker) override;
  Watch watch(OnChange onChange) override;
  [[nodiscard]] const std::vector<ChannelPtr>& endpoints() const override { return endpoints_; }

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Done = absl::AnyInvocable<void(Result<Routes>)>;
  using Answer = RouteTable::Answer;
  struct Fetches {
    int running = 0;
    bool overtaken = false;  ///< The topic has changed since one of them began.
  };

  /// Wraps `handler` so that it runs under the lock, and not once the router is gone or cancelled.
  template <typename Handler>
  auto inBackground(Handler handler);

  // These need the lock.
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

  const std::vector<ChannelPtr> endpoints_;
  std::mutex mutex_;
  RouteTable table_;
  std::vector<std::weak_ptr<OnChange>> watchers_;
  std::size_t preferred_ = 0;  ///< The endpoint that answered last.

  std::set<std::string> forgotten_;  ///< The next lookup asks.
  std::set<std::string> outdated_;   ///< To be fetched in the background.
  std::map<std::string, Fetches> fetches_;
  int refetching_ = 0;

  std::shared_ptr<RouteWatch> nameServer_;
  std::uint64_t ticks_ = 0;  ///< 0 until the endpoint has turned out to be part of a cluster.
  std::set<ChannelPtr> probing_;
  bool surveyPlanned_ = false;
  int surveys_ = 0;  ///< Since all was last settled, or a group that was settled came under doubt.
  Deadline lastSurvey_;
};

}  // namespace gantry::sdk
