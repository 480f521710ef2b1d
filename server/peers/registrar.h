#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/namesrv/reporter.h"

namespace gantry::rpc {

class GrpcLoop;

/// Keeps a broker registered: it has a stream to each name server, and reopens it for ever. It
/// lives on the loop's thread.
class Registrar {
 public:
  using GroupObserver = std::function<void(const std::vector<v1::Replica>&)>;

  explicit Registrar(broker::Broker& broker);
  ~Registrar();

  void connect(GrpcLoop& loop, const std::string& nameServer);
  /// Takes the broker out of all routes. Call it before the port is shut down.
  void withdraw();
  /// Sets what is registered. Nothing is registered before the first call. It is cheap if nothing
  /// has changed.
  void announce(const v1::Replica& replica);
  /// As last announced.
  [[nodiscard]] std::string address() const { return replica_ ? replica_->address() : ""; }
  [[nodiscard]] bool isMaster() const { return replica_ && replica_->master(); }
  /// `observer` gets the replicas of this broker's group, itself included, by address: all that
  /// any name server in reach lists, so none while none is. It runs within poll(), after the first
  /// answer and at each change.
  void onGroup(GroupObserver observer) { observer_ = std::move(observer); }
  /// Asks all name servers for a sign of life, unless the last such question is open. If one
  /// answers, `then` gets the time of the question, within poll() and after the observer has been
  /// given all that this name server said before.
  void ping(std::function<void(std::int64_t askedMs)> then);

  /// getRoute() and recall() ask the name servers, so they cover the whole cluster. A master's
  /// address is never empty.
  void getRoute(const v1::GetRouteRequest& request, Reply<v1::GetRouteResponse> reply);
  void recall(const v1::RecallRequest& request, Reply<v1::RecallResponse> reply,
              const v1::OnBehalf& onBehalf);

  /// Call it after each of the broker's polls. Returns how many milliseconds may pass before the
  /// next one.
  std::int64_t poll();
  /// Whether every name server has the registration, or the wait for the others has become
  /// pointless.
  [[nodiscard]] bool settled() const;

 private:
  struct Link;
  using Answer = v1::RegisterResponse::Answer;
  struct Question {
    Reply<Answer> reply;
    std::int64_t dueMs;
    std::size_t open;  ///< How many name servers have yet to answer.
  };

  void open(Link& link);
  void hear(Link& link, const v1::RegisterResponse& response);
  /// Asks at most `servers` name servers, and replies with the first answer that is no error.
  void ask(v1::RegisterRequest::Question question, std::size_t servers, Reply<Answer> reply);
  void takeAnswer(const Link& link, Answer answer);
  void lose(Link& link, const std::string& why);
  void send(Link& link, const v1::RegisterRequest& request);
  void publish(const v1::RegisterRequest& request);
  [[nodiscard]] v1::RegisterRequest announcement() const;
  bool tellGroup();

  broker::Broker& broker_;
  namesrv::Reporter reporter_;
  std::vector<std::unique_ptr<Link>> links_;  ///< The most recently heard comes last.
  std::optional<v1::Replica> replica_;
  GroupObserver observer_;
  bool groupStale_ = false;
  std::optional<std::string> toldGroup_;
  std::int64_t settleByMs_;
  std::map<std::uint64_t, Question> questions_;  ///< By id, so the oldest is first.
  std::uint64_t lastQuestion_ = 0;
  bool pinging_ = false;
  std::function<void()> pong_;  ///< The answered ping's callback, for the next poll().
};

}  // namespace gantry::rpc
