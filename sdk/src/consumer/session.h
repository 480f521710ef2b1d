#pragma once

#include <absl/functional/any_invocable.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gantry/v1/consumer.pb.h"
#include "sdk/src/consumer/leased_batch.h"
#include "sdk/src/consumer/remote_reader.h"
#include "sdk/src/consumer/session_board.h"
#include "sdk/src/consumer/start_rule.h"
#include "sdk/src/routing/router.h"
#include "sdk/src/runtime/runtime.h"

namespace gantry::sdk {

/// One member's Subscribe stream for one topic on one broker group, across reconnections and
/// changes of master: it joins, pings, notices silence, and repeats settlements until the broker
/// confirms them. Without a master it joins a slave that will have it. A subclass decides what to
/// do with deliveries. It lives on the event loop, and keeps itself alive from start() until it
/// ends.
class Session : public std::enable_shared_from_this<Session> {
 public:
  struct Setup {
    v1::Membership membership;
    std::string broker;
    StartRule startRule;
    std::shared_ptr<Router> router;
    std::shared_ptr<SessionBoard> board;
    std::size_t chainLength = 1;  ///< For unordered deliveries.
  };

  explicit Session(Setup setup);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  virtual ~Session() = default;

  void start();
  /// Any thread may call membership() and broker().
  [[nodiscard]] const v1::Membership& membership() const { return setup_.membership; }
  [[nodiscard]] const std::string& broker() const { return setup_.broker; }
  /// Whether the session ended because the topic's route no longer names its broker group.
  [[nodiscard]] bool unrouted() const { return unrouted_; }

 protected:
  using Confirmation = absl::AnyInvocable<void(const Status&)>;
  enum class Parting {
    kRelease,  ///< The unsettled messages were not tried.
    kBreak,    ///< Some listener calls still run, so the broker must count an attempt.
  };

  virtual void onDelivery(std::shared_ptr<LeasedBatch> batch) = 0;
  /// The stream is gone, and held() is false for all that it delivered.
  virtual void onLost() = 0;
  /// Called at start() and a few times a second.
  virtual void onTick() = 0;
  /// The broker has confirmed every settlement.
  virtual void onConfirmed() {}
  /// Whether the application is still at work on messages of a lost stream. Joining ends their
  /// leases, so the session waits: briefly, or with an orderly listener for as long as it takes.
  [[nodiscard]] virtual bool finishing() const = 0;

  void setCredit(std::size_t messages, std::size_t bytes);
  [[nodiscard]] std::size_t credit() const { return credit_.messages(); }
  /// `done` is called once: when these and all earlier settlements are committed, or with
  /// kStaleLease if some of these came too late, or when the session ends.
  void settle(std::vector<v1::Settlement> settlements, Confirmation done = nullptr);
  [[nodiscard]] bool allConfirmed() const { return unconfirmed_.empty(); }
  [[nodiscard]] Clock::duration roundTrip() const { return roundTrip_; }
  /// Ends the session once the broker has confirmed, or after `requestTimeout`.
  void leave(Parting parting);

  Runtime& runtime_;

 private:
  enum class State { kWaiting, kConnecting, kJoining, kLive, kEnded };
  struct Unconfirmed {
    v1::SubscribeRequest request;
    bool continued = false;  ///< The next frame belongs to the same settle().
    bool stale = false;
    Confirmation done;
  };

  [[nodiscard]] bool writable() const {
    return state_ == State::kJoining || state_ == State::kLive;
  }
  void connectAfter(std::chrono::milliseconds delay);
  [[nodiscard]] bool orderly() const {
    return membership().order() == v1::ORDER_KEY || membership().order() == v1::ORDER_QUEUE;
  }
  void connect();
  void openStream();
  void followMaster();
  void checkReplica(Deadline now);
  void join();
  void tick();
  void receive(v1::SubscribeResponse& response);
  void receiveJoined(const v1::SubscribeResponse::Joined& joined);
  void receiveDelivery(v1::Delivery& delivery);
  void receiveSettled(const v1::SubscribeResponse::Settled& settled);
  void accept(const v1::Delivery& delivery, std::shared_ptr<const ReceivedBatch> messages);
  /// `announced`: the broker or the routes said so, as they do in a planned change of master.
  void lose(const Error& error, bool announced = false);
  void awaitRights(const Error& denial);
  void noteSetback(const Error& error);
  void refreshRoute();
  void closeStream(State next);
  void end(const Error& reason);
  void failUnconfirmed(const Error& error);
  [[nodiscard]] Error staleError() const;

  const Setup setup_;
  const SessionBoard::Seat seat_;
  const std::shared_ptr<RemoteReader> remote_;
  State state_ = State::kWaiting;
  bool unrouted_ = false;

  Router::Watch watch_;
  ChannelPtr master_;  ///< `master_` and `epoch_` date from the start of the round.
  std::uint64_t epoch_ = 0;
  std::deque<ChannelPtr> round_;  ///< The replicas that are left to try.
  bool hasChoice_ = false;        ///< The round began with several replicas.
  ChannelPtr replica_;            ///< At the other end of the stream.
  bool refreshing_ = false;

  bool fetches_ = true;
  std::optional<Parting> parting_;
  std::shared_ptr<Stream> stream_;
  std::shared_ptr<LeaseTerm> term_;
  v1::Order order_ = v1::ORDER_NONE;
  v1::Credit credit_;
  std::deque<Unconfirmed> unconfirmed_;
  std::uint64_t lastSettleId_ = 0;
  std::chrono::milliseconds timeout_{setup_.membership.timeout_ms()};
  Deadline lastPing_;  ///< The join counts as a ping.
  Deadline lastHeard_;
  Clock::duration roundTrip_{0};
  Deadline lostAt_ = runtime_.now();  ///< When the session was last live.
  Deadline finishBy_ = Deadline::min();
  int setbacks_ = 0;      ///< Rounds that have failed since the session was last live.
  bool planned_ = false;  ///< The last loss of a live stream was announced.
  bool warned_ = false;
  bool denied_ = false;  ///< A denial has been logged since the session was last live.
  bool late_ = false;    ///< An attempt to join has failed.
  Timer tickTimer_;
  Timer stepTimer_;  ///< The next attempt to connect, or the end of the wait to leave.
};

}  // namespace gantry::sdk
