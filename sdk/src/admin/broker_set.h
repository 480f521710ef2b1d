#pragma once

#include <gantry/admin.h>

#include <future>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gantry/v1/admin.pb.h"
#include "sdk/src/routing/router.h"

namespace gantry::sdk {

using Names = std::vector<std::string>;

struct Rpc {
  const char* method;
  CallKind kind;
  bool orSlaves = false;  ///< A slave may answer in its master's place.
};

inline constexpr Rpc kListTopics{"/gantry.v1.AdminService/ListTopics", CallKind::kReadOnly};
inline constexpr Rpc kListGroups{"/gantry.v1.AdminService/ListGroups", CallKind::kReadOnly};
inline constexpr Rpc kPutGroup{"/gantry.v1.AdminService/PutGroup", CallKind::kIdempotent};
inline constexpr Rpc kResetGroupOnce{"/gantry.v1.AdminService/ResetGroup", CallKind::kOnce};

template <typename Response>
struct Answer {
  std::string broker;
  Response response;
};

template <typename Response>
using Answers = std::vector<Answer<Response>>;

/// The request for one page of ListTopics or ListGroups.
inline v1::ListRequest listRequest(std::string pageToken = {}) {
  v1::ListRequest request;
  request.set_paged(true);
  request.set_page_token(std::move(pageToken));
  return request;
}

/// Appends all later pages to the first page, `list`. `start(request)` returns a page's future.
template <typename Response, typename Start>
Result<Response> wholeList(Result<Response> list, const Start& start) {
  while (list && !list->next_page_token().empty()) {
    Result<Response> page = start(listRequest(list->next_page_token())).get();
    if (!page) return page;
    list->clear_next_page_token();
    list->MergeFrom(*page);
  }
  return list;
}

/// Looks up routes at the endpoint, bypassing the cache. An empty `topic` means all broker groups.
Result<Routes> freshRoutes(Router& router, const std::string& topic = {});

/// The broker groups that one call of the admin client deals with. A group that has failed is asked
/// nothing more, so it costs one timeout, and its failure is always reported. Calls block. Not
/// thread-safe.
class BrokerSet {
 public:
  /// The broker groups in the routes of `topic`, up or down, except those that an operator has had
  /// the cluster forget. With no topic, all registered groups.
  static Result<BrokerSet> routed(Router& router, const std::string& topic = {});
  /// The registered broker groups, plus unregistered ones that their topic lists name. With
  /// `slavesServe`, a lost master is not waited for if its slave can list the topics.
  static Result<BrokerSet> all(Router& router, bool slavesServe = false);
  /// The broker groups that may have `topic`. An empty `topic` means all().
  static Result<BrokerSet> ofTopic(Router& router, const std::string& topic,
                                   bool slavesServe = false);

  /// Starts with the groups of `routes`, if any. `router` must outlive it.
  explicit BrokerSet(Router& router, Routes routes = nullptr);

  /// Adds `brokers`. Fails if any of them is neither in the set nor registered.
  Status addRegistered(const Names& brokers);
  /// Adds the groups that the lists name. Groups that are new to the set are marked as failed.
  void addPlacements(const Answers<v1::ListTopicsResponse>& lists);

  using Places = std::map<std::string, std::vector<v1::QueueOffset>>;
  /// Sorts `places` by broker group, and adds those groups. A place that names no group is in
  /// `usual`, or else in the only group of the topic.
  Result<Places> addPlaces(const std::string& topic, const std::vector<QueueOffset>& places,
                           std::string usual = {});

  [[nodiscard]] Router& router() const { return *router_; }
  [[nodiscard]] const Names& names() const { return names_; }
  /// Null if the group was not in the routes.
  [[nodiscard]] const Route* route(const std::string& broker) const;

