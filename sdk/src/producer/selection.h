#pragma once

#include <cstdint>
#include <vector>

#include "sdk/src/producer/pending_send.h"
#include "sdk/src/producer/topic_layout.h"

namespace gantry::sdk {

Selection makeSelection(const QueueSelector& selector, const Message& message);
/// Whether such a send belongs to a message group or a selected queue.
bool hasOrder(const QueueSelector& selector, const Message& message);

/// Runs the application's selector, so no lock may be held.
Result<std::uint32_t> runSelector(const CustomSelection& custom,
                                  const std::vector<MessageQueue>& queues);
/// Sets the queue of a selection that is not empty, and returns its broker group. A custom selector
/// must have seen this layout's queues.
Result<std::uint32_t> resolve(Selection& selection, const TopicLayout& layout);

}  // namespace gantry::sdk
