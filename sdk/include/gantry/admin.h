#pragma once

#include <gantry/client_options.h>
#include <gantry/message.h>
#include <gantry/producer.h>
#include <gantry/result.h>
#include <gantry/start_position.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gantry {

namespace sdk {
class Admin;
}

struct AdminOptions : ClientOptions {};

/// An absent field keeps its value or takes its default.
struct TopicSettings {
  /// On each broker group: 1 to 65,536, by default 8. It can only grow.
  std::optional<std::uint32_t> queues;
  /// A group and its members that state no order consume this topic in order.
  std::optional<bool> ordered;
  /// 2 to 32 makes a priority topic, with one queue for each level. Fixed at creation.
  std::optional<std::uint32_t> priorityLevels;
  /// How long a dedup key is remembered: up to 30 days, by default 10 minutes.
  std::optional<std::chrono::milliseconds> dedupWindow;
  /// The broker groups that have it, by default all. An update adds these, and moves no key.
  std::vector<std::string> brokers;
  /// Quotas on sends, at each broker group. 0, the default, leaves them to the broker's settings.
  std::optional<std::uint64_t> messagesPerSecond;
  std::optional<std::uint64_t> bytesPerSecond;
  /// Lets retention drop messages that a group has not finished, and their dead letters. While it
  /// is absent the broker's `expireUnfinished` applies, which is false by default.
  std::optional<bool> expireUnfinished = {};
};

struct TopicInfo {
  struct Queue {
    std::uint64_t first = 0;  ///< The oldest offset kept.
    std::uint64_t end = 0;    ///< The offset that the next message gets.
    std::uint32_t id = 0;
    std::string broker;
  };
  std::string name;
  TopicSettings settings;
  std::uint64_t messages = 0;
  std::uint64_t timers = 0;
  std::uint64_t openTransactions = 0;  ///< Undecided, the abandoned ones included.
  std::vector<Queue> queues;           ///< By broker group and id. Left out of lists.
  /// Broker groups that should have it and do not. createTopic() gives it to them.
  std::vector<std::string> absentFrom;
  /// Its broker groups disagree, and `settings` are the first one's. updateTopic() settles that.
  bool settingsDiffer = false;
  std::uint64_t sent = 0;  ///< How many messages have ever joined its queues.
};

/// An absent or empty field keeps its value or takes its default.
struct GroupSettings {
  /// Members must consume in order.
  std::optional<bool> orderly;
  /// Ordered members take each queue as a whole in order, whatever the message groups.
  std::optional<bool> queueOrder;
  /// Deliveries after the first, before a message is dead-lettered. By default 16.
  std::optional<std::uint32_t> maxRetries;
  /// The wait before each retry; the last repeats. By default 10s 30s 1m 2m ... 1h 2h. An orderly
  /// listener waits for its `suspendTime` instead.
  std::vector<std::chrono::milliseconds> retryDelays;
  /// Applies `maxRetries` to ordered messages, which are otherwise retried without limit.
  std::optional<bool> deadLetterOrdered;
};

/// A filter that a group remembers, though no live member has it.
struct AbsentFilter {
  std::string tags;  ///< The filter is this or `sql`. With neither it takes all.
  std::string sql;
  /// Until it is dropped, the messages that only it matches wait for it.
  std::optional<std::chrono::system_clock::time_point> droppedTime;
};

