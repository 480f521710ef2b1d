#include "sdk/src/consumer/settler.h"

#include <algorithm>
#include <map>
#include <set>

#include "sdk/src/consumer/handout.h"
#include "sdk/src/consumer/leased_batch.h"
#include "sdk/src/consumer/membership.h"
#include "sdk/src/message/message_access.h"
#include "sdk/src/message/received_batch.h"
#include "sdk/src/runtime/logging.h"
#include "wire/errors.h"

namespace gantry::sdk {
namespace {

v1::SettleRequest::Entry makeEntry(std::string_view receipt, v1::Outcome outcome,
                                   std::optional<std::chrono::milliseconds> delay = std::nullopt,
                                   std::string_view reason = {}) {
  v1::SettleRequest::Entry entry;
  entry.set_receipt(std::string(receipt));
  entry.set_outcome(outcome);
  if (delay) entry.set_delay_ms(delay->count());
  entry.set_error(reasonForWire(reason));
  return entry;
}

Lender lenderOf(const ReceivedMessage& message) {
  return {std::string(message.topic()), std::string(message.broker()),
          MessageAccess::lendingSlave(message)};
}

Status firstError(const Result<v1::SettleResponse>& response) {
  if (!response) return response.error();
  for (const v1::Done& result : response->results()) {
    if (result.has_error()) return wire::fromProto(result.error());
  }
  return {};
}

}  // namespace

std::vector<ReceivedMessage> Settler::decode(const Loan& loan) {
  const auto& [topic, broker, slave] = loan.lender;
  std::vector<ReceivedMessage> messages;
  Handout handout(messages);
  std::vector<Entry> unread;
  std::set<std::uint32_t> blockedQueues;
  for (const v1::LeasedMessage& leased : loan.response.messages()) {
    if (handout.full() || blockedQueues.contains(leased.stored().queue())) {
      unread.push_back(makeEntry(leased.receipt(), v1::OUTCOME_RELEASE));
      continue;
    }
    const bool retry = leased.stored().origin().topic() == topic;
    Result<ReceivedMessage> message = makeReceived(
        topic, leased.stored(), {leased.attempt(), retry, leased.receipt(), slave}, broker);
    if (message) {
      handout.add(std::move(*message));
      continue;
    }
    const std::string& reason = message.error().message();
    log(LogLevel::kWarning, reason);
    unread.push_back(makeEntry(leased.receipt(), v1::OUTCOME_FAIL, std::nullopt, reason));
    blockedQueues.insert(leased.stored().queue());
  }
  tidyUp(loan.lender, unread);
  return messages;
}

void Settler::release(const Loan& loan) {
  std::vector<Entry> entries;
  for (const v1::LeasedMessage& leased : loan.response.messages()) {
    entries.push_back(makeEntry(leased.receipt(), v1::OUTCOME_RELEASE));
  }
  tidyUp(loan.lender, entries);
}

Status Settler::ack(const std::vector<const ReceivedMessage*>& messages) {
  std::map<Lender, std::vector<const ReceivedMessage*>> loans;
  for (const ReceivedMessage* message : messages) loans[lenderOf(*message)].push_back(message);
  Status first;
  for (const auto& [lender, lent] : loans) {
    for (std::span rest(lent); !rest.empty();) {
      const std::size_t count = std::min(rest.size(), kMaxPerCall);
      const Status settled = ackAt(lender, rest.first(count));
      if (first.ok()) first = settled;
      rest = rest.subspan(count);
    }
  }
  return first;
}

Status Settler::fail(const ReceivedMessage& message, const std::string& reason,
                     std::optional<std::chrono::milliseconds> retryDelay) {
  const Entry entry = makeEntry(message.receipt(), v1::OUTCOME_FAIL, retryDelay, reason);
  Status settled = firstError(callSettle(lenderOf(message), {entry}, CallKind::kOnce));
  if (settled || settled.error().code() == ErrorCode::kStaleLease) {
    hooks_->settle(message, ConsumeOutcome::kFailed, reason);
  }
  return settled;
}

Status Settler::extend(const ReceivedMessage& message, std::chrono::milliseconds invisibleTime) {
  const Entry entry = makeEntry(message.receipt(), v1::OUTCOME_EXTEND, invisibleTime);
  return firstError(callSettle(lenderOf(message), {entry}, CallKind::kIdempotent));
}

void Settler::tidyUp(const Lender& lender, const std::vector<Entry>& entries) {
  if (!entries.empty()) static_cast<void>(callSettle(lender, entries, CallKind::kOnce));
}

Status Settler::ackAt(const Lender& lender, std::span<const ReceivedMessage* const> messages) {
  std::vector<Entry> entries;
  for (const ReceivedMessage* message : messages) {
    entries.push_back(makeEntry(message->receipt(), v1::OUTCOME_ACK));
  }
  const auto response = callSettle(lender, entries, CallKind::kIdempotent);
  for (int i = 0; response && i < std::min<int>(response->results_size(), std::ssize(messages));
       ++i) {
    const v1::Done& result = response->results(i);
    if (!result.has_error()) {
      hooks_->settle(*messages[i], ConsumeOutcome::kConsumed);
    } else if (result.error().code() == v1::CODE_STALE_LEASE) {
      hooks_->settle(*messages[i], ConsumeOutcome::kFailed, result.error().message());
    }
  }
  return firstError(response);
}

Result<v1::SettleResponse> Settler::callSettle(const Lender& lender,
                                               const std::vector<Entry>& entries, CallKind kind) {
  v1::SettleRequest request;
  request.set_group(group_);
  request.set_topic(lender.topic);
  request.mutable_entries()->Add(entries.begin(), entries.end());
  return router_->callGroup<v1::SettleResponse>(
      lender.broker, "/gantry.v1.ConsumerService/Settle", request,
      {.call = {router_->requestDeadline(), kind},
       .orSlaves = true,
       .first = lender.slave.empty() ? nullptr : router_->channelTo(lender.slave)});
}

}  // namespace gantry::sdk