  template <typename Response>
  std::future<Result<Response>> start(const std::string& broker, const Rpc& rpc,
                                      const google::protobuf::MessageLite& request) const {
    return futureOf<Response>([&](auto done) {
      if (const auto failed = failures_.find(broker); failed != failures_.end()) {
        return done(failed->second);
      }
      router_->callGroupAsync<Response>(
          broker, rpc.method, request,
          {.call = {router_->requestDeadline(), rpc.kind}, .orSlaves = rpc.orSlaves},
          [done = std::move(done)](Result<Response> result, const ChannelPtr& /*slave*/) mutable {
            done(std::move(result));
          });
    });
  }

  /// Calls the masters of `brokers` at the same time, each with `requestFor(broker)`. Returns the
  /// successes in that order, and notes the rest.
  template <typename Response, typename RequestFor>
  Answers<Response> askEach(const Names& brokers, const Rpc& rpc, const RequestFor& requestFor) {
    std::vector<std::future<Result<Response>>> calls;
    calls.reserve(brokers.size());
    for (const std::string& broker : brokers) {
      calls.push_back(start<Response>(broker, rpc, requestFor(broker)));
    }
    Answers<Response> answers;
    for (std::size_t i = 0; i < calls.size(); ++i) {
      Result<Response> result = calls[i].get();
      if (result) {
        answers.push_back({brokers[i], std::move(*result)});
      } else {
        note(brokers[i], result.error());
      }
    }
    return answers;
  }

  template <typename Response>
  Answers<Response> ask(const Names& brokers, const Rpc& rpc,
                        const google::protobuf::MessageLite& request) {
    return askEach<Response>(
        brokers, rpc, [&](const std::string&) -> const auto& { return request; });
  }

  template <typename Response>
  Answers<Response> ask(const Rpc& rpc, const google::protobuf::MessageLite& request) {
    return ask<Response>(names_, rpc, request);
  }

  /// Like ask(), for all pages of the topics or the groups.
  template <typename Response>
  Answers<Response> list(const Rpc& rpc) {
    Answers<Response> lists;
    for (Answer<Response>& first : ask<Response>(rpc, listRequest())) {
      Result<Response> whole =
          wholeList<Response>(std::move(first.response), [&](const v1::ListRequest& request) {
            return start<Response>(first.broker, rpc, request);
          });
      if (whole) {
        lists.push_back({first.broker, std::move(*whole)});
      } else {
        note(first.broker, whole.error());
      }
    }
    return lists;
  }

  /// Records a broker group's error. Lacking the topic or the consumer group is not a failure.
  void note(const std::string& broker, const Error& error);
  /// Clears the failure of a group whose slaves may answer in its master's place.
  void excuse(const std::string& broker) { failures_.erase(broker); }
  [[nodiscard]] bool failed(const std::string& broker) const { return failures_.contains(broker); }
  /// The `brokers` that have neither failed nor given one of `answers`.
  template <typename Response>
  [[nodiscard]] Names without(Names brokers, const Answers<Response>& answers) const {
    std::erase_if(brokers, [&](const std::string& broker) {
      return failed(broker) || std::ranges::count(answers, broker, &Answer<Response>::broker) > 0;
    });
    return brokers;
  }

  /// Names the groups that have failed, followed by `consequence`.
  [[nodiscard]] Status status(std::string_view consequence = {}) const;
  /// Why there is no answer at all: a failure, or else that no group has the subject.
  [[nodiscard]] Error unanswered() const;
  /// The outcome of a read that has at least one answer.
  [[nodiscard]] Status reported(Coverage* coverage) const;
  /// The outcome of a change that at least one group has made.
  [[nodiscard]] Status changed() const;

 private:
  void dropForgotten();

  Router* router_;
  Routes routes_;
  Names names_;
  std::map<std::string, Error> failures_;
  std::optional<Error> absence_;
};

template <typename Response>
Names brokersOf(const Answers<Response>& answers) {
  Names names(answers.size());
  std::ranges::transform(answers, names.begin(), &Answer<Response>::broker);
  return names;
}

inline bool contains(const Names& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

}  // namespace gantry::sdk
