#include "sdk/src/producer/topic_layout.h"

#include <fmt/format.h>

#include <algorithm>

#include "wire/rules.h"

namespace gantry::sdk {

Result<TopicLayout> TopicLayout::make(std::vector<Route> routes) {
  const auto described = [](const Route& route) {
    return route.queues > 0 && route.initialQueues > 0 && route.maxBodyBytes > 0;
  };
  const auto model = std::ranges::find_if(routes, described);
  if (model == routes.end() || routes.front().added) {
    return Error(ErrorCode::kInternal, "the topic's route has no queues.");
  }
  TopicLayout layout;
  for (std::uint32_t group = 0; group < routes.size(); ++group) {
    Route& route = routes[group];
    // A group that is down may be known by name alone.
    if (route.queues == 0) route.queues = model->queues;
    if (route.initialQueues == 0) route.initialQueues = model->initialQueues;
    if (route.maxBodyBytes == 0) route.maxBodyBytes = model->maxBodyBytes;
    if (!route.added) layout.initialGroups_.push_back(group);
  }
  layout.indexes_.resize(routes.size());
  layout.routes_ = std::move(routes);
  layout.list(/*added=*/false);
  layout.list(/*added=*/true);
  return layout;
}

void TopicLayout::list(bool added) {
  const std::uint32_t most = std::ranges::max_element(routes_, {}, &Route::queues)->queues;
  for (std::uint32_t queue = 0; queue < most; ++queue) {
    for (std::uint32_t group = 0; group < routes_.size(); ++group) {
      if (routes_[group].added != added || queue >= routes_[group].queues) continue;
      indexes_[group].push_back(queueCount());
      slots_.push_back({group, queue, queueCount()});
    }
  }
}

std::vector<MessageQueue> TopicLayout::queues(const std::string& topic) const {
  std::vector<MessageQueue> queues;
  queues.reserve(slots_.size());
  for (const Slot& slot : slots_) queues.push_back({topic, slot.queue, routes_[slot.group].broker});
  return queues;
}

Result<TopicLayout::Slot> TopicLayout::slotAt(std::uint64_t index) const {
  if (Status valid = checkChoice(index, slots_.size()); !valid) return valid.error();
  return slots_[index];
}

TopicLayout::Slot TopicLayout::slotOfHash(std::uint64_t hash) const {
  const std::vector<std::uint32_t>& indexes = indexes_[groupOfKey(hash)];
  return slots_[indexes[hash % indexes.size()]];
}

std::uint32_t TopicLayout::groupOfKey(std::uint64_t hash) const {
  if (initialGroups_.size() == 1) return 0;
  return initialGroups_[wire::brokerOfKey(hash, routes_[0].initialQueues, initialGroups_.size())];
}

Status TopicLayout::checkLimits(std::uint32_t group, std::size_t bodyBytes,
                                std::size_t batchBytes) const {
  const Route& route = routes_[group];
  const auto broker = [&] {
    return route.channel ? route.channel->address : wire::quoted(route.broker);
  };
  if (bodyBytes > route.maxBodyBytes) {
    return Error(ErrorCode::kMessageTooLarge,
                 fmt::format("the body is {} bytes and broker {} accepts {}. Shrink the body or "
                             "raise maxMessageSize.",
                             bodyBytes, broker(), route.maxBodyBytes));
  }
  if (const std::size_t limit = route.maxBodyBytes + wire::kBatchAllowanceBytes;
      batchBytes > limit) {
    return Error(ErrorCode::kMessageTooLarge,
                 fmt::format("the batch is {} bytes and broker {} accepts {}. Split the batch.",
                             batchBytes, broker(), limit));
  }
  return {};
}

Error TopicLayout::splitBatch(std::uint32_t one, std::uint32_t other) const {
  return {ErrorCode::kInvalidArgument,
          fmt::format("the batch's message groups or dedup keys belong to broker groups {} and {}, "
                      "and a batch is stored by one. Split the batch, or give its messages one "
                      "message group.",
                      wire::quoted(routes_[one].broker), wire::quoted(routes_[other].broker))};
}

Status checkChoice(std::uint64_t index, std::size_t queues) {
  if (index < queues) return {};
  return Error(ErrorCode::kInvalidArgument,
               fmt::format("the selector chose queue {}, and the topic has queues 0 to {}.", index,
                           queues - 1));
}

}  // namespace gantry::sdk
