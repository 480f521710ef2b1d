#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <functional>
#include <memory>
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
#include "server/broker/options.h"
#include "server/broker/replica_control.h"
#include "server/broker/test_control.h"
#include "server/model/actor.h"

namespace gantry::broker {

class Consumers;
class GzipSizes;
class Journal;
class MetricsSnapshot;
struct BrokerContext;
struct BrokerParts;

/// All that a broker does, free of any transport. Each call means what its namesake in
/// proto/gantry/v1 does. A request need only live for the call.
///
/// One thread owns it, and calls poll() after every event. Stream handlers and enlistments must be
/// destroyed before it is, and no background task may be left by then.
class Broker {
 public:
  /// Recovers the data directory, which the caller must have locked. It starts as a kReplica.
  static Result<std::unique_ptr<Broker>> open(Options options, Environment environment);
  /// As open(), for a broker that an ha::Node will run. If the log is damaged, now or when it is
  /// reopened, its storage is blank and it serves nothing. The node heals it or refuses to start.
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

  // What a protocol may need to know to translate a call. These see records that are not committed
  // yet.
  /// Null if there is no such topic or group. Valid until the next call.
  [[nodiscard]] const v1::TopicSettings* topicSettings(std::string_view topic) const;
  [[nodiscard]] const v1::GroupSettings* groupSettings(std::string_view group) const;
  /// Whether the group's start position in the topic is stored.
  [[nodiscard]] bool hasConsumed(std::string_view group, std::string_view topic) const;
  /// Whether the group's latest members took the topic in order. The group need not be orderly for
  /// that.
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

  /// Takes the snapshot's next slice, and returns whether it is complete.
  bool advance(MetricsSnapshot& snapshot);

  /// Runs `then` once the disk has caught up enough to take more messages.
  void whenReadyForSends(std::function<void()> then);
  [[nodiscard]] bool readyForSends() const;
  /// Runs `then` after the replies to all earlier calls that do not wait or search.
  void afterAnswers(std::function<void()> then);
  /// Ends a clean stop: syncs all, and saves the views so that the next start replays nothing.
  Status close();

  /// Valid until the next ReplicaControl::reopen().
  [[nodiscard]] Journal& journal();
  [[nodiscard]] ReplicaControl& replica() { return replica_; }
  [[nodiscard]] TestControl& testing() { return testing_; }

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
  enum class Need { kReading, kDelivering, kWriting, kStoringMessages };

  static Result<std::unique_ptr<Broker>> recover(std::unique_ptr<Lifecycle> lifecycle);
  explicit Broker(std::unique_ptr<Lifecycle> lifecycle);

  [[nodiscard]] bool serves(Need need) const;
  /// Answers, and returns true, if the serving mode does not cover the call.
  template <typename Response>
  bool refuses(Need need, Reply<Response>& reply);
  [[nodiscard]] const BrokerContext& context() const;
  [[nodiscard]] BrokerParts& parts() const;
  Consumers& consumers();

  std::unique_ptr<Lifecycle> lifecycle_;
  ReplicaControl replica_{*lifecycle_};
  TestControl testing_{*lifecycle_};
};

}  // namespace gantry::broker
