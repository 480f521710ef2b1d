#include "server/ha/node.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/base/logging.h"
#include "server/broker/journal/damage_advice.h"
#include "server/ha/election.h"
#include "server/ha/follow_stream.h"
#include "server/ha/static_leader.h"
#include "wire/errors.h"
#include "wire/rules.h"

namespace gantry::ha {
namespace {

using broker::ServingMode;

/// How long a slave is without a master before it delivers messages itself. An election is given
/// time.
constexpr std::int64_t kMasterlessAfterMs = 1000;
constexpr std::int64_t kElectedMasterlessAfterMs = 5000;
constexpr std::int64_t kHandoverMs = 3000;
constexpr std::int64_t kPromotionMs = 6000;
constexpr std::int64_t kForgettingMs = 6000;
/// Between a damaged master's attempts to hand over, each of which holds up its clients.
constexpr std::int64_t kYieldPauseMs = 30'000;

void answer(const Reply<v1::Done>& reply, const Status& status) {
  if (reply) reply(status ? v1::Done() : wire::refusal<v1::Done>(status.error()));
}

/// At any time a node has a Master, a Follower, or a LeaderGrant that waits for the broker to be
/// reopened.
class ReplicaNode final : public Node {
 public:
  ReplicaNode(const Options& options, Environment environment)
      : options_(options),
        address_(std::move(environment.address)),
        broker_(environment.broker),
        reserve_(environment.files, broker_.options().dataDirectory / store::kReserveFileName,
                 /*bytes=*/0),
        identity_(reserve_, broker_.options().dataDirectory / "commitlog", environment.seed),
        healing_(broker_, environment.files, environment.background, options.scrubBytesPerSecond),
        context_{options_,
                 address_,
                 broker_,
                 environment.background,
                 environment.network,
                 identity_,
                 healing_,
                 environment.coordinator != nullptr,
                 environment.hasNameServers},
        highestEpoch_(context_.epoch().number()),
        tick_(broker_.alarms(), Timeline::kSteady, [this] { ticked_ = true; }) {
    if (environment.coordinator != nullptr) {
      leaderPolicy_ = &election_.emplace(context_, *environment.coordinator, ~environment.seed);
    } else {
      leaderPolicy_ = &staticLeader_.emplace(context_, environment.files, ~environment.seed);
    }
    follower_.emplace(context_, highestEpoch_);
    identity_.noticeTear();
  }

  Status loadIdentity() { return identity_.load(context_.log().id(), fragile()); }

  /// Tries to open a blank journal's log without its lost tail. The node is then of no further use.
  void openWithoutTail() {
    const std::uint64_t logId = staticLeader_ ? staticLeader_->rosterFile().crashedWithSlave() : 0;
    if (logId != 0) healing_.openWithoutTail(logId);
  }

  /// For a blank journal. Fails unless another replica can be expected to lead.
  Status awaitHealing(bool alone) {
    const Error refusal =
        broker::refusalToStart(*healing_.damage(), broker_.options().dataDirectory);
    if (alone) return refusal;
    watchForDamage();
    const v1::Epoch last = healing_.lastEpoch();
    const bool replaced = last.appointed() && last.master() != identity_.stored();
    if (election_ || options_.role == Role::kSlave || replaced) return {};
    return Error(refusal.code(),
                 refusal.message() +
                     ". If it has a slave, rather run `gantry cluster promote` on that, and start "
                     "this broker with brokerRole=SLAVE: it then heals");
  }

  std::int64_t poll() override {
    steer();  // First, so that what slaves have confirmed is delivered in this round.
    broker_.poll();
    steer();
    if (!health()) return kNever;
    if (context_.storage().viewsDamaged()) return kTickMs;  // No alarm rings until the rebuild.
    const bool upgrading = context_.journal().state().formatLevel() < broker::kNewestFormatLevel;
    if (!master_ || master_->hasSlaves() || election_ || handover_ || forgetting_ || upgrading ||
        awaitsPredecessor()) {
      tick_.armNoLaterThan(context_.nowMs() + kTickMs);
    }
    return broker_.alarms().msUntilNext();
  }

