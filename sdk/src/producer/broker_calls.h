#pragma once

#include <gantry/producer.h>

#include <string_view>

#include "gantry/v1/transaction.pb.h"
#include "sdk/src/routing/router.h"

/// The blocking calls that producers and the admin client share.
namespace gantry::sdk {

inline constexpr const char* kEndTransaction = "/gantry.v1.TransactionService/EndTransaction";

Result<RecallOutcome> recall(Router& router, std::string_view topic, std::string_view handle);
Status endTransaction(Router& router, std::string_view transactionId, v1::Decision decision,
                      std::uint32_t checkNumber = 0);

/// Fails unless `text` can travel in a Protobuf string. `what` names it in the error.
Status checkText(std::string_view what, std::string_view text);

/// The broker group that a recall handle or a transaction id ends in, or nothing.
std::string_view brokerNamedIn(std::string_view handle);
/// The broker group that `handle` names. If it names none, the first group, which will say what is
/// wrong with it.
Result<std::string> findBroker(Router& router, std::string_view handle, Deadline deadline);

/// Calls the master of the broker group that findBroker() returns for `handle`.
template <typename Response>
Result<Response> callBroker(Router& router, const char* method,
                            const google::protobuf::MessageLite& request, CallKind kind,
                            std::string_view handle = {}) {
  const Deadline deadline = router.requestDeadline();
  const Result<std::string> broker = findBroker(router, handle, deadline);
  if (!broker) return broker.error();
  return router.callMaster<Response>(*broker, method, request, {deadline, kind});
}

}  // namespace gantry::sdk
