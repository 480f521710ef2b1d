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
    /// Its send has had another outcome. It only keeps its place in a ticketed request.
    bool withdrawn = false;
    /// It follows a rejected message in its order, and is rejected once it is known not to be
    /// stored.
    bool behindGap = false;
    /// Of its frame in the intake's log, which gives its place in the spool's order. It is 0 until
    /// it is taken from there.
    std::uint64_t position = 0;
  };
  /// Under which a broker group may have stored the parcel, so that it must be sent just so again.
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
  /// Parcels on their way from the intake to a backlog. They have arrived if its log reaches past
  /// `position`, since nothing else is appended there.
  struct Move {
    std::string backlog;
    std::uint64_t position = 0;
    std::string parcels;
  };
  /// A topic, and the hash of a message group or a selector. 0 stands for all of the topic's.
  using Order = std::pair<std::string, std::uint64_t>;

  std::deque<Move> moves;
  /// Each has a rejected message. Those behind it with a position before the cut-off are rejected
  /// too.
  std::map<Order, std::uint64_t> cutOffs;
  /// Messages on their way to the folder `rejected`, in their order. They are never sent again.
  std::deque<SpooledBatch> rejected;
  std::deque<SpooledBatch> parcels;
};

/// Empty if nothing is unfinished.
std::string encodeUnfinished(const Unfinished& unfinished);
[[nodiscard]] bool parseUnfinished(std::string_view bytes, Unfinished& unfinished);

void appendParcel(const SpooledBatch& parcel, std::string& bytes);
/// Adds the parcels in `bytes`, or returns false.
[[nodiscard]] bool parseParcels(std::string_view bytes, std::deque<SpooledBatch>& parcels);

/// The message as the application sent it.
RejectedSend toRejectedSend(const std::string& topic, const SpooledBatch::Item& item, Error error);

}  // namespace gantry::sdk