/// A group's progress in one topic. Lists leave out `queues`, `members`, `blockedKeys` and
/// `oldestTime`.
struct SubscriptionInfo {
  struct Queue {
    std::uint64_t offset = 0;  ///< The oldest unfinished one.
    std::uint64_t end = 0;
    std::uint64_t lag = 0;
    std::uint32_t id = 0;
    std::string broker;
  };
  struct Member {
    std::string name;
    std::string tags;  ///< Its filter is this or `sql`. With neither it takes all.
    std::string sql;
    std::uint64_t inFlight = 0;
  };
  /// An ordered key whose oldest message has failed.
  struct BlockedKey {
    std::string messageGroup;  ///< Empty when the key is the queue.
    std::uint32_t queue = 0;
    std::uint64_t offset = 0;
    std::string messageId;
    std::uint32_t attempts = 0;
    std::string lastError;
    std::uint64_t waiting = 0;  ///< Messages known to wait behind it.
    std::string broker;
  };
  std::string topic;
  std::uint64_t lag = 0;  ///< Unfinished messages, those in flight included.
  std::uint64_t inFlight = 0;
  std::uint64_t retrying = 0;  ///< Failed messages that await a retry. Not part of `lag`.
  std::uint64_t expired = 0;   ///< Removed by retention before the group had finished them.
  std::uint32_t memberCount = 0;
  bool filtersDiffer = false;
  std::vector<Queue> queues;  ///< By broker group and id.
  std::vector<Member> members;
  std::vector<BlockedKey> blockedKeys;  ///< At most 100 for each broker group.
  /// When the oldest message in `lag` was stored.
  std::optional<std::chrono::system_clock::time_point> oldestTime;
  std::vector<AbsentFilter> absentFilters = {};
  /// Messages that no filter of the group matched, since their broker started.
  std::uint64_t passedOver = 0;
  bool holdsLog = false;  ///< Its unfinished messages keep the commit log past its age.
};

struct GroupInfo {
  std::string name;
  GroupSettings settings;
  std::vector<SubscriptionInfo> subscriptions;
  std::uint64_t deadLetters = 0;  ///< Those that await handling.
  /// The broker groups disagree, and `settings` are the first one's. updateGroup() settles that.
  bool settingsDiffer = false;
  std::uint32_t memberCount = 0;  ///< A member of several topics counts once.
};

struct QueueOffset {
  std::uint32_t queue = 0;
  std::uint64_t offset = 0;
  /// May be empty if the topic has one broker group.
  std::string broker = {};
};

struct GroupReset {
  /// Moves every queue there. Used when `offsets` is empty.
  StartPosition position;
  /// Moves only these queues. An offset outside its queue means the nearer end.
  std::vector<QueueOffset> offsets;
  /// Report the moves without making them.
  bool dryRun = false;
  /// Create the group if it is missing and the broker allows that.
  bool createGroup = false;
  /// Limits `position` to the queues of this broker group, and is the default for `offsets`.
  std::string broker;
};

struct OffsetMove {
  std::uint32_t queue = 0;
  std::uint64_t from = 0;
  std::uint64_t to = 0;
  std::string broker;
};

/// What a reset would do, or has done.
struct ResetPlan {
  struct Move {
    std::uint32_t queue = 0;
    std::uint64_t from = 0;  ///< The oldest unfinished offset.
    std::uint64_t to = 0;
    std::string broker;
    std::uint64_t redelivered = 0;
    std::uint64_t skipped = 0;
  };
  std::vector<Move> moves;
  std::uint64_t redelivered = 0;  ///< Finished messages that the group gets again.
  std::uint64_t skipped = 0;      ///< Unfinished messages that it will not get.
  /// There are too many messages to check, so both may include some that its filters do not match.
  bool upperBound = false;
  std::uint64_t retries = 0;  ///< Failed messages that await a retry.
  /// Only a reset of all queues that sends nothing back drops them.
  bool dropsRetries = false;
  std::vector<AbsentFilter> droppedFilters;
  bool subscribes = false;  ///< The group is new to the topic.
};

/// Set `id` or `key`, or neither to find all messages in the time range.
struct MessageQuery {
  std::string topic;
  std::string id;
  std::string key;
  /// Store times, both included.
  std::optional<std::chrono::system_clock::time_point> since;
  std::optional<std::chrono::system_clock::time_point> until;
  /// In a topic of dead letters, find only those that await handling.
  bool awaitingOnly = false;
  /// Visit a message whose body cannot be decompressed too, with an empty body and a `bodyError`.
  bool withUnreadable = false;
};

struct FoundMessage {
  ReceivedMessage message;
  /// A dead letter awaits handling until it is resent to its group, dismissed, or finished by a
  /// consumer of its topic.
  bool resent = false;
  bool dismissed = false;
  bool consumed = false;
  /// When it became a dead letter. Its store time is later if retention has stored it again.
  std::optional<std::chrono::system_clock::time_point> deadTime = {};
  std::string bodyError = {};  ///< Why its body is left out, if it is.
};

