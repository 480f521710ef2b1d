#include "server/namesrv/directory.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/base/errors.h"
#include "server/base/logging.h"
#include "wire/errors.h"
#include "wire/rules.h"

namespace gantry::namesrv {

class Directory::Registration final : public StreamHandler<v1::RegisterRequest> {
 public:
  Registration(Directory& directory, std::shared_ptr<StreamWriter<v1::RegisterResponse>> peer)
      : directory_(directory),
        peer_(std::move(peer)),
        member_(std::in_place, directory.alarmQueue_, directory.clock_, peer_),
        silence_(directory.alarmQueue_, Timeline::kSteady, [this] {
          refuse({ErrorCode::kDeadlineExceeded,
                  fmt::format("nothing was heard for {} s", kSilenceMs / 1000)});
        }) {
    heard();
  }
  ~Registration() override { withdraw(); }

  void read(const v1::RegisterRequest& request) override {
    if (!member_) return;
    heard();
    const bool wasMaster = member_->replica.master();
    if (Status applied = directory_.table_.apply(*member_, request); !applied) {
      return refuse(applied.error());
    }
    if (request.has_outcome()) member_->answered(request.outcome());
    if (wasMaster && !member_->replica.master()) member_->abandonOrders();
    if (request.has_question()) answer(request.question());
  }
  void drained() override {
    withdraw();
    peer_->close();
  }

 private:
  void answer(const v1::RegisterRequest::Question& question) {
    using Answer = v1::RegisterResponse::Answer;
    const auto replyIn = [&](auto field) {
      return [field, peer = peer_, id = question.id()](auto content) {
        v1::RegisterResponse response;
        response.mutable_answer()->set_question(id);
        *(response.mutable_answer()->*field)() = std::move(content);
        peer->write(std::move(response));
      };
    };
    if (question.has_recall()) {
      return directory_.recall(question.recall(), replyIn(&Answer::mutable_recall),
                               question.on_behalf());
    }
    directory_.getRoute(question.route(), replyIn(&Answer::mutable_route));
  }
  void heard() {
    silence_.cancel();
    silence_.armNoLaterThan(directory_.steadyMs() + kSilenceMs);
  }
  void refuse(const Error& error) {
    logWarning(fmt::format("the registration of {} is ended: {}",
                           wire::quoted(member_->replica.address()), error.message()));
    peer_->write(wire::refusal<v1::RegisterResponse>(error));
    drained();
  }
  void withdraw() {
    if (!member_) return;
    silence_.cancel();
    directory_.table_.remove(*member_);
    member_->abandonOrders();
    member_.reset();
  }

  Directory& directory_;
  std::shared_ptr<StreamWriter<v1::RegisterResponse>> peer_;
  std::optional<Registrant> member_;
  Alarm silence_;
};

class Directory::Watch final : public StreamHandler<v1::WatchRoutesRequest> {
 public:
  Watch(Directory& directory, std::shared_ptr<StreamWriter<v1::WatchRoutesResponse>> peer)
      : directory_(directory),
        peer_(std::move(peer)),
        place_(directory.watches_.insert(directory.watches_.end(), this)) {
    if (directory.warm_) tell(directory.brokerNews());
  }
  ~Watch() override { directory_.watches_.erase(place_); }

  void read(const v1::WatchRoutesRequest& request) override {
    ping_ = request.ping();
    if (directory_.warm_) answerPing();
  }
  void drained() override { peer_->close(); }

  /// A client that does not keep up has to open a new stream, and so learns that it missed news.
  void tell(const v1::WatchRoutesResponse& news) {
    peer_->backlogged() ? peer_->close() : peer_->write(news);
  }
  void answerPing() {
    if (ping_ == 0) return;
    v1::WatchRoutesResponse response;
    response.set_pong(std::exchange(ping_, 0));
    tell(response);
  }

 private:
  Directory& directory_;
  std::shared_ptr<StreamWriter<v1::WatchRoutesResponse>> peer_;
  std::list<Watch*>::iterator place_;
  std::uint64_t ping_ = 0;
};

/// A GetRoute that waits for masters. The orders that they have yet to answer own it.
class Directory::Lookup : public std::enable_shared_from_this<Lookup> {
 public:
  Lookup(Directory& directory, v1::GetRouteRequest request, Reply<v1::GetRouteResponse> reply)
      : directory_(directory),
        request_(std::move(request)),
        reply_(std::move(reply)),
        patience_(directory.alarmQueue_, Timeline::kSteady, [this] {
          late_ = true;
          conclude();
        }) {}

  void run(const RouteTable::PendingCommand& pending) {
    patience_.armNoLaterThan(directory_.steadyMs() + Registrant::kPatienceMs);
    open_ = pending.masters.size();
    prompt_ = std::ranges::count(pending.masters, false, &Registrant::stalled);
    for (Registrant* master : pending.masters) {
      master->ask(pending.order, [self = shared_from_this(), prompt = !master->stalled()](
                                     const Outcome& outcome) { self->take(outcome, prompt); });
    }
    conclude();
  }

