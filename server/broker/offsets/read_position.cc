#include "server/broker/offsets/read_position.h"

#include <algorithm>

namespace gantry::broker {
namespace {

/// The first epoch that may not follow from the reader's. Where the reader's is unknown, that is
/// the one in which the present master took over.
const v1::Epoch& epochAfterFork(const std::deque<v1::Epoch>& epochs, std::uint64_t readersEpoch) {
  auto last = std::ranges::find(epochs.rbegin(), epochs.rend(), readersEpoch, &v1::Epoch::id);
  if (last == epochs.rend()) {
    last = std::find_if(epochs.rbegin(), epochs.rend(), [&](const v1::Epoch& epoch) {
      return epoch.master() != epochs.back().master();
    });
  }
  return *last.base();
}

}  // namespace

bool knowsEpoch(const State& state, std::uint64_t epoch) {
  const std::deque<v1::Epoch>& epochs = state.epochs();
  return std::ranges::find(epochs.rbegin(), epochs.rend(), epoch, &v1::Epoch::id) != epochs.rend();
}

std::uint64_t presentOffset(const State& state, const QueueIndex& queue,
                            const v1::QueueOffset& position) {
  if (position.epoch() == 0 || position.epoch() == state.epoch().id() || state.epochs().empty() ||
      position.offset() <= queue.first()) {
    return position.offset();
  }
  const std::uint64_t fork = epochAfterFork(state.epochs(), position.epoch()).log_offset();
  const auto precedesFork = [&](const IndexEntry& entry) { return entry.logOffset < fork; };
  if (position.offset() <= queue.end() &&
      std::ranges::all_of(queue.read(position.offset() - 1, 1), precedesFork)) {
    return position.offset();
  }
  return std::min(position.offset(), queue.seek(precedesFork));
}

std::uint64_t presentOffset(const State& state, const QueueIndex& queue, std::uint64_t offset) {
  if (offset <= queue.end() || state.epochs().empty()) return offset;
  const v1::Epoch& takeover = epochAfterFork(state.epochs(), /*readersEpoch=*/0);
  if (&takeover == &state.epochs().front()) return offset;  // The log has had no other master.
  return queue.seek(
      [&](const IndexEntry& entry) { return entry.logOffset < takeover.log_offset(); });
}

}  // namespace gantry::broker
