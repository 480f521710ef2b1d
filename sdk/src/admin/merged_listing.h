#pragma once

#include <algorithm>
#include <future>
#include <string>
#include <vector>

#include "sdk/src/admin/broker_set.h"
#include "sdk/src/runtime/clock.h"

namespace gantry::sdk::admin {

inline constexpr std::size_t kMessagesPerRequest = 1024;

/// Merges the paged listings of several broker groups, holding one page of each.
template <typename Request, typename Response>
class MergedListing {
 public:
  /// A page token is good on every replica, so with `slavesServe` a listing outlives its master.
  MergedListing(BrokerSet brokers, const Rpc& rpc, Request request, bool slavesServe)
      : brokers_(std::move(brokers)), rpc_(rpc), request_(std::move(request)) {
    for (const std::string& broker : brokers_.names()) {
      const std::optional<Route> route = brokers_.router().group(broker);
      const bool orSlaves = slavesServe && route && !route->slaves.empty();
      if (orSlaves) brokers_.excuse(broker);
      sources_.push_back({broker, orSlaves});
    }
  }

  /// Calls `visit(broker, item)` in the order of `keyOf(item)`, until it returns false.
  template <typename KeyOf, typename Visit>
  Status run(const KeyOf& keyOf, const Visit& visit, Coverage* coverage) {
    std::vector<std::future<Result<Response>>> firstPages;
    firstPages.reserve(sources_.size());
    for (Source& source : sources_) firstPages.push_back(fetch(source));
    for (std::size_t i = 0; i < sources_.size(); ++i) accept(sources_[i], firstPages[i].get());
    if (!answered_) return brokers_.unanswered();

    while (true) {
      Source* next = nullptr;
      for (Source& source : sources_) {
        while (source.empty() && !source.page.next_page_token().empty()) {
          accept(source, fetch(source).get());
        }
        if (source.empty()) continue;
        if (next == nullptr || keyOf(source.front()) < keyOf(next->front())) next = &source;
      }
      if (next == nullptr || !visit(next->broker, next->front())) break;
      ++next->taken;
    }
    for (const Source& source : sources_) {
      if (coverage != nullptr && source.slave) coverage->fromSlaves.push_back(source.broker);
    }
    return brokers_.reported(coverage);
  }

 private:
  struct Source {
    [[nodiscard]] bool empty() const { return taken == page.messages_size(); }
    [[nodiscard]] const auto& front() const { return page.messages(taken); }

    std::string broker;
    bool orSlaves = false;
    ChannelPtr slave;  ///< The slave that served the last page, or null for the master.
    Response page;
    int taken = 0;
  };

  /// Requests the next page. Leave `source` alone until the future is ready.
  std::future<Result<Response>> fetch(Source& source) {
    request_.set_page_token(source.page.next_page_token());
    if (!source.orSlaves) return brokers_.start<Response>(source.broker, rpc_, request_);
    Router& router = brokers_.router();
    return futureOf<Response>([&](auto done) {
      router.callGroupAsync<Response>(
          source.broker, rpc_.method, request_,
          {.call = {router.requestDeadline(), rpc_.kind}, .orSlaves = true, .first = source.slave},
          [&source, done = std::move(done)](Result<Response> page, ChannelPtr slave) mutable {
            source.slave = std::move(slave);
            done(std::move(page));
          });
    });
  }

  void accept(Source& source, Result<Response> page) {
    if (!page) brokers_.note(source.broker, page.error());
    answered_ = answered_ || page.ok();
    source.page = page ? std::move(*page) : Response();
    source.taken = 0;
  }

  BrokerSet brokers_;
  Rpc rpc_;
  Request request_;
  std::vector<Source> sources_;
  bool answered_ = false;
};

/// Runs a query or a trace, and visits `convert(broker, item)` by store time. An item that fails to
/// convert is reported once the others have been visited.
template <typename Response, typename Convert, typename Item>
Status search(Router& router, const Rpc& rpc, const MessageQuery& query, const Convert& convert,
              const Visitor<Item>& visit, Coverage* coverage) {
  Result<BrokerSet> brokers = BrokerSet::ofTopic(router, query.topic, /*slavesServe=*/true);
  if (!brokers) return brokers.error();
  v1::QueryRequest request;
  request.set_topic(query.topic);
  if (!query.id.empty()) request.set_id(query.id);
  if (!query.key.empty()) request.set_key(query.key);
  if (query.since) request.set_since_time_ms(toEpochMs(*query.since));
  // 0 would mean no end.
  if (query.until) request.set_until_time_ms(std::max<std::int64_t>(1, toEpochMs(*query.until)));
  request.set_max_messages(kMessagesPerRequest);
  request.set_awaiting_only(query.awaitingOnly);
  MergedListing<v1::QueryRequest, Response> listing(std::move(*brokers), rpc, request,
                                                    /*slavesServe=*/true);
  Status readable;
  const auto visitConverted = [&](const std::string& broker, const auto& found) {
    const Result<Item> item = convert(broker, found);
    if (item) return visit(*item);
    if (readable) readable = item.error();
    return true;
  };
  const Status listed = listing.run(
      [](const auto& found) { return found.stored().store_time_ms(); }, visitConverted, coverage);
  return listed ? readable : listed;
}

}  // namespace gantry::sdk::admin
