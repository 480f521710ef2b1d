#include "test/unit/broker/simulated_broker.h"

#include <utility>

#include "server/broker/journal/journal.h"
#include "server/broker/journal/replicated_log.h"

namespace gantry::testing {

std::vector<std::string> idsOf(const std::vector<Got>& messages) {
  std::vector<std::string> ids;
  ids.reserve(messages.size());
  for (const Got& got : messages) ids.push_back(got.id);
  return ids;
}

v1::Message message(const std::string& id, const std::string& messageGroup) {
  v1::Message made;
  made.set_id(id);
  made.set_body("body of " + id);
  made.set_message_group(messageGroup);
  return made;
}

v1::SendRequest sendRequest(const std::vector<v1::Message>& messages) {
  v1::SendRequest request;
  request.set_topic("t");
  request.mutable_messages()->Add(messages.begin(), messages.end());
  return request;
}

v1::Membership membership(const std::string& group, const std::string& member, v1::Order order) {
  v1::Membership made;
  made.set_group(group);
  made.set_topic("t");
  made.set_member(member);
  made.set_order(order);
  made.mutable_start()->set_first(true);
  return made;
}

SimulatedBroker::SimulatedBroker(std::uint64_t seed) : files(seed), random_(seed) {
  options.dataDirectory = "/data";
  options.diskReservedBytes = 0;
}

SimulatedBroker::~SimulatedBroker() { kill(); }

Status SimulatedBroker::start() {
  auto opened = Broker::open(options, {files, views, *this, *this, random_()});
  if (!opened) return opened.error();
  broker_ = std::move(*opened);
  broker_->replica().log().setFormatObstacle({.replica = oldReplica});
  broker_->replica().log().lead(v1::Epoch());
  broker_->replica().setMode(broker::ServingMode::kMaster, "");
  settle();
  return broker_->health();
}

void SimulatedBroker::kill() {
  tasks_.clear();
  broker_.reset();
  files.restartProcess();
}

void SimulatedBroker::cutPower() {
  kill();
  files.powerCycle();
}

Status SimulatedBroker::stop() {
  broker_->replica().setMode(broker::ServingMode::kDrainingMaster, "the broker is stopping");
  settle();
  Status closed = broker_->close();
  kill();
  return closed;
}

void SimulatedBroker::deleteViews() { EXPECT_TRUE(views.clear()); }

void SimulatedBroker::run(Urgency urgency, std::function<void()> work, std::function<void()> then) {
  tasks_.push_back({urgency, std::move(work), std::move(then)});
}

void SimulatedBroker::stepTask() {
  const auto task = tasks_.begin() + static_cast<std::ptrdiff_t>(random_() % tasks_.size());
  if (task->work) {
    const int before = files.coldReads();
    std::exchange(task->work, nullptr)();
    backgroundColdReads += files.coldReads() - before;
    return;
  }
  const std::function<void()> then = std::move(task->then);
  tasks_.erase(task);
  then();
}

bool SimulatedBroker::step() {
  const bool due = broker_->poll() == 0;
  if (tasks_.empty()) return due;
  stepTask();
  return true;
}

void SimulatedBroker::settle() {
  for (int steps = 0; steps < 1'000'000; ++steps) {
    if (!step()) return;
  }
  FAIL() << "the broker never rests";
}

void SimulatedBroker::advance(Milliseconds calendar) {
  calendar_ += calendar;
  if (broker_) settle();
}

void SimulatedBroker::setClockError(Milliseconds error, bool settles) {
  calendar_ += error - clockError_.value_or(Milliseconds::zero());
  clockError_ = error;
  if (broker_ && settles) settle();
}

void SimulatedBroker::advanceSteady(Milliseconds steady) {
  steady_ += steady;
  settle();
}

void SimulatedBroker::createTopic(std::uint32_t queues, const std::string& name) {
  v1::PutTopicRequest request;
  request.set_name(name);
  request.mutable_settings()->set_queues(queues);
  EXPECT_EQ(call(&Broker::putTopic, request).error().message(), "");
}

void SimulatedBroker::createGroup(const std::string& name, const v1::GroupSettings& settings) {
  v1::PutGroupRequest request;
  request.set_name(name);
  *request.mutable_settings() = settings;
  EXPECT_EQ(call(&Broker::putGroup, request).error().message(), "");
}

v1::SendResponse SimulatedBroker::send(const std::vector<v1::Message>& messages) {
  v1::SendResponse response = call(&Broker::send, sendRequest(messages));
  EXPECT_EQ(response.error().message(), "");
  return response;
}

std::vector<Got> SimulatedBroker::receive(const v1::Membership& membership,
                                          Milliseconds invisible) {
  v1::ReceiveRequest request;
  *request.mutable_membership() = membership;
  request.set_max_messages(1024);
  request.set_invisible_ms(invisible.count());
  std::vector<Got> all;
  for (bool more = true; more;) {
    const auto response = std::make_shared<std::optional<v1::ReceiveResponse>>();
    broker_->receive(
        request, [] { return false; }, [response](auto given) { *response = std::move(given); });
    settle();
    if (!*response) advanceSteady(Milliseconds(1));
    const v1::ReceiveResponse received = response->value_or(v1::ReceiveResponse());
    EXPECT_EQ(received.error().message(), "");
    for (const v1::LeasedMessage& leased : received.messages()) {
      all.push_back({.id = leased.stored().message().id(),
                     .attempt = leased.attempt(),
                     .receipt = leased.receipt(),
                     .stored = leased.stored()});
    }
    more = !received.messages().empty();
  }
  return all;
}

std::vector<v1::StoredMessage> SimulatedBroker::stored(const std::string& topic) {
  v1::QueryRequest request;
  request.set_topic(topic);
  request.set_max_messages(50);
  std::vector<v1::StoredMessage> all;
  do {
    const v1::QueryResponse page = call(&Broker::query, request);
    EXPECT_TRUE(!page.has_error() || page.error().code() == v1::CODE_TOPIC_NOT_FOUND)
        << page.error().message();
    for (const auto& found : page.messages()) all.push_back(found.stored());
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return all;
}

std::vector<std::string> SimulatedBroker::storedIds(const std::string& topic) {
  std::vector<std::string> ids;
  for (const v1::StoredMessage& found : stored(topic)) ids.push_back(found.message().id());
  return ids;
}

v1::Subscription SimulatedBroker::subscription(const std::string& group) {
  v1::NameRequest request;
  request.set_name(group);
  return call(&Broker::describeGroup, request).group().subscriptions().at(0);
}

v1::Code SimulatedBroker::settle(const std::string& group, const Got& got, v1::Outcome outcome) {
  v1::SettleRequest request;
  request.set_group(group);
  request.set_topic("t");
  v1::SettleRequest::Entry& entry = *request.add_entries();
  entry.set_receipt(got.receipt);
  entry.set_outcome(outcome);
  entry.set_error("could not handle " + got.id);
  return call(&Broker::settle, request).results().at(0).error().code();
}

v1::Code SimulatedBroker::decide(const v1::Receipt& half, v1::Decision decision) {
  v1::EndTransactionRequest request;
  request.set_transaction_id(half.transaction_id());
  request.set_decision(decision);
  return call(&Broker::endTransaction, request).error().code();
}

v1::RecallResponse SimulatedBroker::recall(const v1::Receipt& delayed) {
  v1::RecallRequest request;
  request.set_topic("t");
  request.set_recall_handle(delayed.recall_handle());
  return call(&Broker::recall, request);
}

struct SimulatedBroker::Stream::Inbox : StreamWriter<v1::SubscribeResponse> {
  void write(v1::SubscribeResponse response) override {
    if (response.has_error()) error = response.error().code();
    if (response.has_settled()) stale = response.settled().stale();
    const v1::Delivery& delivery = response.delivery();
    v1::StoredBatch batch;
    EXPECT_TRUE(batch.ParseFromString(delivery.batch()));
    for (int i = 0; i < batch.messages_size(); ++i) {
      Got& got = messages.emplace_back();
      got.stored = batch.messages(i);
      got.id = got.stored.message().id();
      got.attempt = delivery.attempts(i);
      got.settlement.set_lane(delivery.lane());
      got.settlement.set_lease(delivery.lease());
      got.settlement.set_offset(got.stored.offset());
      got.settlement.set_count(1);
    }
  }
  [[nodiscard]] bool backlogged() const override { return false; }
  void close() override {}

  std::vector<Got> messages;
  std::optional<std::uint32_t> stale;
  v1::Code error = v1::CODE_UNSPECIFIED;
};

SimulatedBroker::Stream::Stream(SimulatedBroker& broker, const v1::Membership& membership,
                                std::uint32_t credit, const std::vector<Got>& unconfirmedAcks)
    : broker_(broker),
      inbox_(std::make_shared<Inbox>()),
      handler_(broker.broker().subscribe(inbox_)) {
  v1::SubscribeRequest request;
  *request.mutable_join()->mutable_membership() = membership;
  request.mutable_join()->mutable_credit()->set_messages(credit);
  for (const Got& got : unconfirmedAcks)
    *request.mutable_join()->add_settlements() = got.settlement;
  write(request);
}

SimulatedBroker::Stream::~Stream() = default;

void SimulatedBroker::Stream::write(const v1::SubscribeRequest& request) {
  handler_->read(request);
  broker_.settle();
}

std::vector<Got> SimulatedBroker::Stream::take() {
  broker_.settle();
  return std::exchange(inbox_->messages, {});
}

bool SimulatedBroker::Stream::settle(const Got& got, v1::Outcome outcome) {
  v1::SubscribeRequest request;
  request.mutable_settle()->set_id(1);
  v1::Settlement& settlement = *request.mutable_settle()->add_settlements() = got.settlement;
  settlement.set_outcome(outcome);
  settlement.set_error("could not handle " + got.id);
  inbox_->stale.reset();
  write(request);
  return inbox_->stale == 0;
}

bool SimulatedBroker::Stream::acknowledge(const std::vector<Got>& all) {
  v1::SubscribeRequest request;
  request.mutable_settle()->set_id(1);
  for (const Got& got : all) *request.mutable_settle()->add_settlements() = got.settlement;
  inbox_->stale.reset();
  write(request);
  return inbox_->stale == 0;
}

void SimulatedBroker::Stream::setCredit(std::uint32_t messages) {
  v1::SubscribeRequest request;
  request.mutable_credit()->set_messages(messages);
  write(request);
}

void SimulatedBroker::Stream::leave() {
  v1::SubscribeRequest request;
  request.set_leave(true);
  write(request);
}

v1::Code SimulatedBroker::Stream::error() const { return inbox_->error; }

}  // namespace gantry::testing