/// What a call did with the dead letters that it named.
struct DeadLetterCounts {
  std::uint64_t handled = 0;     ///< Resent or dismissed by this call.
  std::uint64_t passedOver = 0;  ///< They had been handled before.
  /// Not resent, because the group no longer consumes their topic. They still await handling.
  std::uint64_t stranded = 0;
};

/// What resend() does with a group's own dead letter that has been resent before.
enum class IfResent { kPassOver, kResendAgain };

/// A message that waits for its time or for its transaction's decision.
struct HeldMessage {
  ReceivedMessage message;  ///< Without its body, queue and offset.
  /// If it is delayed.
  std::optional<std::chrono::system_clock::time_point> dueTime;
  std::string recallHandle;
  /// If it was sent in a transaction.
  std::string transactionId;
  std::string producerGroup;
  std::uint32_t checks = 0;
  /// Its checks ran out. It stays hidden until it is decided, and is checked every ten minutes.
  bool abandoned = false;
  /// With `abandoned`: a broker of version 0.1 rolled it back, so it can no longer be committed.
  bool rolledBack = false;
};

/// What has become of a message in one consumer group.
struct GroupTrace {
  enum class State { kWaiting, kInFlight, kConsumed, kFiltered, kRetrying, kDead };

  std::string group;
  State state = State::kWaiting;
  std::string reason;  ///< For people, such as why the group passes over a kFiltered message.
  /// Deliveries since it was stored or resent. 0 if there were none, or none is on record.
  std::uint32_t attempts = 0;
  std::string lastError;
  std::string member;  ///< Who has it in flight, if the broker knows.
  std::optional<std::chrono::system_clock::time_point> nextAttemptTime;
  /// When it last became a dead letter.
  std::optional<std::chrono::system_clock::time_point> deadTime;
  bool resent = false;
};

/// Something that happened to a message. Fields that do not apply are empty or 0.
struct TraceEvent {
  std::chrono::system_clock::time_point time;
  /// From the broker's records: "born", "half", "scheduled", "stored", "rolled_back", "recalled",
  /// "retry", "dead" or "resent". From a client: "send", "consume" or "end_transaction".
  std::string event;
  bool fromClient = false;
  std::string group;
  std::string client;
  std::uint32_t attempt = 0;
  std::string result;  ///< "ok", "failed", "unknown", "commit" or "rollback".
  std::chrono::microseconds duration{0};
  std::string error;
  bool fromCheck = false;  ///< An "end_transaction" that answers a check.
  std::string account;     ///< That reported it. Only admins are told.
};

struct MessageTrace {
  enum class State { kStored, kHalf, kRolledBack, kScheduled, kRecalled };

  /// Its queue and offset count only in kStored. Its transaction id, like `recallHandle`, is shown
  /// only to an account that may publish to the topic.
  ReceivedMessage message;
  State state = State::kStored;
  std::string reason;  ///< For people, such as that a transaction's checks ran out.
  std::string recallHandle;
  std::vector<GroupTrace> groups;    ///< Those that the account may use, by name.
  std::vector<TraceEvent> timeline;  ///< By time.
  /// Its history is over the limits. The timeline has gaps, and groups' states may be out of date.
  bool truncated = false;
  std::string bodyError = {};  ///< Why its body is left out, if it is.
};

/// Pass one to a report to get what there is while broker groups are down. Without it, a report
/// that would be incomplete fails. With it, the report fails only if no broker group has an answer.
struct Coverage {
  struct Gap {
    std::string broker;
    Error cause;
  };
  /// The broker groups whose part the report lacks.
  std::vector<Gap> missing;
  /// Those for which a slave answered. An asynchronous slave may lack the newest messages.
  std::vector<std::string> fromSlaves;
};

/// One process of a broker group.
struct ReplicaInfo {
  std::string broker;
  std::string address;
  /// At most one of a broker group is. One that has been replaced is not, whatever it believes.
  bool master = false;
  /// It is the master, or the master says that it keeps up.
  bool inSync = false;
  /// How much of the master's log a connected slave has yet to confirm.
  std::optional<std::uint64_t> lagBytes;
  /// Why it refuses sends, does not follow, or is not `reachable`. Empty if all is well.
  std::string trouble;

