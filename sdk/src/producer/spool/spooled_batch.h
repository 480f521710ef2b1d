#pragma once

#include <gantry/producer.h>

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gantry/v1/producer.pb.h"
#include "sdk/src/producer/pending_send.h"

namespace gantry::sdk {

/// Spooled messages of one topic, no more than one request can carry.
struct SpooledBatch {
  struct Item {
    [[nodiscard]] bool ordered() const {
      return selector != Selection::Kind::kNone || affinity.kind == Affinity::Kind::kMessageGroup;
    }

    std::string encoded;                                ///< A serialized `gantry.v1.Batch` of one.
    Selection::Kind selector = Selection::Kind::kNone;  ///< Never kCustom.
    std::uint64_t selectorValue = 0;
    Affinity affinity;
    std::uint32_t bodyBytes = 0;
    /// The send has had another outcome. The item only keeps its place in a ticketed request.
    bool withdrawn = false;
    /// The item follows a rejected message with its ordering key, and is rejected once it is known
    /// not to be stored.
    bool behindGap = false;
    /// The position of the item's frame in the intake's log, which gives its place in the spool's
    /// order. 0 until the item is taken from there.
    std::uint64_t position = 0;
  };
  /// The broker group and sequence under which the batch may have been stored. A resend must use
  /// the same, so that the broker can deduplicate it.
  struct Ticket {
    std::string broker;
    v1::Sequence sequence;
    std::uint32_t selectorQueues = 0;
  };

  [[nodiscard]] std::size_t messageBytes() const;
  /// Only with a ticket.
  [[nodiscard]] v1::SendRequest request() const;

  std::string topic;
  bool atomic = false;
  std::optional<Ticket> ticket;
  std::vector<Item> items;
  std::optional<Error> rejection;  ///< Only in `Unfinished::rejected`.
};

/// What has been taken from a log and is not finished. The log's head holds it.
struct Unfinished {
  /// Batches on their way from the intake to a backlog. They have arrived if its log reaches past
  /// `position`, since nothing else is appended there.
  struct Move {
    std::string backlog;
    std::uint64_t position = 0;
    std::string batches;
  };
  /// A topic, and the hash of a message group or a selector. 0 stands for all of the topic's.
  using Order = std::pair<std::string, std::uint64_t>;

  std::deque<Move> moves;
  /// The ordering keys that have a rejected message. Later messages of a key with a position before
  /// the cut-off are rejected too.
  std::map<Order, std::uint64_t> cutOffs;
  /// Messages on their way to the folder `rejected`, in their order. They are never sent again.
  std::deque<SpooledBatch> rejected;
  std::deque<SpooledBatch> batches;
};

/// Empty if nothing is unfinished.
std::string encodeUnfinished(const Unfinished& unfinished);
[[nodiscard]] bool parseUnfinished(std::string_view bytes, Unfinished& unfinished);

void appendSpooledBatch(const SpooledBatch& batch, std::string& bytes);
/// Adds the batches in `bytes`, or returns false.
[[nodiscard]] bool parseSpooledBatches(std::string_view bytes, std::deque<SpooledBatch>& batches);

/// The message as the application sent it.
RejectedSend toRejectedSend(const std::string& topic, const SpooledBatch::Item& item, Error error);

}  // namespace gantry::sdk
