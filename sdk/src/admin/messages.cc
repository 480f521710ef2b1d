

#include "sdk/src/admin/admin_types.h"
#include "sdk/src/admin/merged_listing.h"
#include "sdk/src/admin/operations.h"
#include "wire/rules.h"

namespace gantry::sdk::admin {
namespace {

constexpr Rpc kQuery{"/gantry.v1.AdminService/Query", CallKind::kReadOnly};
constexpr Rpc kListTimers{"/gantry.v1.AdminService/ListTimers", CallKind::kReadOnly};
constexpr Rpc kListTransactions{"/gantry.v1.AdminService/ListTransactions", CallKind::kReadOnly};

template <typename KeyOf>
Status listHeld(Router& router, const Rpc& rpc, const std::string& topic, const KeyOf& keyOf,
                const Visitor<HeldMessage>& visit, Coverage* coverage) {
  Result<BrokerSet> brokers = BrokerSet::ofTopic(router, topic);
  if (!brokers) return brokers.error();
  v1::ListHeldRequest request;
  request.set_topic(topic);
  MergedListing<v1::ListHeldRequest, v1::ListHeldResponse> listing(std::move(*brokers), rpc,
                                                                   request, /*slavesServe=*/false);
  Status readable;
  const auto convert = [&](const std::string& broker, const v1::HeldMessage& held) {
    const Result<HeldMessage> message = fromProto(broker, held);
    readable = message.status();
    return message && visit(*message);
  };
  const Status listed = listing.run(keyOf, convert, coverage);
  return listed ? readable : listed;
}

}  // namespace

Status queryMessages(Router& router, const MessageQuery& query, const Visitor<FoundMessage>& visit,
                     Coverage* coverage) {
  const auto convert = [&](const std::string& broker,
                           const v1::QueryResponse::Found& found) -> Result<FoundMessage> {
    std::string bodyError;
    Result<ReceivedMessage> message =
        fromProto(broker, query.topic, found.stored(), query.withUnreadable ? &bodyError : nullptr);
    if (!message) return message.error();
    FoundMessage converted{std::move(*message), found.resent(), found.dismissed(),
                           found.consumed()};
    converted.bodyError = std::move(bodyError);
    if (query.topic.starts_with(wire::kDeadLetterPrefix)) {
      converted.deadTime =
          timeIfSet(found.stored().origin().dead_time_ms()).value_or(converted.message.storeTime());
    }
    return converted;
  };
  return search<v1::QueryResponse>(router, kQuery, query, convert, visit, coverage);
}

Status listTimers(Router& router, const std::string& topic, const Visitor<HeldMessage>& visit,
                  Coverage* coverage) {
  const auto dueTime = [](const v1::HeldMessage& held) { return held.due_time_ms(); };
  return listHeld(router, kListTimers, topic, dueTime, visit, coverage);
}

Status listTransactions(Router& router, const std::string& topic, const Visitor<HeldMessage>& visit,
                        Coverage* coverage) {
  const auto sendTime = [](const v1::HeldMessage& held) { return held.store_time_ms(); };
  return listHeld(router, kListTransactions, topic, sendTime, visit, coverage);
}

}  // namespace gantry::sdk::admin