  /// It answered. Otherwise the rest is unknown.
  bool reachable = false;
  /// Random, and new whenever its log may have lost records.
  std::uint64_t id = 0;
  std::uint32_t brokerId = 0;
  /// Rises with each start or change of the master.
  std::uint64_t epoch = 0;
  std::uint64_t logEnd = 0;
  /// Its group replaces a lost master by itself.
  bool elects = false;
  /// It holds committed records that its master lacks, and waits for rejoin().
  bool diverged = false;
  /// Of a master: how many replicas, itself included, have a message before its send succeeds.
  std::uint32_t minInSync = 0;
};

struct Promotion {
  /// With fixed roles: take sends without a slave, until one has caught up.
  bool alone = false;
  /// Go ahead without asking the other replicas whether one is master, or is further along. A
  /// slave that still hears its master refuses even so.
  bool force = false;
};

enum class EndpointKind {
  kBroker,      ///< It answers for its own broker group alone.
  kNameServer,  ///< It answers for a cluster.
};

/// Gets the items of a long listing one by one, on the caller's thread. Returns false to stop.
template <typename Item>
using Visitor = std::function<bool(const Item&)>;

/// The topic that holds a group's dead letters: "%DLQ%" and its name.
std::string deadLetterTopic(std::string_view group);

/// Manages topics, groups and replicas, and finds messages. It needs no start, and any number of
/// threads may share it. Each request to a server ends within `requestTimeout`.
///
/// Given name servers it covers the whole cluster, and given a broker, that broker's group. A
/// change is made on the broker groups that are up. If one is down, it fails with that group's
/// name, and repeating it completes it.
class AdminClient {
 public:
  explicit AdminClient(const AdminOptions& options = {});
  AdminClient(AdminClient&& other) noexcept;
  AdminClient& operator=(AdminClient&& other) noexcept;
  ~AdminClient();

  Result<EndpointKind> endpointKind();

  /// Succeeds without a change if the topic exists with the settings given. A new topic needs all
  /// of its broker groups up, because its keys are spread over them for good.
  Result<TopicInfo> createTopic(std::string_view name, const TopicSettings& settings = {});
  /// The topic's consumer groups start at the beginning of a broker group that is added.
  Result<TopicInfo> updateTopic(std::string_view name, const TopicSettings& settings);
  Result<TopicInfo> describeTopic(std::string_view name, Coverage* coverage = nullptr);
  Result<std::vector<TopicInfo>> listTopics(Coverage* coverage = nullptr);
  /// Also drops its timers, its open transactions and every group's progress in it. If it has live
  /// consumers, then for a day only createTopic() brings it back.
  Status deleteTopic(std::string_view name);

  /// Succeeds without a change if the group exists with the settings given.
  Result<GroupInfo> createGroup(std::string_view name, const GroupSettings& settings = {});
  /// Like createGroup(), and subscribes it at `from`, so that messages wait for its first member. A
  /// group that has the topic already does not move. A new group is orderly by default if the topic
  /// is ordered.
  Result<GroupInfo> subscribeGroup(std::string_view name, std::string_view topic,
                                   StartPosition from = StartPosition::last(),
                                   const GroupSettings& settings = {});
  /// Fails with kConflict if live members consume in another order than the new settings ask.
  Result<GroupInfo> updateGroup(std::string_view name, const GroupSettings& settings);
  Result<GroupInfo> describeGroup(std::string_view name, Coverage* coverage = nullptr);
  Result<std::vector<GroupInfo>> listGroups(Coverage* coverage = nullptr);
  /// Drops its progress and retries. Its dead letters stay. Fails with kConflict while it has a
  /// live member.
  Status deleteGroup(std::string_view name);
  /// The same for one of its topics.
  Status unsubscribeGroup(std::string_view name, std::string_view topic);

