#pragma once

#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <utility>

#include "server/broker/journal/journal.h"
#include "test/simulation/auditor.h"
#include "test/simulation/history.h"

namespace gantry::simulation {

/// Between clients and replicas. While it is `faulty`, calls and answers are delayed, reordered and
/// lost, a call may arrive twice, and streams break.
class Network {
 public:
  template <typename Request, typename Response>
  class Stream;
  /// Runs exactly once. It gets nothing if the call has failed or timed out.
  template <typename Response>
  using OnAnswer = std::function<void(const std::optional<Response>&, History::Source)>;

  static constexpr std::int64_t kTimeoutMs = 1000;

  Network(testing::SimulatedGroup& group, History& history) : group_(group), history_(history) {}

  /// As a rule one that takes itself for the master, replaced or not.
  Replica& pick() {
    const std::size_t first = group_.below(group_.size());
    const bool any = group_.below(10) == 0;
    for (std::size_t i = 0; !any && i < group_.size(); ++i) {
      Replica& replica = group_[(first + i) % group_.size()];
      if (replica.leads()) return replica;
    }
    return group_[first];
  }

  template <typename Response>
  void call(Replica& replica, std::function<void(broker::Broker&, Reply<Response>)> make,
            OnAnswer<Response> onAnswer) {
    const auto awaiting = std::make_shared<OnAnswer<Response>>(std::move(onAnswer));
    const auto answer = [this, awaiting](const std::optional<Response>& response,
                                         History::Source from) {
      if (*awaiting && !closed) std::exchange(*awaiting, nullptr)(response, from);
    };
    group_.after(kTimeoutMs, [answer] { answer(std::nullopt, {}); });
    for (int copies = mishap() ? 2 : 1; copies > 0; --copies) {
      if (mishap()) continue;
      arrive(replica, [=, this, &replica] {
        if (!replica.up()) return group_.after(100, [answer] { answer(std::nullopt, {}); });
        make(replica.broker(), [=, this, &replica](Response response) {
          if (mishap()) return;
          group_.after(latencyMs(), [answer, response = std::move(response),
                                     from = sourceOf(replica)] { answer(response, from); });
        });
        replica.poll();
      });
    }
  }

  /// Ends the streams to a replica.
  void drop(const Replica& replica) {
    streams_.remove_if(
        [&](const std::shared_ptr<Breakable>& stream) { return stream->dropFrom(replica); });
  }

  bool faulty = false;
  /// Clients hear nothing more.
  bool closed = false;

 private:
  struct Breakable {
    virtual ~Breakable() = default;
    /// Returns whether the broker has let go of it.
    virtual bool dropFrom(const Replica& replica) = 0;
  };

  bool mishap() { return faulty && group_.below(25) == 0; }
  std::int64_t latencyMs() {
    if (mishap()) return static_cast<std::int64_t>(group_.below(3000));
    return group_.below(2) == 0 ? 0 : static_cast<std::int64_t>(group_.below(faulty ? 60 : 15));
  }
  History::Source sourceOf(Replica& replica) {
    // By the journal, since the node describes itself only after it has acted.
    const broker::Journal& journal = replica.broker().journal();
    const bool master = journal.writing() == broker::Journal::Writing::kToLog;
    return {history_.nextMoment(), master ? journal.state().epoch().number() : 0};
  }
  /// A frozen replica takes it once it has thawed.
  void arrive(Replica& replica, std::function<void()> event, std::int64_t waitMs = 0) {
    group_.after(waitMs + latencyMs(), [this, &replica, event = std::move(event)]() mutable {
      replica.up() && !replica.running() ? arrive(replica, std::move(event), 300) : event();
    });
  }

  testing::SimulatedGroup& group_;
  History& history_;
  std::list<std::shared_ptr<Breakable>> streams_;
};

/// Frames keep their order in each direction.
template <typename Request, typename Response>
class Network::Stream final : public StreamWriter<Response>,
                              public Breakable,
                              public std::enable_shared_from_this<Stream<Request, Response>> {
 public:
  using Accept = std::function<std::unique_ptr<StreamHandler<Request>>(
      broker::Broker&, std::shared_ptr<StreamWriter<Response>>)>;
  using OnFrame = std::function<void(const Response&, History::Source)>;

  Stream(Network& network, Replica& replica, Accept accept, OnFrame onFrame)
      : network_(network),
        replica_(replica),
        accept_(std::move(accept)),
        onFrame_(std::move(onFrame)) {}

  /// Whether the client knows it to be over.
  [[nodiscard]] bool ended() const { return ended_; }
  void send(Request request) {
    if (ended_ || network_.closed) return;
    if (network_.mishap() && network_.group_.below(8) == 0) return hangUp();
    requests_.push_back(std::move(request));
    network_.arrive(replica_, [self = this->shared_from_this()] { self->takeRequest(); });
  }
  /// The broker learns of it some time later, and may not get the last requests.
  void hangUp() {
    if (std::exchange(ended_, true)) return;
    if (onEnded) onEnded();
    network_.arrive(replica_, [self = this->shared_from_this()] {
      self->accept_ = nullptr;
      if (!self->handler_) return;
      self->handler_.reset();
      self->replica_.poll();
    });
  }

  std::function<void()> onEnded;  ///< Optional. Runs when ended() comes true.

  void write(Response response) override {
    if (!closed_) toClient(std::move(response));
  }
  [[nodiscard]] bool backlogged() const override { return false; }
  void close() override {
    if (!std::exchange(closed_, true)) toClient(std::nullopt);
  }

 private:
  bool dropFrom(const Replica& replica) override {
    if (&replica == &replica_ && handler_) {
      responses_.resize(network_.group_.below(responses_.size() + 1));
      close();
      handler_.reset();
    }
    return !handler_;
  }

  void takeRequest() {
    const Request request = std::move(requests_.front());
    requests_.pop_front();
    if (const Accept accept = std::exchange(accept_, nullptr); accept && replica_.up()) {
      handler_ = accept(replica_.broker(), this->shared_from_this());
      network_.streams_.push_back(this->shared_from_this());
    }
    if (!handler_) return close();
    handler_->read(request);
    replica_.poll();
  }

  void toClient(std::optional<Response> frame) {
    const History::Source from = frame ? network_.sourceOf(replica_) : History::Source();
    responses_.emplace_back(std::move(frame), from);
    network_.group_.after(network_.latencyMs(), [self = this->shared_from_this()] {
      if (self->responses_.empty()) return;
      const auto [response, source] = std::move(self->responses_.front());
      self->responses_.pop_front();
      if (!response) self->hangUp();
      if (!self->ended_ && !self->network_.closed) self->onFrame_(*response, source);
    });
  }

  Network& network_;
  Replica& replica_;
  Accept accept_;
  const OnFrame onFrame_;
  std::deque<Request> requests_;
  std::deque<std::pair<std::optional<Response>, History::Source>> responses_;
  std::unique_ptr<StreamHandler<Request>> handler_;
  bool closed_ = false;
  bool ended_ = false;
};

}  // namespace gantry::simulation