 private:
  void take(const Outcome& outcome, bool prompt) {
    --open_;
    if (prompt && prompt_ > 0) --prompt_;
    // "Not found" holds only if every master says so.
    if (outcome.has_error() && (!refusal_ || refusal_->code() == ErrorCode::kTopicNotFound)) {
      refusal_ = wire::fromProto(outcome.error());
    }
    conclude();
  }

  void conclude() {
    if (!reply_ || (open_ > 0 && prompt_ > 0 && !late_)) return;
    RouteTable::Routes routes = directory_.table_.routes(request_.topic());
    if (routes.empty() && request_.create() && open_ > 0) return;
    std::exchange(reply_, {})(routes.empty() ? wire::refusal<v1::GetRouteResponse>(whyMissing())
                                             : directory_.responseOf(std::move(routes)));
  }

  [[nodiscard]] Error whyMissing() const {
    const std::string topic = wire::quoted(request_.topic());
    if (!request_.create()) {
      return {ErrorCode::kTopicNotFound, fmt::format("topic {} does not exist", topic)};
    }
    return refusal_.value_or(
        Error(ErrorCode::kUnavailable,
              fmt::format("topic {} does not exist, and there is no master to create it", topic)));
  }

  Directory& directory_;
  v1::GetRouteRequest request_;
  Reply<v1::GetRouteResponse> reply_;
  Alarm patience_;
  std::size_t open_ = 0;
  std::size_t prompt_ = 0;  ///< Of the open orders, those to masters that were not stalled.
  bool late_ = false;
  std::optional<Error> refusal_;
};

Directory::Directory(const Clock& clock, bool guarded)
    : clock_(clock),
      guarded_(guarded),
      alarmQueue_(clock),
      table_(alarmQueue_, clock),
      warmUp_(alarmQueue_, Timeline::kSteady, [this] { endWarmUp(); }) {}

void Directory::open() {
  if (!std::exchange(open_, true)) warmUp_.armNoLaterThan(steadyMs() + kWarmUpMs);
}

template <typename Response>
void Directory::afterWarmUp(Reply<Response> reply, std::function<void(Reply<Response>)> resume) {
  constexpr std::size_t kMaxHeld = 16'384;
  if (held_.size() >= kMaxHeld) {
    return reply(wire::refusal<Response>({ErrorCode::kUnavailable, "the name server is starting"}));
  }
  held_.emplace_back([reply = std::move(reply), resume = std::move(resume)] { resume(reply); });
}

void Directory::endWarmUp() {
  warm_ = true;
  if (table_.takeChanges().brokers) table_.introduceBrokers();
  const v1::WatchRoutesResponse brokers = brokerNews();
  v1::WatchRoutesResponse topics;
  for (const std::string& name : std::exchange(answeredEarly_, {})) topics.add_changed_topics(name);
  for (Watch* watch : watches_) {
    watch->tell(brokers);
    if (!topics.changed_topics().empty()) watch->tell(topics);
    watch->answerPing();
  }
  for (const std::function<void()>& resume : std::exchange(held_, {})) resume();
}

std::int64_t Directory::poll() {
  constexpr std::size_t kTopicsInResponse = 4096;
  if (!open_) return kNever;
  alarmQueue_.fireDue();
  Changes changes = table_.takeChanges();
  const auto broadcast = [&](const v1::WatchRoutesResponse& news) {
    for (Watch* watch : watches_) watch->tell(news);
  };
  if (changes.brokers) table_.introduceBrokers();
  if (warm_ && changes.brokers) broadcast(brokerNews());
  while (warm_ && !changes.topics.empty()) {
    v1::WatchRoutesResponse news;
    for (std::size_t left = kTopicsInResponse; left > 0 && !changes.topics.empty(); --left) {
      news.add_changed_topics(std::move(changes.topics.extract(changes.topics.begin()).value()));
    }
    broadcast(news);
  }
  return alarmQueue_.msUntilNext();
}

v1::GetRouteResponse Directory::responseOf(RouteTable::Routes routes) const {
  v1::GetRouteResponse response;
  response.set_watchable(true);
  for (v1::Route& route : routes) {
    if (route.address() == ownAddress_) route.clear_address();
  }
  *response.mutable_routes() = std::move(routes);
  return response;
}

v1::WatchRoutesResponse Directory::brokerNews() const {
  v1::WatchRoutesResponse news;
  *news.mutable_brokers() = responseOf(table_.brokers()).routes();
  return news;
}

std::unique_ptr<StreamHandler<v1::RegisterRequest>> Directory::enrol(
    std::shared_ptr<StreamWriter<v1::RegisterResponse>> peer) {
  open();
  return std::make_unique<Registration>(*this, std::move(peer));
}

std::unique_ptr<StreamHandler<v1::WatchRoutesRequest>> Directory::watchRoutes(
    std::shared_ptr<StreamWriter<v1::WatchRoutesResponse>> peer) {
  return std::make_unique<Watch>(*this, std::move(peer));
}

void Directory::getRoute(const v1::GetRouteRequest& request, Reply<v1::GetRouteResponse> reply) {
  constexpr std::size_t kMaxEarlyTopics = 4096;
  const auto refusal = wire::refusal<v1::GetRouteResponse>;
  const std::string& topic = request.topic();
  if (Status valid = wire::checkTopicName(topic); !valid && !topic.empty()) {
    return reply(refusal(valid.error()));
  }
  if (!warm_) {
    // A retry or dead-letter topic has no placement that tells how many broker groups have it.
    RouteTable::Routes routes = table_.routes(topic);
    if (routes.empty() || std::ranges::any_of(routes, &v1::Route::masterless) ||
        wire::isGroupTopic(topic) || answeredEarly_.size() >= kMaxEarlyTopics) {
      return afterWarmUp<v1::GetRouteResponse>(
          std::move(reply), [this, request](auto later) { getRoute(request, std::move(later)); });
    }
    answeredEarly_.insert(topic);
    return reply(responseOf(std::move(routes)));
  }
  if (!table_.knowsBrokers()) {
    return reply(refusal({ErrorCode::kUnavailable,
                          "no broker is registered with this name server. Start one with `gantry "
                          "broker -n` and its address"}));
  }
  if (topic.empty()) return reply(responseOf(table_.brokers()));
  RouteTable::PendingCommand pending = table_.pendingFor(request);
  if (!pending.refusal) return reply(refusal(pending.refusal.error()));
  if (guarded_) pending.order.mutable_on_behalf();
  std::make_shared<Lookup>(*this, request, std::move(reply))->run(pending);
}

void Directory::recall(const v1::RecallRequest& request, Reply<v1::RecallResponse> reply,
                       const v1::OnBehalf& onBehalf) {
  constexpr std::size_t kMaxHandleBytes = 512;
  const auto refusal = wire::refusal<v1::RecallResponse>;
  const std::string& handle = request.recall_handle();
  const std::size_t at = handle.rfind('@');
  if (at == std::string::npos || handle.size() > kMaxHandleBytes) {
    return reply(refusal(invalidArgument(wire::quoted(handle) + " is no recall handle")));
  }
  Registrant* master = table_.master(handle.substr(at + 1));
  if (master == nullptr && !warm_) {
    return afterWarmUp<v1::RecallResponse>(std::move(reply), [this, request, onBehalf](auto later) {
      recall(request, std::move(later), onBehalf);
    });
  }
  if (master == nullptr) {
    return reply(refusal({ErrorCode::kUnavailable,
                          fmt::format("broker group {}, which has the message, has no master",
                                      wire::quoted(handle.substr(at + 1)))}));
  }
  Order order;
  *order.mutable_recall() = request;
  if (guarded_) *order.mutable_on_behalf() = onBehalf;
  master->ask(std::move(order), [reply = std::move(reply)](const Outcome& outcome) {
    v1::RecallResponse response = outcome.recall();
    if (outcome.has_error()) *response.mutable_error() = outcome.error();
    reply(std::move(response));
  });
}

void Directory::describeGroup(const std::string& name, Reply<v1::GroupResponse> reply) {
  if (!warm_) {
    return afterWarmUp<v1::GroupResponse>(
        std::move(reply), [this, name](auto later) { describeGroup(name, std::move(later)); });
  }
  std::vector<Registrant*> masters;
  for (const v1::Route& route : table_.brokers()) {
    Registrant* master = table_.master(route.broker());
    if (master != nullptr && !master->stalled()) masters.push_back(master);
  }
  if (masters.empty()) {
    return reply(wire::refusal<v1::GroupResponse>({ErrorCode::kUnavailable, "no master is up"}));
  }
  struct Poll {
    Reply<v1::GroupResponse> reply;
    std::size_t open;
    v1::GroupResponse response;
  };
  const auto poll = std::make_shared<Poll>(Poll{std::move(reply), masters.size()});
  Order order;
  order.set_describe_group(name);
  for (Registrant* master : masters) {
    master->ask(order, [poll](const Outcome& outcome) {
      if (!outcome.has_error()) {
        poll->response.clear_error();
        *poll->response.mutable_group()->mutable_settings() = outcome.group();
      } else if (poll->response.error().code() != v1::CODE_GROUP_NOT_FOUND) {
        *poll->response.mutable_error() = outcome.error();
      }
      if ((--poll->open == 0 || !outcome.has_error()) && poll->reply) {
        std::exchange(poll->reply, {})(poll->response);
      }
    });
  }
}

}  // namespace gantry::namesrv
