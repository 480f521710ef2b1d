#include "server/console/api/paging.h"

#include <fmt/format.h>

#include <functional>

namespace gantry::console {
namespace {

constexpr std::size_t kTimeDigits = 15;
/// The most rows that are read for one page.
constexpr std::size_t kMaxWalk = 10'250;

/// A space sorts before every character of a name.
std::string keyAt(std::chrono::system_clock::time_point time, const ReceivedMessage& message,
                  std::string_view rest) {
  return fmt::format("{:0{}} {} {}", epochMs(time), kTimeDigits, message.broker(), rest);
}

std::string_view timeIn(std::string_view key) { return key.substr(0, kTimeDigits); }

std::string queuePlaceOf(const ReceivedMessage& message) {
  return fmt::format("{:05} {:016x}", message.queue(), message.offset());
}

/// The second field of a recall handle or a transaction id, by which a broker orders ties.
std::string holdNumberIn(std::string_view handle) {
  handle.remove_prefix(handle.find('-') + 1);
  return fmt::format("{:0>16}", handle.substr(0, handle.find('-')));
}

}  // namespace

std::string rowKeyOf(const MessageTrace& trace) {
  const ReceivedMessage& message = trace.message;
  std::string place = queuePlaceOf(message);
  if (trace.state != MessageTrace::State::kStored) {
    const std::string traits = fmt::format("{} {} {} {}", message.id(), message.transactionId(),
                                           trace.recallHandle, message.body());
    place = fmt::format("held {:016x}", std::hash<std::string>()(traits));
  }
  return keyAt(message.storeTime(), message, fmt::format("{} {}", message.topic(), place));
}

std::string rowKeyOf(const FoundMessage& letter) {
  return keyAt(letter.message.storeTime(), letter.message, queuePlaceOf(letter.message));
}

std::string timerKeyOf(const HeldMessage& timer) {
  return keyAt(timer.dueTime.value_or(Time()), timer.message, holdNumberIn(timer.recallHandle));
}

std::string transactionKeyOf(const HeldMessage& transaction) {
  return keyAt(transaction.message.storeTime(), transaction.message,
               holdNumberIn(transaction.transactionId));
}

KeyedPage::KeyedPage(std::string after, std::size_t limit, Ties ties)
    : after_(std::move(after)), limit_(limit), ties_(ties) {
  if (after_.empty()) return;
  since_ = Time(std::chrono::milliseconds(
      about("after", [&] { return parseInteger(timeIn(after_), 0, epochMs(kLatestTime)); })));
}

bool KeyedPage::offer(std::string key, JsonObject row) {
  if (rows_.size() > limit_ && timeIn(key) > timeIn(rows_.rbegin()->first)) return false;
  if (++offered_ > kMaxWalk) return false;
  if (key > after_) rows_.emplace(std::move(key), std::move(row));
  if (rows_.size() > limit_ + 1) rows_.erase(std::prev(rows_.end()));
  return rows_.size() <= limit_ || ties_ == Ties::kAnyhow;
}

Result<JsonObject> KeyedPage::finish() const {
  if (offered_ > kMaxWalk) {
    return Error(ErrorCode::kInvalidArgument,
                 "the console reads about 10,000 messages for one page, and this one needs more. "
                 "Narrow the search, or use the command line");
  }
  JsonObject page;
  std::vector<JsonObject> items;
  for (const auto& [key, row] : rows_) {
    items.push_back(row);
    if (items.size() < limit_) continue;
    if (rows_.size() > limit_) page.add("next", key);
    break;
  }
  return page.add("items", items);
}

}  // namespace gantry::console
