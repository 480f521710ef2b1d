#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <string>
#include <vector>

#include "server/broker/lease/consumers.h"
#include "server/broker/trace/history.h"
#include "server/filter/filter.h"

namespace gantry::broker {

/// Applies logged filters to the messages of one page, within a bound on the work. It compiles each
/// only once, and tests each message with it only once.
class LoggedFilters {
 public:
  /// The calls that follow are about another message.
  void nextMessage();
  /// No filter at all takes every message.
  bool accept(const google::protobuf::RepeatedPtrField<v1::Filter>& filters,
              const wire::MessageView& message);
  /// True too if the message has had its share of the work, which counts as an assumption.
  bool accepts(const v1::Filter& source, const wire::MessageView& message);
  [[nodiscard]] std::size_t assumptions() const { return assumptions_; }
  /// Whether the page should take no further message.
  [[nodiscard]] bool spent() const { return effort_ >= Slice::kBytes; }

 private:
  struct Known {
    std::shared_ptr<const filter::Filter> filter;  ///< Null if it does not compile.
    std::size_t message = 0;                       ///< The message that `accepts` is about.
    bool accepts = true;
  };

  absl::flat_hash_map<std::string, Known> known_;
  std::size_t message_ = 0;
  std::size_t effort_ = 0;  ///< As in filter::Filter::advance().
  std::size_t limit_ = 0;
  std::size_t assumptions_ = 0;
};

/// All that is known of one stored message in one group.
struct Evidence {
  const State& state;
  const Subscription& subscription;
  const Dispatcher* dispatcher;  ///< Null on a slave, which has only the log to go by.
  const wire::MessageView& message;
  std::uint32_t queue;
  std::uint64_t offset;
  store::LogOffset stored;
  const std::vector<const Copy*>& copies;  ///< The group's, in log order.
  const Milestones& milestones;
  LoggedFilters& filters;
};

/// Fills in all but the group's name.
v1::GroupTrace traceInGroup(const Evidence& evidence);

/// Whether an operator, rather than a failure, put the message among a group's retries.
inline bool isResend(const record::TraceIndexEntry& traced) {
  return traced.kind() == record::TraceIndexEntry::QUEUED && traced.origin().attempts() == 0;
}

}  // namespace gantry::broker
