#include "server/broker/state/expiring_facts.h"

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

std::string dedupFactKey(std::uint32_t topic, std::string_view dedupKey) {
  return keyOf("d", topic, dedupKey);
}

std::string outcomeFactKey(std::uint64_t holdId) { return keyOf("o", holdId); }

std::string resentFactKey(std::uint32_t topic, std::uint32_t queue, std::uint64_t offset) {
  return keyOf("r", topic, queue, offset);
}

std::optional<record::ExpiringFact> ExpiringFacts::find(std::string_view key) const {
  auto fact = parsed<record::ExpiringFact>(views_.get(viewKey(View::kFact, key)));
  if (!fact) return fact;
  const std::int64_t shiftMs = time_.shiftMs(store::LogOffset{fact->log_offset()});
  if (fact->expire_time_ms() != 0) fact->set_expire_time_ms(fact->expire_time_ms() + shiftMs);
  if (fact->time_ms() != 0) fact->set_time_ms(fact->time_ms() + shiftMs);
  return fact;
}

void ExpiringFacts::put(record::ExpiringFact fact, const store::RecordView& record) {
  // A fact that retention carries forward brings its time, since a replay may lack the first
  // record.
  if (fact.has_outcome() && fact.time_ms() == 0) {
    // A decision after a recall does not change what became of the message.
    const auto old = fact.outcome().recalled() ? find(fact.key()) : std::nullopt;
    const bool same = old && old->outcome().recalled();
    fact.set_time_ms(same ? old->time_ms() : record.timeMs);
  }
  std::string key = viewKey(View::kFact, fact.key());
  fact.clear_key();
  fact.set_log_offset(raw(record.offset));
  views_.put(std::move(key), fact.SerializeAsString());
}

void ExpiringFacts::forget(std::string_view key) { views_.erase(viewKey(View::kFact, key)); }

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
