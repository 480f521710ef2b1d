#include "sdk/src/admin/broker_set.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "wire/rules.h"

namespace gantry::sdk {
namespace {

/// A broker group that has been told to forget another lists itself from then on, and every group
/// of its topics that it has not forgotten.
bool hasForgotten(const Answer<v1::ListTopicsResponse>& list, const std::string& placed) {
  const auto& known = list.response.known_brokers().names();
  return std::ranges::count(known, list.broker) > 0 && std::ranges::count(known, placed) == 0;
}

}  // namespace

Result<Routes> freshRoutes(Router& router, const std::string& topic) {
  router.forget(topic);
  return router.lookup({.topic = topic}, router.requestDeadline());
}

BrokerSet::BrokerSet(Router& router, Routes routes) : router_(&router), routes_(std::move(routes)) {
  if (routes_) std::ranges::transform(*routes_, std::back_inserter(names_), &Route::broker);
}

Result<BrokerSet> BrokerSet::routed(Router& router, const std::string& topic) {
  const Result<Routes> routes = freshRoutes(router, topic);
  if (!routes) return routes.error();
  BrokerSet set(router, *routes);
  if (!topic.empty() && router.hasNameServer()) set.dropForgotten();
  return set;
}

void BrokerSet::dropForgotten() {
  Names up;
  Names gone;
  for (const Route& route : *routes_) {
    if (route.channel) up.push_back(route.broker);
    if (!route.channel && route.slaves.empty()) gone.push_back(route.broker);
  }
  if (gone.empty()) return;
  const auto lists =
      BrokerSet(*router_).ask<v1::ListTopicsResponse>(up, kListTopics, listRequest());
  for (const std::string& broker : gone) {
    const auto forgot = [&](const auto& list) { return hasForgotten(list, broker); };
    if (!lists.empty() && std::ranges::all_of(lists, forgot)) std::erase(names_, broker);
  }
}

Result<BrokerSet> BrokerSet::all(Router& router, bool slavesServe) {
  Result<BrokerSet> set = routed(router);
  if (set && router.hasNameServer()) {
    const Rpc list{kListTopics.method, kListTopics.kind, slavesServe};
    set->addPlacements(set->list<v1::ListTopicsResponse>(list));
  }
  return set;
}

Result<BrokerSet> BrokerSet::ofTopic(Router& router, const std::string& topic, bool slavesServe) {
  // Each broker group creates its own retry and dead-letter topics, so no placement lists them.
  if (topic.empty() || wire::isGroupTopic(topic)) return all(router, slavesServe);
  Result<BrokerSet> set = routed(router, topic);
  if (set || set.error().code() != ErrorCode::kTopicNotFound) return set;
  return all(router, slavesServe);  // A group that is down may have it.
}

Status BrokerSet::addRegistered(const Names& brokers) {
  if (brokers.empty()) return {};
  const Result<BrokerSet> registered = routed(*router_);
  if (!registered) return registered.error();
  for (const std::string& broker : brokers) {
    if (contains(names_, broker)) continue;
    if (!contains(registered->names_, broker)) {
      return Error(ErrorCode::kNotFound,
                   fmt::format("broker group {} is down or does not exist: {} knows only {}.",
                               wire::quoted(broker), router_->endpoint(),
                               fmt::join(registered->names_, ", ")));
    }
    names_.push_back(broker);
  }
  return {};
}

void BrokerSet::addPlacements(const Answers<v1::ListTopicsResponse>& lists) {
  if (!router_->hasNameServer()) return;
  for (const auto& answer : lists) {
    const auto& [holder, list] = answer;
    for (const v1::Topic& topic : list.topics()) {
      const auto& placed = topic.settings().placement().brokers();
      // A holder that its own placement omits has been renamed. Skip that placement, or the old
      // name would be reported missing for good.
      if (std::ranges::find(placed, holder) == placed.end()) continue;
      for (const std::string& broker : placed) {
        if (contains(names_, broker) || hasForgotten(answer, broker)) continue;
        names_.push_back(broker);
        note(broker, {ErrorCode::kUnavailable,
                      fmt::format("it has topic {}, and no replica of it is registered.",
                                  wire::quoted(topic.name()))});
      }
    }
    for (const std::string& broker : list.known_brokers().names()) {
      if (contains(names_, broker)) continue;
      names_.push_back(broker);
      note(broker, {ErrorCode::kUnavailable,
                    fmt::format("no replica of it is registered. If it is gone for good, run "
                                "`gantry cluster forget {}`.",
                                wire::escaped(broker))});
    }
  }
}

Result<BrokerSet::Places> BrokerSet::addPlaces(const std::string& topic,
                                               const std::vector<QueueOffset>& places,
                                               std::string usual) {
  if (usual.empty() && std::ranges::count(places, "", &QueueOffset::broker) > 0) {
    const Result<BrokerSet> holders = ofTopic(*router_, topic);
    if (!holders) return holders.error();
    if (holders->names_.size() > 1) {
      return Error(ErrorCode::kInvalidArgument,
                   fmt::format("a queue of topic {} needs the name of its broker group: one of {}.",
                               wire::quoted(topic), fmt::join(holders->names_, ", ")));
    }
    usual = holders->names_.front();
  }
  Places sorted;
  for (const QueueOffset& place : places) {
    v1::QueueOffset& added = sorted[place.broker.empty() ? usual : place.broker].emplace_back();
    added.set_queue(place.queue);
    added.set_offset(place.offset);
  }
  for (const auto& [broker, offsets] : sorted) {
    if (!contains(names_, broker)) names_.push_back(broker);
  }
  return sorted;
}

const Route* BrokerSet::route(const std::string& broker) const {
  return routes_ ? findRoute(*routes_, broker) : nullptr;
}

void BrokerSet::note(const std::string& broker, const Error& error) {
  const bool lacks =
      error.code() == ErrorCode::kTopicNotFound || error.code() == ErrorCode::kGroupNotFound;
  if (lacks && !error.outcomeUnknown()) {
    absence_ = error;
  } else {
    failures_.emplace(broker, error);
  }
}

Status BrokerSet::status(std::string_view consequence) const {
  if (failures_.empty()) return {};
  const Error& first = failures_.begin()->second;
  const auto likeFirst = [&](const auto& each) { return each.second.message() == first.message(); };
  const bool refusedByAll = !first.retryable() && failures_.size() == names_.size() &&
                            std::ranges::all_of(failures_, likeFirst);
  if (refusedByAll || !router_->hasNameServer()) return first;

  std::vector<std::string> sentences;
  auto effect = Error::Effect::kNone;
  for (const auto& [broker, error] : failures_) {
    const std::string subject = fmt::format("broker group {}", wire::quoted(broker));
    std::string sentence = error.message();
    if (!sentence.starts_with(subject)) sentence = fmt::format("{}: {}", subject, sentence);
    if (!sentence.ends_with('.')) sentence += '.';
    sentences.push_back(std::move(sentence));
    if (error.outcomeUnknown()) effect = Error::Effect::kUnknown;
  }
  if (!consequence.empty()) sentences.emplace_back(consequence);
  return Error(first.code(), fmt::format("{}", fmt::join(sentences, " ")), effect);
}

Error BrokerSet::unanswered() const {
  if (!absence_) return status().error();
  const Status failed = status(fmt::format("On the others, {}.", absence_->message()));
  return failed ? *absence_ : failed.error();
}

Status BrokerSet::reported(Coverage* coverage) const {
  if (coverage == nullptr) return status();
  for (const auto& [broker, error] : failures_) {
    if (isDenial(error)) return error;
  }
  for (const auto& [broker, error] : failures_) coverage->missing.push_back({broker, error});
  return {};
}

Status BrokerSet::changed() const {
  const Status failed =
      status("The other broker groups have made the change. Repeat it to complete it.");
  if (failed) return {};
  return Error(failed.error().code(), failed.error().message(), Error::Effect::kUnknown);
}

}  // namespace gantry::sdk