  /// Moves a group's progress in a topic. Its members may keep running. A reset of all queues drops
  /// the absent filters if there is a live member, and the waiting retries if it sends nothing
  /// back.
  Result<std::vector<OffsetMove>> resetGroup(std::string_view group, std::string_view topic,
                                             const GroupReset& reset);
  /// What resetGroup() would do now. It changes nothing.
  Result<ResetPlan> planReset(std::string_view group, std::string_view topic,
                              const GroupReset& reset);
  /// Moves the group to the plan's offsets, whatever has arrived since, and drops retries only if
  /// the plan does. Returns what it did. Fails with kConflict if it would drop more than planned.
  Result<ResetPlan> applyReset(std::string_view group, std::string_view topic,
                               const ResetPlan& plan);
  /// Makes one message a dead letter of the group, whether it is blocked, in flight, waiting or
  /// awaiting a retry, and returns where it was first stored. Fails with kNotFound unless the group
  /// has it unfinished. `place` tells apart messages with the same id.
  Result<QueueOffset> skipMessage(std::string_view group, std::string_view topic,
                                  std::string_view messageId,
                                  const std::optional<QueueOffset>& place = {});

  /// Finds messages through the brokers' indexes, oldest first. A slave stands in for a master that
  /// is down. A broker group that is missing, or a body that cannot be decompressed, is reported as
  /// the error once the other messages have been visited.
  Status queryMessages(const MessageQuery& query, const Visitor<FoundMessage>& visit,
                       Coverage* coverage = nullptr);
  /// Like queryMessages(), but also finds messages that have not reached their queue, and tells
  /// what became of each. With an id or a key the topic may be empty: all that the account may
  /// read are then searched. A body that cannot be decompressed is left out, and is no failure.
  Status traceMessages(const MessageQuery& query, const Visitor<MessageTrace>& visit,
                       Coverage* coverage = nullptr);
  /// Delivers messages of `topic` again, to `group` only, with a fresh count of attempts. Dead
  /// letters return as messages of their original topic. They go 1,024 to a request, so an error
  /// may leave some resent, and says how many.
  Status resend(std::string_view topic, const std::vector<QueueOffset>& messages,
                std::string_view group, IfResent ifResent = IfResent::kPassOver);
  /// Delivers the group's dead letters at these places to it again. Each is resent once, however
  /// many callers ask, so the call is safe to repeat.
  Result<DeadLetterCounts> resendDeadLetters(std::string_view group,
                                             const std::vector<QueueOffset>& letters);
  /// Marks them as handled without delivering them. Retention then removes them at their age.
  Result<DeadLetterCounts> dismissDeadLetters(std::string_view group,
                                              const std::vector<QueueOffset>& letters);

  /// Delayed messages, soonest first. An empty `topic` means all.
  Status listTimers(std::string_view topic, const Visitor<HeldMessage>& visit,
                    Coverage* coverage = nullptr);
  Result<RecallOutcome> recall(std::string_view topic, std::string_view recallHandle);

  /// Undecided transactions, the abandoned ones included, oldest first. An empty `topic` means all.
  Status listTransactions(std::string_view topic, const Visitor<HeldMessage>& visit,
                          Coverage* coverage = nullptr);
  /// The first decision wins: repeating it succeeds, and the opposite one fails with kConflict.
  Status commitTransaction(std::string_view transactionId);
  Status rollbackTransaction(std::string_view transactionId);

  /// The replicas that the endpoint or their master knows, up or down, by broker group and with the
  /// master first. Each gets a second to answer. `coverage` lists the broker groups that topics
  /// name and of which no replica is known; they never fail this call.
  Result<std::vector<ReplicaInfo>> describeCluster(Coverage* coverage = nullptr);
  /// Has a master hand over, with no loss, to the slave at `to` or the one furthest along. `broker`
  /// may be empty if `to` is given or there is one broker group. Returns the successor once it
  /// serves, for which it waits at least 10 s.
  Result<ReplicaInfo> transferMaster(std::string_view broker = {}, std::string_view to = {});
  /// Makes the slave at `address` the master, and returns it. What it lacks is lost.
  Result<ReplicaInfo> promote(std::string_view address, const Promotion& promotion = {});
  /// Lets a replica that has diverged drop the records that its master lacks, and follow.
  Status rejoin(std::string_view address);
  /// Has a master stop counting and reporting the slave at `address`, which must be down. Fails
  /// with kNotFound if no master knows it. A replica that returns joins again.
  Status forgetReplica(std::string_view address);
  /// Says that a broker group is gone for good. Until then the others wait for it: reports name it
  /// as missing, and a topic that it may have is not created.
  Status forgetBroker(std::string_view name);

 private:
  std::unique_ptr<sdk::Admin> impl_;
};

}  // namespace gantry
