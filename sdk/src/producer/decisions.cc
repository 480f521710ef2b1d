#include "sdk/src/producer/decisions.h"

#include <algorithm>
#include <iterator>

#include "sdk/src/producer/broker_calls.h"
#include "wire/rules.h"

namespace gantry::sdk {

Status Decisions::report(const std::string& transactionId, v1::Decision decision) {
  Waiting waiting{.deadline = router_->requestDeadline()};
  const Result<std::string> broker = findBroker(*router_, transactionId, waiting.deadline);
  if (!broker) return broker.error();
  waiting.request.set_transaction_id(transactionId);
  waiting.request.set_decision(decision);
  std::future<Status> outcome = waiting.outcome.get_future();

  std::unique_lock lock(mutex_);
  const auto [queue, idle] = waiting_.try_emplace(*broker);
  queue->second.push_back(std::move(waiting));
  lock.unlock();
  if (idle) sendNext(*broker);
  return router_->runtime().get(outcome);
}

void Decisions::sendNext(const std::string& broker) {
  std::unique_lock lock(mutex_);
  std::vector<Waiting>& queue = waiting_.at(broker);
  if (queue.empty()) {
    waiting_.erase(broker);
    return;
  }
  const auto end = queue.begin() + std::min(std::ssize(queue), wire::kMaxDecisions);
  std::vector<Waiting> batch(std::make_move_iterator(queue.begin()), std::make_move_iterator(end));
  queue.erase(queue.begin(), end);
  lock.unlock();

  v1::EndTransactionsRequest request;
  for (Waiting& waiting : batch) *request.add_decisions() = std::move(waiting.request);
  const Deadline deadline = std::ranges::min_element(batch, {}, &Waiting::deadline)->deadline;
  router_->callMasterAsync<v1::EndTransactionsResponse>(
      broker, "/gantry.v1.TransactionService/EndTransactions", request,
      {deadline, CallKind::kIdempotent},
      [self = shared_from_this(), broker,
       batch = std::move(batch)](Result<v1::EndTransactionsResponse> response) mutable {
        if (response && response->results_size() != std::ssize(batch)) {
          response = Error(ErrorCode::kInternal, "the broker's answer is malformed.",
                           Error::Effect::kUnknown);
        }
        self->sendNext(broker);
        for (int i = 0; i < std::ssize(batch); ++i) {
          const bool refused = response && response->results(i).has_error();
          batch[i].outcome.set_value(refused ? wire::fromProto(response->results(i).error())
                                             : response.status());
        }
      });
}

}  // namespace gantry::sdk
