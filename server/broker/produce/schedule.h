#pragma once

#include <functional>
#include <string_view>

#include "server/broker/context.h"

namespace gantry::broker {

/// Hands each hold of one kind to an action when it falls due, with its message read ahead.
class Schedule {
 public:
  /// Must release the hold or move its due time into the future. `entry` lives as long as the
  /// RecordBuilder.
  using Action = std::function<void(RecordBuilder&, const record::Hold&, std::string_view entry)>;

  Schedule(const BrokerContext& context, Holds::Kind kind, Action action);

  /// Notices holds that have been added. Call it after anything has happened.
  void poll();

 private:
  void run();
  /// Deals with the soonest holds that are due. Returns whether another record may follow at once.
  bool writeRecord(Slice& slice);

  const BrokerContext& context_;
  Holds::Kind kind_;
  Action action_;
  Alarm alarm_;
  Alarm pause_;  ///< Set while the disk is too full.
  bool fetching_ = false;
};

/// Keeps the hold as it is until a later time.
record::Hold& postpone(RecordBuilder& builder, const record::Hold& hold, std::int64_t dueTimeMs);

}  // namespace gantry::broker
