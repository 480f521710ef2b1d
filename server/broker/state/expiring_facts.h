#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/broker/record.pb.h"
#include "server/broker/state/log_time.h"
#include "server/store/commit_log.h"
#include "server/store/view_store.h"

namespace gantry::broker {

// The keys of expiring facts are in the log, so they can never change.
std::string dedupFactKey(std::uint32_t topic, std::string_view dedupKey);
std::string outcomeFactKey(std::uint64_t holdId);
std::string resentFactKey(std::uint32_t topic, std::uint32_t queue, std::uint64_t offset);

/// Facts that outlive their segment for as long as they are unexpired. An expired one stays
/// until retention reaches it.
class ExpiringFacts {
 public:
  ExpiringFacts(store::ViewStore& views, const LogTime& time) : views_(views), time_(time) {}

  /// Finds a fact, expired or not, and corrects its times.
  [[nodiscard]] std::optional<record::ExpiringFact> find(std::string_view key) const;
  void put(record::ExpiringFact fact, const store::RecordView& record);
  void forget(std::string_view key);

 private:
  store::ViewStore& views_;
  const LogTime& time_;
};

/// The receipts of messages whose senders resend under the same id. Such resends follow within
/// seconds, so an id is kept for one to two minutes, and whole minutes are dropped at once.
///
/// Different messages can share an id, and are told apart by their fingerprints. A message that
/// version 0.1 stored has the fingerprint 0, which matches any.
class RecentIds {
 public:
  RecentIds(store::ViewStore& views, const LogTime& time) : views_(views), time_(time) {}

  [[nodiscard]] std::optional<v1::Receipt> find(std::uint32_t topic, std::string_view id,
                                                std::uint64_t fingerprint,
                                                std::int64_t nowMs) const;
  void put(const record::Sent& sent, std::int64_t nowMs);

 private:
  /// Minutes count on when the log's time goes back.
  [[nodiscard]] std::uint64_t minuteOf(std::int64_t timeMs) const {
    return (timeMs - time_.totalMs()) / 60'000 + 1;
  }

  store::ViewStore& views_;
  const LogTime& time_;
  std::uint64_t minute_ = 0;
  /// The last minute that may have the fingerprint 0, which those before the first put() may.
  std::uint64_t wildcardMinute_ = 0;
};

}  // namespace gantry::broker