  [[nodiscard]] const Status& health() const override {
    if (!failure_) return failure_;
    const Status& broker = broker_.health();
    return !broker && context_.storage().viewsDamaged() ? failure_ : broker;
  }
  [[nodiscard]] bool settled() const override {
    return master_ || (follower_ && follower_->hasMaster());
  }

  [[nodiscard]] Status checkReady() const override {
    const bool serves = master_ ? broker_.replica().mode() == ServingMode::kMaster : settled();
    if (!serves || leaving_) return Error(ErrorCode::kUnavailable, refusalText());
    if (master_) return {};
    const Status eligible = follower_->inSync()
                                ? leaderPolicy_->checkEligible()
                                : Error(ErrorCode::kUnavailable, "it is still catching up");
    if (eligible) return {};
    return Error(ErrorCode::kUnavailable,
                 fmt::format("{}, but {}", refusalText(), eligible.error().message()));
  }

  void leave() override {
    if (follower_) follower_->aim("");
    leaderPolicy_->leave();
    if (std::exchange(leaving_, true) || !master_ || handover_) return;
    const auto successor = election_ ? master_->chooseSuccessor("") : Result<std::uint64_t>(0);
    handover_ = {successor ? *successor : 0, context_.nowMs() + kHandoverMs};
  }
  [[nodiscard]] bool left() const override { return leaving_ && !handover_; }

  Status close() override {
    Status closed = broker_.close();
    if (closed) closed = failure_;
    if (closed && master_ && staticLeader_) staticLeader_->close();
    return closed ? identity_.close() : closed;
  }

  void sawView(const std::optional<Coordinator::View>& view) override { election_->saw(view); }
  void sawReplicas(const std::vector<v1::Replica>& replicas) override {
    staticLeader_ ? staticLeader_->saw(replicas) : election_->saw(replicas);
  }
  [[nodiscard]] bool needsNameServer() const override {
    return master_ && master_->needsNameServer();
  }
  void heardNameServer(std::int64_t askedMs) override {
    if (master_) master_->heardNameServer(askedMs);
  }
  [[nodiscard]] const v1::Replica& replica() const override { return replica_; }

  void locate(v1::Route& route) const override {
    const bool follows = follower_ && follower_->hasMaster();
    // A slave that has yet to reach a new master still knows where it is.
    const std::string& master = follows ? follower_->master() : leaderPolicy_->masterAddress();
    std::vector<std::string> others = leaderPolicy_->replicas();
    const bool up = follows || std::ranges::count(others, master) > 0;
    if (!master_ && up) route.set_address(master);
    route.set_masterless(!master_ && !up);
    route.set_epoch(highestEpoch_);
    route.set_elects(context_.elects);
    others.push_back(address_);
    std::erase(others, master_ ? address_ : route.address());
    std::ranges::sort(others);
    route.mutable_slaves()->Add(others.begin(), std::unique(others.begin(), others.end()));
  }

  std::unique_ptr<StreamHandler<v1::FollowRequest>> follow(
      std::shared_ptr<Feed::Writer> peer) override {
    return std::make_unique<FollowStream>(
        peer, [this, peer](const v1::FollowRequest::Hello& hello) { return admit(hello, peer); });
  }

  void describeReplica(const v1::DescribeReplicaRequest& /*request*/,
                       Reply<v1::DescribeReplicaResponse> reply) override {
    v1::DescribeReplicaResponse response;
    *response.mutable_replica() = replica_;
    response.set_log_end(raw(context_.log().end()));
    const std::string damage = healing_.trouble();
    const std::string rest = trouble();
    response.set_trouble(damage + (damage.empty() || rest.empty() ? "" : "; ") + rest);
    response.set_diverged(follower_ && follower_->diverged());
    if (master_) master_->describe(response);
    reply(std::move(response));
  }

