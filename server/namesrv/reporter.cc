#include "server/namesrv/reporter.h"

#include <algorithm>

#include "server/base/same_proto.h"
#include "server/model/placement.h"

namespace gantry::namesrv {
namespace {

/// With the longest placements, this many still fit a name server's limit on requests.
constexpr int kTopicsInRequest = 128;

/// Packs topics into requests of bounded size.
class Packer {
 public:
  explicit Packer(const Reporter::Publish& publish) : publish_(publish) {}

  v1::RegisterRequest& next() {
    if (request_.topics_size() + request_.deleted_topics_size() == kTopicsInRequest) {
      publish_(std::exchange(request_, {}));
    }
    return request_;
  }
  void finish(bool complete) {
    request_.set_topics_complete(complete);
    if (request_.ByteSizeLong() > 0) publish_(request_);
  }

 private:
  const Reporter::Publish& publish_;
  v1::RegisterRequest request_;
};

}  // namespace

struct Reporter::Delta {
  std::vector<Definition> defined;
  std::vector<std::string> deleted;
  v1::BrokerNames knownBrokers;
};

Reporter::Reporter(broker::Broker& broker, Publish publish)
    : broker_(broker), publish_(std::move(publish)) {}

v1::RegisterRequest::Terms Reporter::terms() const {
  v1::RegisterRequest::Terms terms;
  terms.set_max_body_bytes(broker_.options().maxBodyBytes);
  terms.set_default_queues(broker_.options().defaultQueues);
  terms.set_creates_topics(broker_.options().autoCreateTopics);
  return terms;
}

Definition Reporter::definitionOf(const std::string& name, const v1::TopicSettings& settings,
                                  std::uint32_t initialQueues) const {
  Definition topic;
  topic.set_name(name);
  *topic.mutable_settings() = settings;
  *topic.mutable_settings()->mutable_placement() =
      completePlacement(settings.placement(), broker_.options().brokerName, 0);
  topic.set_initial_queues(initialQueues);
  return topic;
}

void Reporter::meet(v1::BrokerNames brokers) {
  if (!broker_.rememberBrokers(brokers)) met_ = std::move(brokers);
}

std::int64_t Reporter::poll() {
  constexpr std::int64_t kWhileCommittingMs = 100;
  if (met_ && broker_.rememberBrokers(*met_)) met_.reset();
  if (version_ == broker_.topicsVersion()) return kNever;
  if (!scanned_.expired()) return kWhileCommittingMs;
  const std::int64_t nowMs = broker_.steadyMs();
  if (nowMs < nextScanMs_) return nextScanMs_ - nowMs;
  // A scan takes about a microsecond for each topic, so scans get a twentieth of the time.
  nextScanMs_ = nowMs + 1 + std::ssize(topics_) / 50;
  scan();
  return 0;
}

void Reporter::scan() {
  const auto delta = std::make_shared<Delta>();
  delta->knownBrokers = broker_.knownBrokers();
  std::size_t kept = 0;
  broker_.forEachTopic(
      [&](const std::string& name, const v1::TopicSettings& settings, std::uint32_t initialQueues) {
        Definition topic = definitionOf(name, settings, initialQueues);
        const auto known = topics_.find(name);
        if (known != topics_.end()) ++kept;
        if (known == topics_.end() || !sameProto(known->second, topic)) {
          delta->defined.push_back(std::move(topic));
        }
      });
  if (kept < topics_.size()) {
    for (const auto& [name, topic] : topics_) {
      if (broker_.topicSettings(name) == nullptr) delta->deleted.push_back(name);
    }
  }
  scanned_ = delta;
  broker_.afterAnswers([this, alive = std::weak_ptr(self_), delta, reports = singleReports_,
                        version = broker_.topicsVersion()] {
    if (alive.expired()) return;
    commit(*delta);
    // A topic that was reported meanwhile was not compared, and may have been deleted.
    if (reports == singleReports_) version_ = version;
  });
}

void Reporter::commit(const Delta& delta) {
  Packer packer(publish_);
  for (const Definition& topic : delta.defined) {
    *packer.next().add_topics() = topics_[topic.name()] = topic;
  }
  for (const std::string& name : delta.deleted) {
    topics_.erase(name);
    packer.next().add_deleted_topics(name);
  }
  if (!std::ranges::equal(knownBrokers_.names(), delta.knownBrokers.names())) {
    *packer.next().mutable_known_brokers() = knownBrokers_ = delta.knownBrokers;
  }
  packer.finish(!std::exchange(complete_, true));
}

void Reporter::recite(const Publish& publish) const {
  Packer packer(publish);
  for (const auto& [name, topic] : topics_) *packer.next().add_topics() = topic;
  *packer.next().mutable_known_brokers() = knownBrokers_;
  packer.finish(complete_);
}

void Reporter::carryOut(const Order& order, std::function<void(const Outcome&)> done) {
  const auto outcome = std::make_shared<Outcome>();
  outcome->set_order(order.id());
  const auto finish = [outcome, done = std::move(done)] { done(*outcome); };
  if (order.has_recall()) {
    const Actor actor{.account = order.on_behalf().account(),
                      .admin = !order.has_on_behalf() || order.on_behalf().admin()};
    const auto take = [outcome, finish](v1::RecallResponse response) {
      *outcome->mutable_recall() = std::move(response);
      finish();
    };
    return broker_.recall(order.recall(), take, actor);
  }
  if (order.has_describe_group()) {
    if (const v1::GroupSettings* settings = broker_.groupSettings(order.describe_group())) {
      *outcome->mutable_group() = *settings;
    } else {
      outcome->mutable_error()->set_code(v1::CODE_GROUP_NOT_FOUND);
    }
    return finish();
  }
  if (order.has_create()) create(order.create(), outcome);
  report(order.has_create() ? order.create().name() : order.find(), finish);
}

void Reporter::create(const Definition& topic, const std::shared_ptr<Outcome>& outcome) {
  if (broker_.topicSettings(topic.name()) != nullptr) return;
  const auto note = [outcome](const auto& response) {
    if (response.has_error() && !outcome->has_error()) *outcome->mutable_error() = response.error();
  };
  if (wire::isGroupTopic(topic.name()) || !broker_.options().autoCreateTopics) {
    v1::GetRouteRequest request;  // The broker has rules of its own for these.
    request.set_topic(topic.name());
    request.set_create(true);
    return broker_.getRoute(request, note);
  }
  // Keys hash over the initial queues, so a topic that has grown elsewhere grows here too.
  v1::PutTopicRequest request;
  request.set_name(topic.name());
  *request.mutable_settings() = topic.settings();
  request.mutable_settings()->set_queues(topic.initial_queues());
  broker_.putTopic(request, note);
  if (topic.settings().queues() == topic.initial_queues()) return;
  request.set_mode(v1::PUT_MODE_UPDATE);
  *request.mutable_settings() = topic.settings();
  broker_.putTopic(request, note);
}

void Reporter::report(const std::string& name, const std::function<void()>& then) {
  const v1::TopicSettings* settings = broker_.topicSettings(name);
  v1::GetRouteRequest request;
  request.set_topic(name);
  // The reply comes once the definition is committed, and after those to the creation.
  broker_.getRoute(request, [this, alive = std::weak_ptr(self_), name, then,
                             known = settings != nullptr ? std::optional(*settings) : std::nullopt](
                                const v1::GetRouteResponse& found) {
    if (alive.expired()) return;
    if (known && !found.has_error()) {
      v1::RegisterRequest change;
      *change.add_topics() = topics_[name] =
          definitionOf(name, *known, found.routes(0).initial_queues());
      ++singleReports_;
      publish_(change);
    }
    then();
  });
}

}  // namespace gantry::namesrv
