#include "sdk/src/producer/spool/replayer.h"

#include "gantry/v1/route.pb.h"
#include "sdk/src/producer/batch.h"
#include "sdk/src/producer/spool/one_send.h"
#include "wire/rules.h"

namespace gantry::sdk {
namespace {

constexpr std::chrono::milliseconds kProbeTimeout(1000);

/// Whether the error is about the message, so that waiting cannot help.
bool isFinal(ErrorCode code) {
  return code == ErrorCode::kInvalidArgument || code == ErrorCode::kMessageTooLarge ||
         code == ErrorCode::kPermissionDenied || code == ErrorCode::kUnsupported ||
         code == ErrorCode::kConflict;
}

bool hasSelector(const SpooledBatch::Item& item) { return item.selector != Selection::Kind::kNone; }
bool isMovable(const SpooledBatch::Item& item) {
  return !hasSelector(item) && !item.affinity.keyed();
}

bool hasItemBehindGap(const SpooledBatch& batch) {
  return std::ranges::any_of(batch.items, &SpooledBatch::Item::behindGap);
}

/// The group to which items that stay together are tied, if any. Encodes their selector's queue.
Result<std::optional<std::uint32_t>> tieToGroup(std::span<SpooledBatch::Item> unit,
                                                const TopicLayout& layout) {
  const Result<Tie> tie = tieOf(unit, layout);
  if (!tie) return tie.error();
  if (!tie->queue) return tie->group;
  for (SpooledBatch::Item& item : unit) {
    wire::MessageView message = viewOf(item.encoded);
    message.queue = tie->queue;
    std::string encoded;
    wire::appendToBatch(message, encoded);
    item.encoded = std::move(encoded);
  }
  return tie->group;
}

}  // namespace

Result<bool> Replayer::step() {
  if (!round.batches.empty() && round.batches.front().ticket && !behind()) return deliver();
  Status status;
  if (behind()) {
    status = catchUp();
  } else {
    status = round.batches.empty() ? beginRound() : plan();
  }
  return status ? Result<bool>(false) : status.error();
}

Status Replayer::plan() {
  rejectBehindGaps();
  if (behind()) return {};
  ++epoch_;
  Plan plan;
  Status status;
  // A batch adds at most one request to each group.
  while (!round.batches.empty() && !round.batches.front().ticket &&
         plan.requests.size() < wire::kMaxUnansweredSends) {
    status = addToPlan(round.batches.front(), plan);
    if (!status) break;
    round.batches.pop_front();
    unsaved = true;
  }
  if (plan.requests.empty()) return status;
  round.batches.insert(round.batches.begin(), std::make_move_iterator(plan.requests.begin()),
                       std::make_move_iterator(plan.requests.end()));
  mustSave = true;
  return {};
}

Status Replayer::addToPlan(SpooledBatch& batch, Plan& plan) {
  std::erase_if(batch.items, [](const SpooledBatch::Item& item) { return item.withdrawn; });
  if (batch.items.empty()) return {};
  if (!plan.topics.contains(batch.topic)) {
    const Result<Routes> routes = lookUp(batch);
    if (!routes && routes.error().code() != ErrorCode::kTopicNotFound) return routes.error();
    if (!routes) {
      rejectTopic(routes.error());
      return {};
    }
    Result<TopicLayout> layout = TopicLayout::make(**routes);
    if (!layout) return layout.error();
    plan.topics.emplace(batch.topic, Plan::Topic{std::move(*layout)});
  }
  Plan::Topic& topic = plan.topics.at(batch.topic);

  const std::size_t unitSize = batch.atomic ? batch.items.size() : 1;
  std::vector<std::optional<std::uint32_t>> groups;  // For each unit.
  std::map<const SpooledBatch::Item*, Error> misfits;
  for (std::size_t first = 0; first < batch.items.size(); first += unitSize) {
    const std::span unit = std::span(batch.items).subspan(first, unitSize);
    const Result<std::optional<std::uint32_t>> tied = tieToGroup(unit, topic.layout);
    if (tied && !*tied && !topic.anyGroup) {
      const Result<std::uint32_t> answering = findAnsweringGroup(topic.layout);
      if (!answering) return answering.error();
      topic.anyGroup = *answering;
    }
    std::optional<std::uint32_t>& group = groups.emplace_back();
    if (tied) group = *tied ? *tied : topic.anyGroup;
    const auto largest = std::ranges::max_element(unit, {}, &SpooledBatch::Item::bodyBytes);
    const Status fits = !tied ? tied.status()
                              : topic.layout.checkLimits(*group, largest->bodyBytes,
                                                         batch.atomic ? batch.messageBytes() : 0);
    if (fits) continue;
    for (const SpooledBatch::Item& item : unit) misfits.emplace(&item, fits.error());
  }
  reject(misfits);

  std::map<std::uint32_t, SpooledBatch> pieces;
  for (std::size_t i = 0; i < batch.items.size(); ++i) {
    const std::optional<std::uint32_t>& group = groups[i / unitSize];
    if (batch.items[i].withdrawn) continue;
    SpooledBatch& piece =
        pieces.try_emplace(*group, SpooledBatch{batch.topic, batch.atomic}).first->second;
    piece.items.push_back(std::move(batch.items[i]));
  }
  for (auto& [group, piece] : pieces) addRequest(std::move(piece), group, plan);
  return {};
}

// Once a request is unanswered it is bound to its group, so one that seems down is not tried.
Result<std::uint32_t> Replayer::findAnsweringGroup(const TopicLayout& layout) {
  const std::vector<Route>& routes = layout.routes();
  if (routes.size() == 1) return 0U;
  for (std::size_t tried = 0; tried < routes.size(); ++tried, ++turn_) {
    const std::uint32_t group = turn_ % routes.size();
    const Result<v1::GetRouteResponse> answer = setup.router.callMaster<v1::GetRouteResponse>(
        routes[group].broker, "/gantry.v1.RouteService/GetRoute", v1::GetRouteRequest(),
        {setup.router.runtime().deadlineAfter(kProbeTimeout), CallKind::kReadOnly,
         /*waitForConnection=*/false});
    if (answer) return group;
  }
  return Error(ErrorCode::kUnavailable, "none of the topic's broker groups answers.");
}

void Replayer::addRequest(SpooledBatch piece, std::uint32_t group, Plan& plan) {
  Plan::Topic& topic = plan.topics.at(piece.topic);
  const Route& route = topic.layout.routes()[group];
  const bool selected = std::ranges::any_of(piece.items, hasSelector);
  auto& [request, bytes] = topic.newest[group];
  bytes += piece.messageBytes();
  if (request != nullptr && !request->atomic && !piece.atomic && bytes <= kTargetBatchBytes &&
      request->items.size() + piece.items.size() <= kTargetBatchMessages) {
    std::ranges::move(piece.items, std::back_inserter(request->items));
  } else {
    bytes = piece.messageBytes();
    request = &plan.requests.emplace_back(std::move(piece));
    request->ticket = SpooledBatch::Ticket{.broker = route.broker};
    // `oldest_unanswered` stays 0, because after a crash the whole plan is sent again.
    v1::Sequence& sequence = request->ticket->sequence;
    sequence.set_producer_id(producerId_);
    sequence.set_epoch(epoch_);
    sequence.set_number(plan.numbers[route.broker]++);
  }
  if (selected) request->ticket->selectorQueues = route.queues;
}

Result<bool> Replayer::deliver() {
  const SpooledBatch& batch = round.batches.front();
  const Result<v1::SendResponse> response =
      sendOnce(setup.router, batch.ticket->broker, batch.request(),
               setup.router.runtime().deadlineAfter(setup.timeout));
  if (!response) {
    firstInDoubt_ |= response.error().outcomeUnknown();
    return onTrouble(response.error());
  }
  if (response->has_error()) return onRefusal(*response);
  round.batches.pop_front();
  firstInDoubt_ = false;
  unsaved = true;
  return true;
}

Error Replayer::onTrouble(const Error& error) {
  const SpooledBatch& batch = round.batches.front();
  setup.router.suspect(batch.ticket->broker);
  const Routes routes = setup.router.cached(batch.topic);
  const bool neverSeen = batch.ticket->sequence.producer_id() == producerId_ && !firstInDoubt_;
  const bool movable = batch.atomic ? std::ranges::all_of(batch.items, isMovable)
                                    : std::ranges::any_of(batch.items, isMovable);
  if (neverSeen && movable && routes && routes->size() > 1) {
    ++turn_;
    voidTickets();
  }
  return error;
}

// A broker looks at the sequence before the messages, so these refusals show that it has no copy.
Result<bool> Replayer::onRefusal(const v1::SendResponse& response) {
  SpooledBatch& batch = round.batches.front();
  const Error cause = wire::fromProto(response.error());
  if (cause.code() == ErrorCode::kOutOfSequence) {
    voidTickets();
    return true;
  }
  if (contradictsRoute(cause.code())) {
    setup.router.forget(batch.topic);
    voidTickets();
    return cause;
  }
  if (cause.retryAfter().count() > 0) return cause;  // The broker is well, and the ticket stands.
  const bool oneToBlame =
      response.has_refused_index() && response.refused_index() < batch.items.size();
  if (!oneToBlame && !isFinal(cause.code())) return onTrouble(cause);

  std::span<SpooledBatch::Item> refused = batch.items;
  if (oneToBlame && !batch.atomic) refused = refused.subspan(response.refused_index(), 1);
  std::map<const SpooledBatch::Item*, Error> causes;
  for (const SpooledBatch::Item& item : refused) causes.emplace(&item, cause);
  reject(causes);
  const bool followed = std::ranges::any_of(refused, &SpooledBatch::Item::ordered) ||
                        std::ranges::any_of(round.batches, hasItemBehindGap);
  for (SpooledBatch::Item& item : refused) item.withdrawn = true;
  std::erase_if(batch.items, [](const SpooledBatch::Item& item) { return item.withdrawn; });
  unsaved = true;
  // The refusal has not used up the number, so the rest keeps the ticket, unless later batches may
  // have lost messages too.
  if (batch.items.empty() || followed) voidTickets();
  if (batch.items.empty()) round.batches.pop_front();
  return true;
}

void Replayer::voidTickets() {
  const std::uint64_t producerId = round.batches.front().ticket->sequence.producer_id();
  for (SpooledBatch& batch : round.batches) {
    if (batch.ticket && batch.ticket->sequence.producer_id() == producerId) batch.ticket.reset();
  }
  firstInDoubt_ = false;
}

}  // namespace gantry::sdk