  void transfer(const v1::TransferRequest& request, Reply<v1::Done> reply) override {
    if (!master_ || handover_ || leaving_) {
      return answer(reply, Error(ErrorCode::kUnavailable, refusalText()));
    }
    const Result<std::uint64_t> successor = master_->chooseSuccessor(request.to());
    if (!successor) return answer(reply, successor.error());
    handover_ = {*successor, context_.nowMs() + kHandoverMs, std::move(reply)};
  }

  void promote(const v1::PromoteRequest& request, Reply<v1::Done> reply) override {
    const Status possible = checkPromotion(request);
    const Status forced = possible && !master_ ? leaderPolicy_->force() : possible;
    if (!forced) return answer(reply, forced);
    if (master_) master_->trust();
    promotion_ = {request.alone(), context_.nowMs() + kPromotionMs, std::move(reply)};
  }

  void rejoin(const v1::RejoinRequest& /*request*/, Reply<v1::Done> reply) override {
    if (!follower_ || !follower_->diverged()) {
      return answer(reply, Error(ErrorCode::kConflict,
                                 fmt::format("the replica at {} has not diverged", address_)));
    }
    follower_->allowLoss();
    answer(reply, {});
  }

  void forget(const v1::ForgetRequest& request, Reply<v1::Done> reply) override {
    if (!master_ || leaving_) return answer(reply, Error(ErrorCode::kUnavailable, refusalText()));
    const Status begun = forgetting_
                             ? Error(ErrorCode::kUnavailable, "another replica is being forgotten")
                             : master_->forget(request.address());
    if (!begun) return answer(reply, begun);
    forgetting_ = {request.address(), context_.nowMs() + kForgettingMs, std::move(reply)};
  }

 private:
  /// A master finishes its calls, lets its slaves catch up, and names `successor` unless that is 0.
  struct Handover {
    std::uint64_t successor = 0;
    std::int64_t deadlineMs = 0;
    Reply<v1::Done> reply;
    bool drained = false;
  };
  struct Promotion {
    bool alone = false;
    std::int64_t deadlineMs = 0;
    Reply<v1::Done> reply;
  };
  struct Forgetting {
    std::string address;
    std::int64_t deadlineMs = 0;
    Reply<v1::Done> reply;
  };

  void steer() {
    if (!health() || left() || !mendJournal()) return;
    watchForDamage();
    if (election_) election_->announce(settled(), highestEpoch_);
    if (master_) steerMaster();
    if (follower_) steerFollower();
    if (grant_) lead();
    if (!health()) return;
    if (servesFromMs_ && context_.nowMs() >= *servesFromMs_) servesFromMs_.reset();
    if (promotion_) finishPromotion();
    if (forgetting_) finishForgetting();
    if (loan_) steerLoan();
    applyMode();
    if (master_) master_->advance();
    if (follower_) failure_ = follower_->poll();
    describeSelf();
  }

  /// Whether this master has been promoted, and its predecessor's lease may not have ended.
  [[nodiscard]] bool awaitsPredecessor() const { return master_ && servesFromMs_.has_value(); }

  [[nodiscard]] bool fragile() const {
    return election_ && broker_.options().flushMode == broker::FlushMode::kAsync;
  }

  /// Opens the journal again, as a restart would, if that rebuilds damaged views or shows that the
  /// log is incomplete. Returns whether the journal is fit to go on with.
  bool mendJournal() {
    const bool rebuilds = context_.storage().viewsDamaged();
    if (!rebuilds && (master_ || !context_.log().lacksFile())) return true;
    if (master_) stepDown();
    grant_.reset();
    follower_.emplace(context_, highestEpoch_);
    broker_.replica().setMode(ServingMode::kReplica,
                              "the broker is recovering from damage to its files");
    describeSelf();
    if (!broker_.replica().reopen(std::nullopt) || !health()) return false;
    follower_.emplace(context_, highestEpoch_);  // Its time without a master starts now.
    identity_.noticeTear();
    healing_.cut();
    return true;
  }

