#include "server/broker/state/memos.h"

#include "server/broker/state/view_key.h"

namespace gantry::broker {
namespace {

template <typename Value>
std::optional<Value> parsed(const std::optional<std::string>& bytes) {
  Value value;
  if (!bytes || !value.ParseFromString(*bytes)) return std::nullopt;
  return value;
}

}  // namespace

std::string dedupMemoKey(std::uint32_t topic, std::string_view dedupKey) {
  return keyOf("d", topic, dedupKey);
}

std::string outcomeMemoKey(std::uint64_t holdId) { return keyOf("o", holdId); }

std::string resentMemoKey(std::uint32_t topic, std::uint32_t queue, std::uint64_t offset) {
  return keyOf("r", topic, queue, offset);
}

std::optional<record::Memo> Memos::find(std::string_view key) const {
  auto memo = parsed<record::Memo>(views_.get(viewKey(View::kMemo, key)));
  if (!memo) return memo;
  const std::int64_t shiftMs = time_.shiftMs(store::LogOffset{memo->log_offset()});
  if (memo->expire_time_ms() != 0) memo->set_expire_time_ms(memo->expire_time_ms() + shiftMs);
  if (memo->time_ms() != 0) memo->set_time_ms(memo->time_ms() + shiftMs);
  return memo;
}

void Memos::put(record::Memo memo, const store::RecordView& record) {
  // One that retention carries forward brings its time, since a replay may lack the first record.
  if (memo.has_outcome() && memo.time_ms() == 0) {
    // A decision after a recall does not change what became of it.
    const auto old = memo.outcome().recalled() ? find(memo.key()) : std::nullopt;
    const bool same = old && old->outcome().recalled();
    memo.set_time_ms(same ? old->time_ms() : record.timeMs);
  }
  std::string key = viewKey(View::kMemo, memo.key());
  memo.clear_key();
  memo.set_log_offset(raw(record.offset));
  views_.put(std::move(key), memo.SerializeAsString());
}

void Memos::forget(std::string_view key) { views_.erase(viewKey(View::kMemo, key)); }

std::optional<v1::Receipt> RecentIds::find(std::uint32_t topic, std::string_view id,
                                           std::uint64_t fingerprint, std::int64_t nowMs) const {
  for (const std::uint64_t wanted : {fingerprint, std::uint64_t{0}}) {
    if (wanted != fingerprint && minute_ > 0 && minuteOf(nowMs) > wildcardMinute_ + 1) break;
    for (const std::uint64_t minute : {minuteOf(nowMs), minuteOf(nowMs) - 1}) {
      auto receipt =
          parsed<v1::Receipt>(views_.get(viewKey(View::kRecentId, minute, topic, wanted, id)));
      if (receipt) return receipt;
    }
  }
  return std::nullopt;
}

void RecentIds::put(const record::Sent& sent, std::int64_t nowMs) {
  if (minute_ == 0 || sent.fingerprints().empty()) {
    wildcardMinute_ = std::max(minute_, minuteOf(nowMs));
  }
  if (minuteOf(nowMs) > minute_) {
    views_.discard({viewKey(View::kRecentId, minute_ > 0 ? minute_ - 1 : 0),
                    viewKey(View::kRecentId, minuteOf(nowMs) - 1)});
    minute_ = minuteOf(nowMs);
  }
  for (int i = 0; i < sent.receipts_size(); ++i) {
    const v1::Receipt& receipt = sent.receipts(i);
    if (receipt.duplicate()) continue;
    const std::uint64_t fingerprint = i < sent.fingerprints_size() ? sent.fingerprints(i) : 0;
    views_.put(
        viewKey(View::kRecentId, minute_, sent.by_id_topic(), fingerprint, receipt.message_id()),
        receipt.SerializeAsString());
  }
}

}  // namespace gantry::broker
