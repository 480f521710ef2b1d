#include "server/broker/admin/held_report.h"

#include "server/broker/produce/handle.h"
#include "server/broker/response_limits.h"
#include "server/broker/state/view_key.h"

namespace gantry::broker {
namespace {

using record::Hold;

constexpr std::size_t kHoldsPerPage = 128;

Status reportHold(const BrokerContext& context, const Topic& topic, const Hold& hold,
                  v1::HeldMessage& out) {
  const Result<std::string> entry = context.logReader.fetched(locationOf(hold));
  if (!entry) return entry.error();
  *out.mutable_message() = parseChecked<v1::Message>(store::decodeEntry(*entry).message);
  const std::unique_ptr<std::string> body(out.mutable_message()->release_body());
  out.set_topic(topic.def.name());
  out.set_store_time_ms(hold.store_time_ms());
  if (hold.deliver_time_ms() != 0) {
    out.set_due_time_ms(deliveryTimeOf(hold));
    out.set_recall_handle(Handle::toRecall(hold).text(context));
  }
  if (!hold.producer_group().empty()) {
    out.set_transaction_id(Handle::ofTransaction(hold).text(context));
    out.set_producer_group(hold.producer_group());
    out.set_checks(hold.checks());
    out.set_rolled_back(hold.kind() == Hold::ABANDONED);
    out.set_abandoned(out.rolled_back() || (hold.kind() == Hold::HALF && hold.abandoned()));
  }
  return {};
}

std::string heldPageToken(Holds::Position position) {
  return keyOf(static_cast<std::uint64_t>(position.first), position.second);
}

/// The messages of one page.
struct HeldPage {
  std::vector<std::uint64_t> holds;
  std::vector<store::Location> locations;
  std::string nextToken;
};

Result<HeldPage> chooseHolds(const BrokerContext& context, const Catalog& catalog, HeldList list,
                             const v1::ListHeldRequest& request) {
  const Topic* only = nullptr;
  if (!request.topic().empty()) {
    const Result<const Topic*> topic = catalog.findTopic(request.topic());
    if (!topic) return topic.error();
    only = *topic;
  }
  const std::string token = request.page_token().empty() ? heldPageToken({}) : request.page_token();
  if (token.size() != heldPageToken({}).size() || numberInKey(token, 8) >= std::uint64_t{kNever}) {
    return invalidArgument("the page token is not one that this call returned");
  }
  const Holds::Position from{static_cast<std::int64_t>(numberInKey(token, 8)), numberInKey(token)};
  const Holds& holds = context.state.holds();
  Holds::Page found = list == HeldList::kTimers ? holds.page(Hold::TIMER, from, kHoldsPerPage)
                                                : holds.transactions(from.second, kHoldsPerPage);

  HeldPage page;
  std::size_t bytes = 0;
  for (const Hold& hold : found.holds) {
    if (bytes >= kResponseBytes) {
      found.rest = {hold.due_time_ms(), hold.id()};
      break;
    }
    const Topic* topic = context.state.topic(hold.topic());
    if (topic == nullptr || (only != nullptr && topic != only)) continue;
    bytes += hold.size();
    page.holds.push_back(hold.id());
    page.locations.push_back(locationOf(hold));
  }
  if (found.rest != HoldIndex::kEnd) page.nextToken = heldPageToken(found.rest);
  return page;
}

/// Leaves out the messages that have ceased to be held since the page was chosen.
Result<v1::ListHeldResponse> reportHolds(const BrokerContext& context, const HeldPage& page,
                                         HeldList list) {
  v1::ListHeldResponse response;
  response.set_next_page_token(page.nextToken);
  for (const std::uint64_t id : page.holds) {
    const std::optional<Hold> hold = context.state.holds().find(id);
    const Topic* topic = hold ? context.state.topic(hold->topic()) : nullptr;
    if (topic == nullptr) continue;
    if (list == HeldList::kTransactions && hold->kind() == Hold::TIMER) continue;
    const Status reported = reportHold(context, *topic, *hold, *response.add_messages());
    if (!reported) return reported.error();
  }
  return response;
}

}  // namespace

void listHeld(const BrokerContext& context, const Catalog& catalog, HeldList list,
              const v1::ListHeldRequest& request, Reply<v1::ListHeldResponse> reply) {
  const Result<HeldPage> page = chooseHolds(context, catalog, list, request);
  if (!page) return context.answer(std::move(reply), page.error());
  context.logReader.fetch(page->locations,
                          [&context, page = *page, list, reply = std::move(reply)] {
                            context.answer(reply, reportHolds(context, page, list));
                          });
}

}  // namespace gantry::broker