  void watchForDamage() {
    if (healing_.poll()) {
      identity_.disown(fragile());
      highestEpoch_ = std::max(highestEpoch_, healing_.lastEpoch().number());
    }
    // A master heals as a slave, which it cannot be without an id.
    if (!master_ || healing_.damage() == nullptr || handover_ || leaving_ || identity_.id() == 0 ||
        context_.nowMs() < nextYieldMs_) {
      return;
    }
    if (const Result<std::uint64_t> successor = master_->chooseSuccessor("")) {
      logWarning("this master hands over to a slave, so that its log can heal");
      handover_ = {*successor, context_.nowMs() + kHandoverMs};
      nextYieldMs_ = context_.nowMs() + kYieldPauseMs;
    }
  }

  void steerMaster() {
    if (handover_) steerHandover();
    // Twice: the master must see the latest roster first, and its proposal should not wait.
    bool renewed = leaderPolicy_->renew(*master_);
    if (renewed) {
      master_->review();
      renewed = leaderPolicy_->renew(*master_);
    }
    if (!renewed) stepDown();
  }

  void steerHandover() {
    Handover& handover = *handover_;
    handover.drained |= broker_.replica().mode() == ServingMode::kReplica ||
                        (broker_.replica().mode() == ServingMode::kDrainingMaster &&
                         !context_.replicatedLog().hasWaiters());
    const bool still = broker_.replica().mode() == ServingMode::kReplica;
    if (still && handover.successor == 0 && master_->slavesHaveAll()) {
      handover_.reset();
    } else if (context_.nowMs() >= handover.deadlineMs) {
      endHandover(Error(ErrorCode::kDeadlineExceeded,
                        "the successor did not catch up, or etcd did not answer, in time"));
    } else if (still && master_->hasAll(handover.successor)) {
      leaderPolicy_->handOver(*master_, handover.successor);
    }
  }

  void endHandover(const Status& outcome) {
    if (handover_) answer(std::exchange(handover_, std::nullopt)->reply, outcome);
  }

  void stepDown() {
    logInfo(fmt::format("stepping down as master of epoch {}", context_.epoch().number()));
    master_.reset();
    follower_.emplace(context_, highestEpoch_);
    endHandover({});
    applyMode();
    context_.replicatedLog().follow();
  }

  void steerFollower() {
    if (leaving_) return;
    highestEpoch_ = std::max(highestEpoch_, leaderPolicy_->settledEpoch());
    if (!context_.storage().blank) grant_ = leaderPolicy_->claim(*follower_, highestEpoch_);
    if (grant_) return follower_.reset();
    follower_->aim(leaderPolicy_->masterAddress());
    if (ticked_) broker_.replica().redirectReads(address_, raw(context_.journal().committed()));
  }

  void lead() {
    const LogOffset end = context_.log().end();
    if (context_.storage().unloggedChanges) {
      applyMode();
      if (!broker_.replica().reopen(std::nullopt) || !health()) return;
    }
    if (context_.storage().blank || context_.log().end() < end) {
      identity_.noticeTear();
      grant_.reset();
      follower_.emplace(context_, highestEpoch_);
      return watchForDamage();
    }
    identity_.prove();
    highestEpoch_ = grant_->epoch.number();
    if (identity_.id() != 0) {
      logInfo(fmt::format("master of broker group {} in epoch {}, from log offset {}",
                          context_.group(), highestEpoch_, raw(context_.log().end())));
    }
    broker_.replica().redirectReads("", 0);
    context_.replicatedLog().lead(std::move(grant_->epoch));
    master_.emplace(context_, std::move(grant_->roster));
    if (grant_->forced) master_->trust();
    if (grant_->waitMs > 0) servesFromMs_ = context_.nowMs() + grant_->waitMs;
    grant_.reset();
    steerMaster();
  }

  [[nodiscard]] Status checkPromotion(const v1::PromoteRequest& request) const {
    const auto conflict = [](std::string why) {
      return Error(ErrorCode::kConflict, std::move(why));
    };
    if (promotion_ || leaving_) return conflict("the replica is being promoted, or is stopping");
    if (request.alone() && election_) {
      return conflict("a group that elects takes sends alone only with minInSyncReplicas=1");
    }
    if (master_) return {};
    if (context_.storage().blank) return conflict(healing_.trouble());
    if (context_.logEmpty()) return conflict("the replica's log is empty");
    if (!follower_ || !follower_->hasMaster()) return {};
    return conflict(fmt::format("the master at {} is alive. Use `gantry cluster transfer`",
                                wire::quoted(follower_->master())));
  }

