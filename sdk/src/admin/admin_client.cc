#include <gantry/admin.h>

#include <mutex>

#include "sdk/src/admin/operations.h"
#include "sdk/src/producer/broker_calls.h"
#include "sdk/src/runtime/runtime.h"
#include "wire/address.h"
#include "wire/rules.h"

namespace gantry {

class sdk::Admin {
 public:
  explicit Admin(AdminOptions options) : options_(std::move(options)) {}
  ~Admin() {
    if (router_ && *router_) (**router_)->caller().cancelAll();
  }

  /// The router is made on first use, so that a client that is merely constructed starts no thread.
  Result<std::shared_ptr<Router>> router() {
    const std::lock_guard lock(mutex_);
    if (!router_) router_ = Router::create(options_);
    return *router_;
  }

 private:
  AdminOptions options_;
  std::mutex mutex_;
  std::optional<Result<std::shared_ptr<Router>>> router_;
};

namespace {

namespace admin = sdk::admin;
using std::string;
using AdminPtr = std::unique_ptr<sdk::Admin>;

/// Returns `operation(router, arguments...)` if all `checks` of the arguments have passed.
template <typename Operation, typename... Arguments>
std::invoke_result_t<Operation, sdk::Router&, Arguments...> run(
    const AdminPtr& client, std::initializer_list<Status> checks, Operation operation,
    Arguments&&... arguments) {
  for (const Status& check : checks) {
    if (!check) return check.error();
  }
  if (!client) return Error(ErrorCode::kFailedPrecondition, "the admin client was moved from.");
  if (Status usable = sdk::checkNotForked(); !usable) return usable.error();
  const auto router = client->router();
  if (!router) return router.error();
  return operation(**router, std::forward<Arguments>(arguments)...);
}

Status checkTopic(std::string_view name) {
  const Status text = sdk::checkText("topic name", name);
  return text ? wire::checkTopicName(name) : text;
}

Status checkTopicIfAny(std::string_view name) { return name.empty() ? Status() : checkTopic(name); }

/// The progress of a broadcasting member shows as a group whose name no client could choose.
Status checkGroup(std::string_view name) { return sdk::checkText("group name", name); }

Status checkQuery(const MessageQuery& query) {
  if (query.id.empty()) return sdk::checkText("key", query.key);
  if (query.key.empty()) return sdk::checkText("message id", query.id);
  return Error(ErrorCode::kInvalidArgument, "a query takes an id or a key, not both.");
}

Status checkAddress(std::string_view address) {
  if (wire::isHostAndPort(address)) return {};
  return Error(ErrorCode::kInvalidArgument,
               "the address " + wire::quoted(address) + " is not HOST:PORT.");
}

Status decide(const AdminPtr& client, std::string_view transactionId, v1::Decision decision) {
  return run(client, {}, [&](sdk::Router& router) {
    return sdk::endTransaction(router, transactionId, decision);
  });
}

Result<ResetPlan> runReset(const AdminPtr& client, std::string_view group, std::string_view topic,
                           const GroupReset& reset, bool dropRetries = false) {
  return run(client, {checkGroup(group), checkTopic(topic)}, admin::resetGroup, string(group),
             string(topic), reset, dropRetries);
}

/// `now` is a fresh preview of a reset to the offsets of `shown`.
bool dropsMoreThan(const ResetPlan& shown, const ResetPlan& now) {
  if (now.droppedFilters.size() > shown.droppedFilters.size()) return true;
  if (!shown.dropsRetries) return now.skipped > shown.skipped;
  // What members have failed past the offsets is delivered again, so its retry is no loss.
  const std::uint64_t lostRetries = now.retries - std::min(now.retries, now.redelivered);
  return now.skipped + lostRetries > shown.skipped + shown.retries;
}

void retire(AdminPtr admin) {
  if (!sdk::isForkedChild()) return;
  // A forked child never destroys the client, whose connections are the parent's.
  static auto* const inherited = new std::vector<AdminPtr>;
  inherited->push_back(std::move(admin));
}

}  // namespace

std::string deadLetterTopic(std::string_view group) {
  return std::string(wire::kDeadLetterPrefix).append(group);
}

AdminClient::AdminClient(const AdminOptions& options)
    : impl_(std::make_unique<sdk::Admin>(options)) {}

AdminClient::AdminClient(AdminClient&& other) noexcept = default;

AdminClient& AdminClient::operator=(AdminClient&& other) noexcept {
  if (this != &other) retire(std::exchange(impl_, std::move(other.impl_)));
  return *this;
}

AdminClient::~AdminClient() { retire(std::move(impl_)); }

Result<EndpointKind> AdminClient::endpointKind() {
  return run(impl_, {}, [](sdk::Router& router) -> Result<EndpointKind> {
    const Result<sdk::Routes> routes = router.lookup({}, router.requestDeadline());
    if (!routes) return routes.error();
    return router.hasNameServer() ? EndpointKind::kNameServer : EndpointKind::kBroker;
  });
}

Result<TopicInfo> AdminClient::createTopic(std::string_view name, const TopicSettings& settings) {
  return run(impl_, {checkTopic(name)}, admin::putTopic, v1::PUT_MODE_CREATE, string(name),
             settings);
}

Result<TopicInfo> AdminClient::updateTopic(std::string_view name, const TopicSettings& settings) {
  return run(impl_, {checkTopic(name)}, admin::putTopic, v1::PUT_MODE_UPDATE, string(name),
             settings);
}

Result<TopicInfo> AdminClient::describeTopic(std::string_view name, Coverage* coverage) {
  return run(impl_, {checkTopic(name)}, admin::describeTopic, string(name), coverage);
}

Result<std::vector<TopicInfo>> AdminClient::listTopics(Coverage* coverage) {
  return run(impl_, {}, admin::listTopics, coverage);
}

Status AdminClient::deleteTopic(std::string_view name) {
  return run(impl_, {checkTopic(name)}, admin::deleteTopic, string(name));
}

Result<GroupInfo> AdminClient::createGroup(std::string_view name, const GroupSettings& settings) {
  return run(impl_, {checkGroup(name)}, admin::putGroup, v1::PUT_MODE_CREATE, string(name),
             settings);
}

Result<GroupInfo> AdminClient::updateGroup(std::string_view name, const GroupSettings& settings) {
  return run(impl_, {checkGroup(name)}, admin::putGroup, v1::PUT_MODE_UPDATE, string(name),
             settings);
}

Result<GroupInfo> AdminClient::describeGroup(std::string_view name, Coverage* coverage) {
  return run(impl_, {checkGroup(name)}, admin::describeGroup, string(name), coverage);
}

Result<std::vector<GroupInfo>> AdminClient::listGroups(Coverage* coverage) {
  return run(impl_, {}, admin::listGroups, coverage);
}

Status AdminClient::deleteGroup(std::string_view name) {
  return run(impl_, {checkGroup(name)}, admin::deleteGroup, string(name));
}

Result<GroupInfo> AdminClient::subscribeGroup(std::string_view name, std::string_view topic,
                                              StartPosition from, const GroupSettings& settings) {
  return run(impl_, {checkGroup(name), checkTopic(topic)}, admin::subscribeGroup, string(name),
             string(topic), from, settings);
}

Status AdminClient::unsubscribeGroup(std::string_view name, std::string_view topic) {
  return run(impl_, {checkGroup(name), checkTopic(topic)}, admin::unsubscribeGroup, string(name),
             string(topic));
}

Result<std::vector<OffsetMove>> AdminClient::resetGroup(std::string_view group,
                                                        std::string_view topic,
                                                        const GroupReset& reset) {
  const Result<ResetPlan> done = runReset(impl_, group, topic, reset);
  if (!done) return done.error();
  std::vector<OffsetMove> moves;
  moves.reserve(done->moves.size());
  for (const ResetPlan::Move& move : done->moves) {
    moves.push_back({move.queue, move.from, move.to, move.broker});
  }
  return moves;
}

Result<ResetPlan> AdminClient::planReset(std::string_view group, std::string_view topic,
                                         const GroupReset& reset) {
  GroupReset preview = reset;
  preview.dryRun = true;
  return runReset(impl_, group, topic, preview);
}

Result<ResetPlan> AdminClient::applyReset(std::string_view group, std::string_view topic,
                                          const ResetPlan& plan) {
  if (plan.moves.empty()) {
    return Error(ErrorCode::kInvalidArgument, "the plan has no moves. Get one from planReset().");
  }
  GroupReset reset;
  for (const ResetPlan::Move& move : plan.moves) {
    reset.offsets.push_back({move.queue, move.to, move.broker});
  }
  const Result<ResetPlan> now = planReset(group, topic, reset);
  if (!now) return now.error();
  if (dropsMoreThan(plan, *now)) {
    return Error(ErrorCode::kConflict,
                 "the group has changed since the preview, and the reset would now drop more than "
                 "it showed. Nothing was changed: look at a new preview.");
  }
  return runReset(impl_, group, topic, reset, plan.dropsRetries);
}

Result<QueueOffset> AdminClient::skipMessage(std::string_view group, std::string_view topic,
                                             std::string_view messageId,
                                             const std::optional<QueueOffset>& place) {
  return run(impl_, {checkGroup(group), checkTopic(topic), sdk::checkText("message id", messageId)},
             admin::skipMessage, string(group), string(topic), string(messageId), place);
}

Status AdminClient::queryMessages(const MessageQuery& query, const Visitor<FoundMessage>& visit,
                                  Coverage* coverage) {
  return run(impl_, {checkQuery(query), checkTopic(query.topic)}, admin::queryMessages, query,
             visit, coverage);
}

Status AdminClient::traceMessages(const MessageQuery& query, const Visitor<MessageTrace>& visit,
                                  Coverage* coverage) {
  const bool indexed = !query.id.empty() || !query.key.empty();
  const Status topic =
      query.topic.empty() && !indexed
          ? Error(ErrorCode::kInvalidArgument,
                  "a trace by time needs a topic. Name one, or give an id or a key.")
          : checkTopicIfAny(query.topic);
  return run(impl_, {checkQuery(query), topic}, admin::traceMessages, query, visit, coverage);
}

Status AdminClient::resend(std::string_view topic, const std::vector<QueueOffset>& messages,
                           std::string_view group, IfResent ifResent) {
  const Result<DeadLetterCounts> counts =
      run(impl_, {checkTopic(topic), checkGroup(group)}, admin::resend, string(topic), messages,
          string(group), ifResent);
  if (!counts || counts->stranded == 0) return counts.status();
  return Error(ErrorCode::kInvalidArgument,
               std::to_string(counts->stranded) + " of the dead letters were not resent: group " +
                   wire::quoted(group) + " does not consume their topic.");
}

Result<DeadLetterCounts> AdminClient::resendDeadLetters(std::string_view group,
                                                        const std::vector<QueueOffset>& letters) {
  return run(impl_, {checkGroup(group)}, admin::resend, deadLetterTopic(group), letters,
             string(group), IfResent::kPassOver);
}

Result<DeadLetterCounts> AdminClient::dismissDeadLetters(std::string_view group,
                                                         const std::vector<QueueOffset>& letters) {
  return run(impl_, {checkGroup(group)}, admin::dismiss, string(group), letters);
}

Status AdminClient::listTimers(std::string_view topic, const Visitor<HeldMessage>& visit,
                               Coverage* coverage) {
  return run(impl_, {checkTopicIfAny(topic)}, admin::listTimers, string(topic), visit, coverage);
}

Result<RecallOutcome> AdminClient::recall(std::string_view topic, std::string_view recallHandle) {
  return run(impl_, {}, sdk::recall, topic, recallHandle);
}

Status AdminClient::listTransactions(std::string_view topic, const Visitor<HeldMessage>& visit,
                                     Coverage* coverage) {
  return run(impl_, {checkTopicIfAny(topic)}, admin::listTransactions, string(topic), visit,
             coverage);
}

Status AdminClient::commitTransaction(std::string_view transactionId) {
  return decide(impl_, transactionId, v1::DECISION_COMMIT);
}

Status AdminClient::rollbackTransaction(std::string_view transactionId) {
  return decide(impl_, transactionId, v1::DECISION_ROLLBACK);
}

Result<std::vector<ReplicaInfo>> AdminClient::describeCluster(Coverage* coverage) {
  return run(impl_, {}, admin::describeCluster, coverage);
}

Result<ReplicaInfo> AdminClient::transferMaster(std::string_view broker, std::string_view to) {
  return run(impl_, {to.empty() ? Status() : checkAddress(to)}, admin::transferMaster,
             string(broker), string(to));
}

Result<ReplicaInfo> AdminClient::promote(std::string_view address, const Promotion& promotion) {
  return run(impl_, {checkAddress(address)}, admin::promote, string(address), promotion);
}

Status AdminClient::forgetBroker(std::string_view name) {
  return run(impl_, {}, admin::forgetBroker, string(name));
}

Status AdminClient::rejoin(std::string_view address) {
  return run(impl_, {checkAddress(address)}, admin::rejoin, string(address));
}

Status AdminClient::forgetReplica(std::string_view address) {
  return run(impl_, {checkAddress(address)}, admin::forgetReplica, string(address));
}

}  // namespace gantry
