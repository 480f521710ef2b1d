#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "gantry/v1/admin.pb.h"
#include "gantry/v1/consumer.pb.h"
#include "gantry/v1/producer.pb.h"
#include "gantry/v1/route.pb.h"
#include "gantry/v1/trace.pb.h"
#include "gantry/v1/transaction.pb.h"
#include "server/base/alarm.h"
#include "server/base/calls.h"
#include "server/broker/checker.h"
#include "server/broker/environment.h"
#include "server/broker/idle_state.h"
#include "server/broker/options.h"
#include "server/model/actor.h"

namespace gantry::broker {

class Consumers;
class GzipSizes;
class Journal;
class MetricsSnapshot;
struct LogCut;

/// What a broker does for clients. It refuses the rest with kUnavailable.
enum class ServingMode {
  kReplica,         ///< Reads by offset and queries.
  kMasterless,      ///< Also lends to unordered groups, and remembers that only in memory.
  kMaster,          ///< Everything.
  kMasterNoSends,   ///< All but sends, recalls and decisions.
  kDrainingMaster,  ///< Finishes the calls that it has. Only reads are still taken.
};

/// All that a broker does, free of any transport. Each call means what its namesake in
/// proto/gantry/v1 does. A request need only live for the call.
///
/// One thread owns it, and calls poll() after every event. Stream handlers and enlistments must be
/// destroyed before it is, and no background task may be left by then.
class Broker {
 public:
  /// Recovers the data directory, which the caller must have locked. It starts as a kReplica.
  static Result<std::unique_ptr<Broker>> open(Options options, Environment environment);
  /// The same for a broker that an ha::Node will run. If the log is damaged, now or at a reopen(),
  /// its journal is blank and it serves nothing. The node then heals it or refuses to start.
  static Result<std::unique_ptr<Broker>> openReplica(Options options, Environment environment);
  ~Broker();

  /// Does what is due, and returns how many milliseconds may pass before the next call.
  std::int64_t poll();
  /// Once this fails, nothing more is answered and the broker must be stopped.
  [[nodiscard]] const Status& health() const;
  [[nodiscard]] const Options& options() const;
  /// The calendar time, and that of the log's last record.
  [[nodiscard]] std::int64_t nowMs() const;
  [[nodiscard]] std::int64_t lastRecordTimeMs() const;
  /// For a protocol's own alarms, which ring within poll() and must be destroyed before the broker.
  [[nodiscard]] AlarmQueue& alarms();
  [[nodiscard]] std::int64_t steadyMs() const;

  // What a protocol may need to know to word a call. These see records that are not committed yet.
  /// Null if there is none. Valid until the next call.
  [[nodiscard]] const v1::TopicSettings* topicSettings(std::string_view topic) const;
  [[nodiscard]] const v1::GroupSettings* groupSettings(std::string_view group) const;
  /// Whether the group's start position in the topic is stored.
  [[nodiscard]] bool hasConsumed(std::string_view group, std::string_view topic) const;
  /// Whether its latest members took the topic in order. The group need not be orderly for that.
  [[nodiscard]] bool consumesInOrder(std::string_view group, std::string_view topic) const;
  /// Whether retention has removed any of the topic's messages.
  [[nodiscard]] bool hasExpiredMessages(std::string_view topic) const;
  /// Changes whenever the definition of a topic, or knownBrokers(), may have.
  [[nodiscard]] std::uint64_t topicsVersion() const;
  void forEachTopic(const std::function<void(const std::string& name, const v1::TopicSettings&,
                                             std::uint32_t initialQueues)>& visit) const;

  /// As in known_brokers.h. Only a master remembers, and rememberBrokers() says whether it has.
  [[nodiscard]] v1::BrokerNames knownBrokers() const;
  bool rememberBrokers(const v1::BrokerNames& met);

  /// Takes the survey's next slice, and returns whether it is complete.
  bool advance(MetricsSnapshot& survey);

  /// Runs `then` once the disk has caught up enough to take more messages.
  void whenReadyForSends(std::function<void()> then);
  [[nodiscard]] bool readyForSends() const;
  /// Runs `then` after the replies to all earlier calls that do not wait or search.
  void afterAnswers(std::function<void()> then);
  /// Ends a clean stop: syncs all, and saves the views so that the next start replays nothing.
  Status close();

  // For tests.
  /// Runs `then` once all that is due by the calendar has happened and is committed.
  void whenIdle(std::function<void()> then);
  [[nodiscard]] IdleState idleState() const;
  /// While there is one, it is the answer to every send.
  void refuseSends(std::optional<Error> refusal);

  // For whoever decides the broker's role.
  /// Valid until the next reopen().
  [[nodiscard]] Journal& journal();
  [[nodiscard]] ServingMode mode() const;
  /// `why` is the text of refusals. A master's duties need the journal to lead. A change that could
  /// make an awaited answer untrue is an interruption.
  void setMode(ServingMode mode, std::string why);
  /// To clients an interruption is a restart: no reply or `then` given before it is ever run.
  /// `dropCalls` must end every call, and destroy every conversation and enlistment.
  void whenInterrupted(std::function<void()> dropCalls);
  /// For a kReplica: rebuilds the state from the log, after making `cut`. It is an interruption,
  /// and blocks. Returns false while the disk is busy; call it after each poll() until it is done.
  bool reopen(const std::optional<LogCut>& cut);
  /// Names the slave that readers far behind are sent to, and how much of the log it has.
  void redirectReads(std::string address, std::uint64_t logEnd);
  /// For a slave, which doubts its own calendar if that is far from its master's.
  void compareClock(std::int64_t mastersTimeMs);

