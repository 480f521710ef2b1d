#include "sdk/src/producer/selection.h"

#include <fmt/format.h>

#include "sdk/src/message/message_access.h"
#include "sdk/src/runtime/logging.h"

namespace gantry::sdk {

Selection makeSelection(const QueueSelector& selector, const Message& message) {
  if (const auto hash = MessageAccess::hash(selector))
    return {.kind = Selection::Kind::kHash, .value = *hash};
  if (const auto index = MessageAccess::index(selector)) {
    return {.kind = Selection::Kind::kIndex, .value = *index};
  }
  if (const auto& function = MessageAccess::function(selector)) {
    return {.kind = Selection::Kind::kCustom,
            .custom = std::make_shared<CustomSelection>(CustomSelection{function, message})};
  }
  return {};
}

bool hasOrder(const QueueSelector& selector, const Message& message) {
  return !message.messageGroup().empty() || MessageAccess::hash(selector) ||
         MessageAccess::index(selector) || MessageAccess::function(selector);
}

Result<std::uint32_t> runSelector(const CustomSelection& custom,
                                  const std::vector<MessageQueue>& queues) {
  try {
    const std::size_t index = custom.function(queues, custom.message);
    if (Status valid = checkChoice(index, queues.size()); !valid) return valid.error();
    return static_cast<std::uint32_t>(index);
  } catch (...) {
    return Error(ErrorCode::kInvalidArgument,
                 fmt::format("the selector threw: {}.", describeCurrentException()));
  }
}

Result<std::uint32_t> resolve(Selection& selection, const TopicLayout& layout) {
  if (selection.custom && !selection.custom->choice) return selection.custom->choice.error();
  const Result<TopicLayout::Slot> slot =
      selection.kind == Selection::Kind::kHash
          ? layout.slotOfHash(selection.value)
          : layout.slotAt(selection.custom ? *selection.custom->choice : selection.value);
  if (!slot) return slot.error();
  selection.queue = slot->queue;
  selection.index = slot->index;
  return slot->group;
}

}  // namespace gantry::sdk
