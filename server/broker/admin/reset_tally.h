#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "gantry/v1/admin.pb.h"
#include "server/broker/context.h"

namespace gantry::broker {

/// Counts the messages that a reset sends back or passes over, leaving out those that the group's
/// filters do not match. It notes the progress before the reset, and may count after it.
struct ResetTally {
  /// Consecutive messages of one move's queue.
  struct Span {
    enum class Kind {
      kRewound,  ///< Finished, and after the new offset.
      kBehind,   ///< Finished, and before it.
      kPassed,   ///< Unfinished, and before it.
      kAhead,    ///< Unfinished, and after it: skipped if only a dropped filter matches.
    };
    Kind kind;
    int move;
    std::uint64_t begin;
    std::uint64_t end;
    bool shelved = false;  ///< The shelf may mark some of the messages as unfinished after all.
  };

  record::Subscription subscription;  ///< Only `group` and `topic` are set.
  /// The filters that stay, beside the response's `dropped_filters`.
  std::vector<v1::Filter> kept;
  std::vector<Span> spans;
  std::map<int, Shelves::Summary> shelves;  ///< By move.

  /// `end` is that of the queue, and `to` the new offset.
  void add(int move, const Cursor& cursor, std::uint64_t to, std::uint64_t end);
  [[nodiscard]] bool rewinds() const;
};

/// Fills in the counts of the response's moves, in slices of bounded work, and answers with it.
void answerWithCounts(const BrokerContext& context, ResetTally tally,
                      v1::ResetGroupResponse response, Reply<v1::ResetGroupResponse> reply);

}  // namespace gantry::broker
