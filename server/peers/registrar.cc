#include "server/peers/registrar.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/base/logging.h"
#include "server/grpc/outgoing.h"
#include "wire/errors.h"
#include "wire/rules.h"

namespace gantry::rpc {
namespace {

constexpr std::int64_t kHeartbeatMs = 30'000;
constexpr std::int64_t kReopenMs = 200;
/// How long a start waits for the first name server, and from then on for the others.
constexpr std::int64_t kFirstAnswerMs = 3000;
constexpr std::int64_t kOtherAnswersMs = 250;
constexpr std::size_t kMaxQueuedBytes = 256 << 20;
constexpr std::int64_t kAnswerMs = 2500;
constexpr std::size_t kMaxQuestions = 16'384;

v1::RegisterResponse::Answer noNameServer() {
  const Error error(ErrorCode::kUnavailable, "none of this broker's name servers answers");
  v1::RegisterResponse::Answer answer;
  wire::toProto(error, *answer.mutable_route()->mutable_error());
  wire::toProto(error, *answer.mutable_recall()->mutable_error());
  return answer;
}

}  // namespace

struct Registrar::Link {
  using Stream = OutgoingStream<v1::RegisterRequest, v1::RegisterResponse>;

  GrpcLoop& loop;
  std::string address;
  std::int64_t expectedMs;  ///< When its first answer is overdue.
  std::shared_ptr<Stream> stream;
  bool reached = false;
  bool introduced = false;
  std::vector<v1::Replica> replicas;  ///< Not empty once it has the registration.
  std::int64_t dueMs = 0;             ///< When the next heartbeat or stream is due.
  std::string trouble;                ///< As last logged.
};

Registrar::Registrar(broker::Broker& broker)
    : broker_(broker),
      reporter_(broker, [this](const v1::RegisterRequest& change) { publish(change); }),
      settleByMs_(broker.steadyMs() + kFirstAnswerMs) {}

Registrar::~Registrar() = default;

void Registrar::connect(GrpcLoop& loop, const std::string& nameServer) {
  links_.push_back(std::make_unique<Link>(Link{
      .loop = loop, .address = nameServer, .expectedMs = broker_.steadyMs() + kFirstAnswerMs}));
}

void Registrar::withdraw() {
  links_.clear();
  for (const auto& [id, question] : std::exchange(questions_, {})) question.reply(noNameServer());
}

void Registrar::getRoute(const v1::GetRouteRequest& request, Reply<v1::GetRouteResponse> reply) {
  v1::RegisterRequest::Question question;
  *question.mutable_route() = request;
  // Asks all name servers, so that a frozen one costs no time.
  ask(std::move(question), links_.size(),
      [reply = std::move(reply)](const Answer& answer) { reply(answer.route()); });
}

void Registrar::recall(const v1::RecallRequest& request, Reply<v1::RecallResponse> reply,
                       const v1::OnBehalf& onBehalf) {
  v1::RegisterRequest::Question question;
  *question.mutable_recall() = request;
  *question.mutable_on_behalf() = onBehalf;
  ask(std::move(question), 1,
      [reply = std::move(reply)](const Answer& answer) { reply(answer.recall()); });
}

void Registrar::ping(std::function<void(std::int64_t askedMs)> then) {
  if (pong_ || std::exchange(pinging_, true)) return;
  getRoute({}, [this, then = std::move(then),
                askedMs = broker_.steadyMs()](const v1::GetRouteResponse& answer) {
    pinging_ = false;
    if (!answer.has_error()) pong_ = [then, askedMs] { then(askedMs); };
  });
}

void Registrar::ask(v1::RegisterRequest::Question question, std::size_t servers,
                    Reply<Answer> reply) {
  if (questions_.size() >= kMaxQuestions) return reply(noNameServer());
  question.set_id(++lastQuestion_);
  v1::RegisterRequest request;
  *request.mutable_question() = std::move(question);
  std::size_t asked = 0;
  for (auto link = links_.rbegin(); link != links_.rend() && asked < servers; ++link) {
    if (!(*link)->introduced) continue;
    send(**link, request);
    ++asked;
  }
  if (asked == 0) return reply(noNameServer());
  questions_.emplace(lastQuestion_,
                     Question{std::move(reply), broker_.steadyMs() + kAnswerMs, asked});
}

void Registrar::takeAnswer(const Link& link, Answer answer) {
  const auto found = questions_.find(answer.question());
  if (found == questions_.end()) return;
  if (--found->second.open > 0 && answer.route().has_error()) return;
  for (v1::Route& route : *answer.mutable_route()->mutable_routes()) {
    if (route.address().empty() && !route.masterless()) route.set_address(link.address);
  }
  questions_.extract(found).mapped().reply(std::move(answer));
}

void Registrar::announce(const v1::Replica& replica) {
  const auto fields = [](const v1::Replica& of) {
    return std::tuple(std::string_view(of.address()), of.id(), of.broker_id(), of.master(),
                      of.epoch(), of.elects());
  };
  if (replica_ && fields(*replica_) == fields(replica)) return;
  replica_ = replica;
  publish(announcement());
}

v1::RegisterRequest Registrar::announcement() const {
  v1::RegisterRequest request;
  if (replica_) *request.mutable_replica() = *replica_;
  *request.mutable_terms() = reporter_.terms();
  return request;
}

std::int64_t Registrar::poll() {
  if (links_.empty()) return kNever;
  std::int64_t idleMs = reporter_.poll();
  const std::int64_t nowMs = broker_.steadyMs();
  for (const auto& link : links_) {
    if (link->reached && !link->introduced && replica_) {
      link->introduced = true;
      reporter_.recite([&](const v1::RegisterRequest& topics) { send(*link, topics); });
      send(*link, announcement());
    }
    if (nowMs >= link->dueMs) {
      link->dueMs = nowMs + kHeartbeatMs;
      if (!link->stream) {
        open(*link);
      } else if (link->reached) {
        send(*link, {});
      }
    }
    if (!link->reached && link->trouble.empty() && nowMs >= link->expectedMs) {
      link->trouble = "it cannot be reached";
      logWarning(
          fmt::format("name server {} cannot be reached, and is tried again", link->address));
    }
    idleMs = std::min(idleMs, link->dueMs - nowMs);
  }
  while (!questions_.empty() && questions_.begin()->second.dueMs <= nowMs) {
    questions_.extract(questions_.begin()).mapped().reply(noNameServer());
  }
  if (!questions_.empty()) idleMs = std::min(idleMs, questions_.begin()->second.dueMs - nowMs);
  if (nowMs < settleByMs_) idleMs = std::min(idleMs, settleByMs_ - nowMs);
  if (tellGroup() || pong_) idleMs = 0;
  if (pong_) std::exchange(pong_, nullptr)();
  return idleMs;
}

bool Registrar::settled() const {
  return std::ranges::none_of(links_, [](const auto& link) { return link->replicas.empty(); }) ||
         broker_.steadyMs() >= settleByMs_;
}

void Registrar::open(Link& link) {
  link.stream = std::make_shared<Link::Stream>(
      link.loop, link.address, "/gantry.v1.RegistryService/Register",
      Link::Stream::Handlers{
          .onOpen = [&link] { link.reached = true; },
          .onMessage = [this, &link](const v1::RegisterResponse& news) { hear(link, news); },
          .onClosed = [this,
                       &link](const grpc::Status& status) { lose(link, status.error_message()); }});
}

void Registrar::hear(Link& link, const v1::RegisterResponse& response) {
  if (response.has_error()) return lose(link, response.error().message());
  std::ranges::stable_partition(links_, [&](const auto& other) { return other.get() != &link; });
  if (!response.replicas().empty()) {
    if (link.replicas.empty()) logInfo("registered with name server " + link.address);
    link.trouble.clear();
    link.replicas.assign(response.replicas().begin(), response.replicas().end());
    groupStale_ = true;
    settleByMs_ = std::min(settleByMs_, broker_.steadyMs() + kOtherAnswersMs);
  }
  if (response.has_brokers()) reporter_.meet(response.brokers());
  if (response.has_answer()) takeAnswer(link, response.answer());
  if (!response.has_order()) return;
  const auto report = [this, &link,
                       stream = std::weak_ptr(link.stream)](const namesrv::Outcome& outcome) {
    if (stream.expired()) return;
    v1::RegisterRequest request;
    *request.mutable_outcome() = outcome;
    send(link, request);
  };
  const namesrv::Order& order = response.order();
  const bool writes = order.has_create() || order.has_recall();
  if (!writes || order.has_on_behalf() || link.loop.access().authenticator.guard() == nullptr) {
    return reporter_.carryOut(order, report);
  }
  auto refusal = wire::refusal<namesrv::Outcome>(
      {ErrorCode::kPermissionDenied,
       fmt::format("name server {} has no ACL, so it cannot have this broker create a topic or "
                   "recall a message. Give it aclEnable too",
                   link.address)});
  refusal.set_order(order.id());
  report(refusal);
}

void Registrar::lose(Link& link, const std::string& why) {
  if (std::exchange(link.trouble, why) != why) {
    logWarning(
        fmt::format("not registered with name server {}: {}", link.address, wire::escaped(why)));
  }
  groupStale_ = groupStale_ || !link.replicas.empty();
  link.replicas.clear();
  link.stream.reset();
  link.reached = link.introduced = false;
  link.dueMs = broker_.steadyMs() + kReopenMs;
}

void Registrar::send(Link& link, const v1::RegisterRequest& request) {
  if (!link.stream) return;
  if (link.stream->queuedBytes() > kMaxQueuedBytes) return lose(link, "it has stopped reading");
  link.stream->write(request);
}

void Registrar::publish(const v1::RegisterRequest& request) {
  for (const auto& link : links_) {
    if (link->introduced) send(*link, request);
  }
}

bool Registrar::tellGroup() {
  if (!observer_ || !std::exchange(groupStale_, false)) return false;
  // Where name servers differ, the higher epoch counts, and then the later word.
  std::map<std::string_view, const v1::Replica*> byAddress;
  for (const auto& link : links_) {
    for (const v1::Replica& replica : link->replicas) {
      const v1::Replica*& best = byAddress[replica.address()];
      if (best == nullptr || replica.epoch() >= best->epoch()) best = &replica;
    }
  }
  v1::RegisterResponse all;
  for (const auto& [address, replica] : byAddress) *all.add_replicas() = *replica;
  if (std::exchange(toldGroup_, all.SerializeAsString()) == all.SerializeAsString()) return false;
  observer_({all.replicas().begin(), all.replicas().end()});
  return true;
}

}  // namespace gantry::rpc
