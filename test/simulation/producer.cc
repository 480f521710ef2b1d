#include "test/simulation/producer.h"

#include "test/simulation/verdict.h"

namespace gantry::simulation {
namespace {

using broker::Broker;

constexpr std::int64_t kPauseMs = 200;

/// Whether the call may have to be made again.
template <typename Response>
bool unanswered(const std::optional<Response>& response) {
  return !response || response->error().code() == v1::CODE_UNAVAILABLE ||
         response->error().code() == v1::CODE_RESOURCE_EXHAUSTED ||
         response->error().code() == v1::CODE_CORRUPTION;
}

v1::Decision opposite(v1::Decision decision) {
  return decision == v1::DECISION_COMMIT ? v1::DECISION_ROLLBACK : v1::DECISION_COMMIT;
}

}  // namespace

Producer::Producer(World& world, int number, Guard guard)
    : world_(world), number_(number), guard_(guard) {
  act();
  if (guard == Guard::kSequence) awaitChecks();
}

void Producer::act() {
  world_.group.after(world_.below(world_.chance(60) ? 20 : 4 * kPauseMs), [this] { act(); });
  while (!requests_.empty() && requests_.front()->done) requests_.pop_front();
  if (!world_.calm && guard_ == Guard::kSequence && !requests_.empty() && world_.chance(2)) {
    requests_.clear();  // Their outcome stays unknown.
    ++epoch_;
    nextNumber_ = 0;
  }
  // Without a sequence, only waiting keeps the order.
  if (!world_.calm && requests_.size() < (guard_ == Guard::kSequence ? 4U : 1U)) makeRequest();
  if (target_ == nullptr) target_ = &world_.network.pick();
  for (const auto& request : requests_) {
    if (!request->inFlight && !request->done) send(request);
  }
}

v1::Message Producer::compose(bool transactional) {
  v1::Message message;
  // Compilers evaluate arguments in different orders, so no call may have two that draw.
  const auto filler = static_cast<char>(world_.below(256));
  message.set_body(std::string(world_.below(world_.chance(3) ? 3000 : 200), filler));
  message.set_tag(world_.chance(60) ? "paid" : "unpaid");
  message.add_keys(fmt::format("order-{}", world_.below(50)));
  if (world_.chance(80)) message.set_message_group(fmt::format("key-{}", world_.below(6)));
  if (world_.chance(transactional ? 15 : 25)) {
    const std::int64_t delayMs = 1 + world_.below(world_.chance(70) ? 5000 : kLongWaitMs);
    world_.chance(50) ? message.set_delay_ms(delayMs)
                      : message.set_deliver_time_ms(world_.calendars.earliestMs() + delayMs);
  }
  if (guard_ == Guard::kDedupKey) message.set_dedup_key(std::to_string(world_.history.size()));
  return message;
}

void Producer::makeRequest() {
  Request& request = *requests_.emplace_back(std::make_shared<Request>());
  const bool transactional = guard_ == Guard::kSequence && world_.chance(25);
  request.call.set_topic(kTopic);
  for (auto left = 1 + world_.below(3); left > 0; --left) {
    const MessageId id = world_.history.submit(compose(transactional), number_, transactional,
                                               world_.calendars.earliestMs());
    request.ids.push_back(id);
    *request.call.add_messages() = world_.history[id].sent;
    if (!transactional) continue;
    outcomes_[id] = world_.chance(60)   ? v1::DECISION_COMMIT
                    : world_.chance(80) ? v1::DECISION_ROLLBACK
                                        : v1::DECISION_UNKNOWN;
  }
  if (transactional) {
    request.call.mutable_transaction()->set_producer_group(fmt::format("producers-{}", number_));
  }
  if (guard_ != Guard::kSequence) return;
  request.call.mutable_sequence()->set_producer_id(number_);
  request.call.mutable_sequence()->set_epoch(epoch_);
  request.call.mutable_sequence()->set_number(nextNumber_++);
}

void Producer::send(const std::shared_ptr<Request>& request) {
  request->inFlight = true;
  if (guard_ == Guard::kSequence) {
    request->call.mutable_sequence()->set_oldest_unanswered(
        requests_.front()->call.sequence().number());
  }
  world_.network.call<v1::SendResponse>(
      *target_, [call = request->call](Broker& broker, auto reply) { broker.send(call, reply); },
      [this, request](const std::optional<v1::SendResponse>& response, History::Source) {
        request->inFlight = false;
        if (unanswered(response)) target_ = nullptr;
        if (unanswered(response) || response->error().code() == v1::CODE_OUT_OF_SEQUENCE) return;
        require(!response->has_error(), "a send was refused: {}", response->error().message());
        request->done = true;
        stored(*request, *response);
      });
}

void Producer::stored(const Request& request, const v1::SendResponse& response) {
  auto next = request.ids.begin();
  for (const v1::Receipt& receipt : response.receipts()) {
    for (std::uint32_t index = 0; index < receipt.count(); ++index) {
      require(next != request.ids.end(), "a send has more receipts than messages");
      const MessageId id = *next++;
      world_.history.acknowledge(id, &receipt, index);
      if (!receipt.recall_handle().empty() && world_.chance(40)) {
        later(world_.below(4000),
              [this, id, handle = receipt.recall_handle()] { recall(id, handle); });
      }
      if (receipt.transaction_id().empty() || outcomes_[id] == v1::DECISION_UNKNOWN) continue;
      // Some are left to the checks, and in some two decisions race.
      for (const bool contrary : {false, true}) {
        if (!world_.chance(contrary ? 10 : 75)) continue;
        later(world_.below(500), [=, this, transaction = receipt.transaction_id()] {
          decide(id, transaction, contrary ? opposite(outcomes_[id]) : outcomes_[id]);
        });
      }
    }
  }
  // Receipts expire with their messages.
  while (next != request.ids.end()) world_.history.acknowledge(*next++);
}

void Producer::later(std::int64_t delayMs, std::function<void()> event) {
  ++openCalls_;
  world_.group.after(delayMs, [this, event = std::move(event)] {
    --openCalls_;
    event();
  });
}

void Producer::decide(MessageId id, const std::string& transaction, v1::Decision decision,
                      std::uint32_t check) {
  if (decision == v1::DECISION_COMMIT) world_.history.askToCommit(id);
  if (decision == v1::DECISION_ROLLBACK) world_.history.askToRollBack(id);
  v1::EndTransactionRequest request;
  request.set_transaction_id(transaction);
  request.set_decision(decision);
  request.set_check_number(check);
  ++openCalls_;
  world_.network.call<v1::Done>(
      world_.network.pick(),
      [request](Broker& broker, auto reply) { broker.endTransaction(request, reply); },
      [=, this](const std::optional<v1::Done>& done, History::Source) {
        --openCalls_;
        if (decision == v1::DECISION_UNKNOWN) return;
        if (unanswered(done)) {
          return later(kPauseMs, [=, this] { decide(id, transaction, decision); });
        }
        require(!done->has_error() || done->error().code() == v1::CODE_CONFLICT,
                "deciding message {} has failed: {}", id, done->error().message());
        world_.history.decide(id, done->has_error() ? opposite(decision) : decision);
      });
}

void Producer::recall(MessageId id, const std::string& handle) {
  v1::RecallRequest request;
  request.set_topic(kTopic);
  request.set_recall_handle(handle);
  ++openCalls_;
  world_.network.call<v1::RecallResponse>(
      world_.network.pick(),
      [request](Broker& broker, auto reply) { broker.recall(request, reply); },
      [=, this](const std::optional<v1::RecallResponse>& response, History::Source) {
        --openCalls_;
        if (unanswered(response)) return later(kPauseMs, [=, this] { recall(id, handle); });
        // A handle has its due time by the calendar that issued it, which may have been slow.
        if (response->error().code() == v1::CODE_NOT_FOUND && world_.calendars.steppedBack() &&
            world_.history[id].place) {
          return;
        }
        require(!response->has_error(), "recalling message {} has failed: {}", id,
                response->error().message());
        world_.history.recall(id, response->recalled());
        if (world_.chance(20)) later(world_.below(4000), [=, this] { recall(id, handle); });
      });
}

void Producer::answerNextCheck() {
  later(world_.checkerDelayMs, [this] {
    const v1::Check check = std::move(waitingChecks_.front());
    waitingChecks_.pop_front();
    const MessageId id = world_.history.identify(check.message().message());
    v1::Decision& outcome = outcomes_.at(id);
    if (outcome == v1::DECISION_UNKNOWN && world_.calm) outcome = v1::DECISION_COMMIT;
    decide(id, check.transaction_id(), outcome, check.number());
    if (!waitingChecks_.empty()) answerNextCheck();
  });
}

void Producer::awaitChecks() {
  world_.group.after(1000, [this] { awaitChecks(); });
  v1::ChecksRequest request;
  if (checks_ && !checks_->ended() && world_.group.steadyMs() - checksHeardMs_ < 3000) {
    request.set_ping(1);
    return checks_->send(std::move(request));
  }
  if (checks_) checks_->hangUp();
  checksHeardMs_ = world_.group.steadyMs();
  checks_ = std::make_shared<Checks>(
      world_.network, world_.network.pick(),
      [](Broker& broker, auto peer) { return broker.checks(std::move(peer)); },
      [this](const v1::ChecksResponse& response, History::Source) {
        checksHeardMs_ = world_.group.steadyMs();
        if (!response.has_check()) return;
        count("transaction checks");
        waitingChecks_.push_back(response.check());
        if (waitingChecks_.size() == 1) answerNextCheck();
      });
  request.mutable_register_()->set_producer_group(fmt::format("producers-{}", number_));
  request.mutable_register_()->set_producer("producer");
  checks_->send(std::move(request));
}

}  // namespace gantry::simulation