  void getRoute(const v1::GetRouteRequest& request, Reply<v1::GetRouteResponse> reply);

  void send(const v1::SendRequest& request, Reply<v1::SendResponse> reply, const Actor& actor = {});
  /// As send(), unless its gzip bodies would take long to measure. Then it stores nothing, leaves
  /// `reply` and returns false: try again after GzipSizes::measure(), which another thread can run.
  bool trySend(const v1::SendRequest& request, Reply<v1::SendResponse>& reply, const Actor& actor,
               GzipSizes& gzipSizes);
  void recall(const v1::RecallRequest& request, Reply<v1::RecallResponse> reply,
              const Actor& actor = {});
  void endTransaction(const v1::EndTransactionRequest& request, Reply<v1::Done> reply,
                      const Actor& actor = {});
  void endTransactions(const v1::EndTransactionsRequest& request,
                       Reply<v1::EndTransactionsResponse> reply, const Actor& actor = {});
  std::unique_ptr<StreamHandler<v1::ChecksRequest>> checks(
      std::shared_ptr<StreamWriter<v1::ChecksResponse>> peer, const Actor& actor = {});
  /// What checks() does, for a protocol that keeps its producers alive in a way of its own. Null if
  /// the broker asks no one, or has no memory for one more.
  [[nodiscard]] Enlistment enlist(Checker checker);

  std::unique_ptr<StreamHandler<v1::SubscribeRequest>> subscribe(
      std::shared_ptr<StreamWriter<v1::SubscribeResponse>> peer);
  void receive(const v1::ReceiveRequest& request, CallerGone gone,
               Reply<v1::ReceiveResponse> reply);
  void settle(const v1::SettleRequest& request, Reply<v1::SettleResponse> reply);
  void heartbeat(const v1::HeartbeatRequest& request, Reply<v1::Done> reply);
  void read(const v1::ReadRequest& request, CallerGone gone, Reply<v1::ReadResponse> reply);
  void getOffsets(const v1::GetOffsetsRequest& request, Reply<v1::GetOffsetsResponse> reply);

  void putTopic(const v1::PutTopicRequest& request, Reply<v1::TopicResponse> reply);
  void describeTopic(const v1::NameRequest& request, Reply<v1::TopicResponse> reply);
  void listTopics(const v1::ListRequest& request, Reply<v1::ListTopicsResponse> reply);
  void deleteTopic(const v1::NameRequest& request, Reply<v1::Done> reply);
  void forgetBroker(const v1::NameRequest& request, Reply<v1::Done> reply);
  void putGroup(const v1::PutGroupRequest& request, Reply<v1::GroupResponse> reply);
  void describeGroup(const v1::NameRequest& request, Reply<v1::GroupResponse> reply);
  void listGroups(const v1::ListRequest& request, Reply<v1::ListGroupsResponse> reply);
  void deleteGroup(const v1::NameRequest& request, Reply<v1::Done> reply);
  void resetGroup(const v1::ResetGroupRequest& request, Reply<v1::ResetGroupResponse> reply);
  void deleteSubscription(const v1::DeleteSubscriptionRequest& request, Reply<v1::Done> reply);
  void skipMessage(const v1::SkipMessageRequest& request, Reply<v1::SkipMessageResponse> reply);
  void query(const v1::QueryRequest& request, Reply<v1::QueryResponse> reply);
  void resend(const v1::ResendRequest& request, Reply<v1::HandledResponse> reply);
  void dismiss(const v1::DismissRequest& request, Reply<v1::HandledResponse> reply);
  void listTimers(const v1::ListHeldRequest& request, Reply<v1::ListHeldResponse> reply);
  void listTransactions(const v1::ListHeldRequest& request, Reply<v1::ListHeldResponse> reply);

  void trace(const v1::QueryRequest& request, Reply<v1::TraceResponse> reply);
  void report(const v1::ReportRequest& request, Reply<v1::Done> reply, const Actor& actor = {});

 private:
  struct Base;
  struct Parts;
  enum class Need { kReading, kDelivering, kWriting, kStoringMessages };

  static Result<std::unique_ptr<Broker>> recover(std::unique_ptr<Base> base);
  explicit Broker(std::unique_ptr<Base> base);

  [[nodiscard]] bool serves(Need need) const;
  [[nodiscard]] Error refusal() const;
  /// Answers, and returns true, if the duty does not cover the call.
  template <typename Response>
  bool refuses(Need need, Reply<Response>& reply);
  /// A stand-in's are made on first use, since they make its state stray from the log.
  Consumers& consumers();
  void interrupt();
  void build();
  /// Follows a step of the calendar. One that corrects the log's time is an interruption.
  void checkClock();

  std::unique_ptr<Base> base_;
  std::unique_ptr<Parts> parts_;
};

}  // namespace gantry::broker