  void finishPromotion() {
    if (master_ ? awaitsPredecessor() : context_.nowMs() < promotion_->deadlineMs) return;
    const Promotion promotion = *std::exchange(promotion_, std::nullopt);
    if (master_ && promotion.alone) master_->goAlone();
    answer(promotion.reply, master_ ? Status()
                                    : Error(ErrorCode::kDeadlineExceeded,
                                            "etcd did not answer, or another replica was elected"));
  }

  void finishForgetting() {
    const bool done = master_ && !master_->knows(forgetting_->address);
    if (!done && master_ && context_.nowMs() < forgetting_->deadlineMs) return;
    const Forgetting ended = *std::exchange(forgetting_, std::nullopt);
    if (done) logInfo(fmt::format("forgot the slave at {}", wire::quoted(ended.address)));
    answer(ended.reply,
           done ? Status()
                : Error(ErrorCode::kDeadlineExceeded,
                        "etcd did not answer, the master changed, or the in-sync set needs the "
                        "slave until another has caught up. See `gantry cluster show`"));
  }

  /// Answers a master that checks its log. Records are sent only while this replica is no master
  /// and has none, so that its log stands still.
  Result<std::shared_ptr<Feed>> lend(std::shared_ptr<Feed::Writer> peer) {
    if (context_.logEmpty()) return Error(ErrorCode::kUnavailable, "it has no log to show");
    auto feed = std::make_shared<Feed>(context_, std::move(peer));
    if (settled()) {
      feed->end(welcomeOf(context_));
    } else {
      if (loan_) loan_->end(welcomeOf(context_));  // Only one master copies at a time.
      loan_ = feed;
    }
    return feed;
  }

  void steerLoan() {
    if (settled() || context_.logEmpty()) {
      loan_->end(wire::refusal<v1::FollowResponse>({ErrorCode::kConflict, "it has a master now"}));
    }
    loan_->poll(/*inSync=*/false);
    if (!loan_->open()) loan_.reset();
  }

  [[nodiscard]] ServingMode fittingMode() const {
    if (master_) {
      if (master_->stalled() || awaitsPredecessor()) return ServingMode::kReplica;
      if (handover_) {
        return handover_->drained || !master_->takesSends() ? ServingMode::kReplica
                                                            : ServingMode::kDrainingMaster;
      }
      if (leaving_) return ServingMode::kReplica;
      return master_->takesSends() ? ServingMode::kMaster : ServingMode::kMasterNoSends;
    }
    const bool masterless =
        follower_ && !follower_->hasMaster() && !follower_->diverged() && !context_.logEmpty() &&
        !leaderPolicy_->checking() &&
        follower_->silenceMs() >= (election_ ? kElectedMasterlessAfterMs : kMasterlessAfterMs);
    return masterless ? ServingMode::kMasterless : ServingMode::kReplica;
  }

  void applyMode() {
    const ServingMode mode = fittingMode();
    const bool sameStanding = std::exchange(wasSettled_, settled()) == settled();
    if (mode == broker_.replica().mode() && sameStanding && !std::exchange(ticked_, false)) return;
    // A follower logs its own failures.
    const std::string news = master_ ? master_->trouble() : obstacle();
    if (!news.empty() && news != loggedTrouble_) logWarning(news);
    loggedTrouble_ = news;
    broker_.replica().setMode(mode, refusalText());
  }

  [[nodiscard]] std::string obstacle() const {
    const bool lasting =
        follower_ && !follower_->hasMaster() && follower_->silenceMs() >= kMasterlessAfterMs;
    return lasting ? leaderPolicy_->obstacle() : "";
  }

  [[nodiscard]] std::string trouble() const {
    if (master_) return master_->trouble();
    const std::string cause = obstacle();
    return (follower_ ? follower_->trouble() : "") + (cause.empty() ? "" : "; " + cause);
  }

  [[nodiscard]] std::string refusalText() const {
    if (leaving_) return "the broker is stopping";
    if (handover_) return fmt::format("the master at {} is handing over to a slave", address_);
    if (awaitsPredecessor()) return fmt::format("{} is about to become the master", address_);
    if (master_) return master_->trouble();
    if (!follower_) return fmt::format("{} is about to become the master", address_);
    if (!settled()) return fmt::format("{} is not a master: {}", address_, trouble());
    return fmt::format("{} is a slave of the master at {}", address_,
                       wire::quoted(follower_->master()));
  }

  void describeSelf() {
    if (replica_.address().empty()) {
      replica_.set_broker(context_.group());
      replica_.set_address(address_);
      replica_.set_elects(context_.elects);
    }
    replica_.set_id(identity_.id());
    replica_.set_master(master_.has_value());
    replica_.set_broker_id(leaderPolicy_->brokerId(master_.has_value()));
    replica_.set_epoch(highestEpoch_);
  }

  Result<std::shared_ptr<Feed>> admit(const v1::FollowRequest::Hello& hello,
                                      std::shared_ptr<Feed::Writer> peer) {
    if (hello.broker() != context_.group()) {
      return Error(ErrorCode::kInvalidArgument,
                   fmt::format("it is of broker group {}, not of {}", context_.group(),
                               wire::quoted(hello.broker())));
    }
    if (hello.has_elects() && hello.elects() != context_.elects) {
      return Error(ErrorCode::kConflict, mixedGroup(address_, hello.elects()));
    }
    if (hello.inquiry()) return lend(std::move(peer));
    if (!master_) return Error(ErrorCode::kUnavailable, "it is not a master");
    leaderPolicy_->heardOf(hello.epoch());
    Result<std::shared_ptr<Feed>> feed = master_->admit(hello, std::move(peer));
    if (feed && staticLeader_ && health()) {
      if (std::optional<v1::Epoch> epoch = staticLeader_->epochForSlaves()) {
        highestEpoch_ = epoch->number();
        context_.replicatedLog().lead(std::move(*epoch));
      }
    }
    return feed;
  }

  const Options options_;
  const std::string address_;
  broker::Broker& broker_;
  store::Reserve reserve_;  ///< So that the identity can be saved on a full disk.
  Identity identity_;
  Healing healing_;
  const Context context_;
  std::uint64_t highestEpoch_;
  std::optional<StaticLeader> staticLeader_;
  std::optional<Election> election_;
  LeaderPolicy* leaderPolicy_ = nullptr;

  std::optional<Master> master_;
  std::optional<Follower> follower_;
  std::optional<LeaderGrant> grant_;
  std::optional<Handover> handover_;
  std::optional<Promotion> promotion_;
  std::optional<Forgetting> forgetting_;
  std::shared_ptr<Feed> loan_;  ///< Feeds a master that copies back what it has lost.
  bool leaving_ = false;
  std::int64_t nextYieldMs_ = kLongAgo;
  std::optional<std::int64_t> servesFromMs_;

  Status failure_;
  v1::Replica replica_;
  std::string loggedTrouble_;
  bool wasSettled_ = false;
  bool ticked_ = true;
  Alarm tick_;
};

}  // namespace

Result<std::unique_ptr<Node>> Node::start(const Options& options, Environment environment) {
  const bool alone = environment.coordinator == nullptr && !environment.hasNameServers;
  broker::Broker& host = environment.broker;
  if (host.replica().log().storage().blank && !alone)
    ReplicaNode(options, environment).openWithoutTail();
  if (!host.health()) return host.health().error();
  const bool blank = host.replica().log().storage().blank;
  auto node = std::make_unique<ReplicaNode>(options, std::move(environment));
  Status fit;
  if (blank) {
    fit = node->awaitHealing(alone);
  } else if (!alone) {
    fit = node->loadIdentity();
  }
  if (!fit) return fit.error();
  node->poll();
  return node;
}

}  // namespace gantry::ha
