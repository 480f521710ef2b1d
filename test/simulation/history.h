#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gantry/v1/producer.pb.h"
#include "gantry/v1/transaction.pb.h"

namespace gantry::simulation {

inline constexpr const char* kTopic = "orders";
/// No group consumes it, and the history leaves it out.
inline constexpr const char* kProbeTopic = "probes";

/// A message's id is its index in the history, in decimal. The SDK gives its messages ids of its
/// own and a born host, and they have the index as their body.
using MessageId = std::size_t;

struct GroupRules {
  std::string name;
  bool ordered = false;
  std::string tag;  ///< Empty takes all.
  /// Its members take one tag each, and come and go.
  bool split = false;
};

/// All that clients were told and all that was committed, checked against docs/guarantees.md as it
/// comes in. It knows nothing of how the broker works.
class History {
 public:
  struct Place {
    std::uint32_t queue = 0;
    std::uint64_t offset = 0;
    auto operator<=>(const Place&) const = default;
  };
  struct Message {
    // As it was sent.
    v1::Message sent;
    int producer = 0;
    bool transactional = false;
    std::int64_t notBeforeMs = 0;  ///< The earliest that it can fall due, or 0.
    std::int64_t storedMs = 0;     ///< The earliest from which its age can count.

    // What its producer asked and heard.
    bool acknowledged = false;
    bool spooled = false;
    bool failed = false;
    bool refused = false;  ///< It has failed, and is said not to be stored.
    bool commitAsked = false;
    bool rollbackAsked = false;
    v1::Decision decision = v1::DECISION_UNKNOWN;
    std::optional<bool> recalled;

    // What the committed log shows.
    std::optional<Place> place;
    bool expired = false;
  };
  using Slot = std::pair<std::int32_t, std::uint64_t>;  ///< A group's lane, and an offset in it.
  /// One message of a delivery.
  struct Lent {
    std::int32_t lane = 0;
    v1::StoredMessage stored;

    [[nodiscard]] Slot slot() const { return {lane, stored.offset()}; }
  };
  /// Who said something to a client, and when.
  struct Source {
    std::uint64_t moment = 0;
    std::uint64_t masterEpoch = 0;  ///< 0 for a slave.
  };

  explicit History(std::int64_t retentionMs) : retentionMs_(retentionMs) {}

  [[nodiscard]] std::size_t size() const { return messages_.size(); }
  [[nodiscard]] const Message& operator[](MessageId id) const { return messages_[id]; }
  /// Fails for a message that nobody sent, or that differs from what was sent.
  [[nodiscard]] MessageId identify(const v1::Message& message) const;
  /// Rises with each call.
  std::uint64_t nextMoment() { return ++moment_; }
  [[nodiscard]] std::int64_t latestTimeMs() const { return latestTimeMs_; }

  /// A broker may believe that it is this late.
  void clockShows(std::int64_t timeMs);
  void clockFellBack(std::int64_t timeMs);
  /// A broker starts under a fast calendar, so store times may be taken back from now on.
  void distrustStoreTimes() { storeTimesHold_ = false; }

  /// Gives it its id. No broker may believe that it is before `earliestTimeMs`.
  MessageId submit(v1::Message message, int producer, bool transactional,
                   std::int64_t earliestTimeMs);
  /// Without a receipt, only that it was stored.
  void acknowledge(MessageId id, const v1::Receipt* receipt = nullptr, std::uint32_t index = 0);
  void spool(MessageId id) { messages_[id].spooled = true; }
  void fail(MessageId id, bool inDoubt);
  void askToCommit(MessageId id) { messages_[id].commitAsked = true; }
  void askToRollBack(MessageId id) { messages_[id].rollbackAsked = true; }
  void decide(MessageId id, v1::Decision decision);
  void recall(MessageId id, bool recalled);

  void publish(MessageId id, Place place, std::int64_t storeTimeMs);
  void deadLetter(const std::string& group, MessageId id);
  void carryDeadLetter(const std::string& group, MessageId id);
  /// The group has dropped its filter for this tag.
  void dropFilter(const std::string& group, const std::string& tag);
  /// Retention has removed all before `first`.
  void expire(Place first);

  /// A reader was shown this message of the topic.
  MessageId see(const v1::StoredMessage& stored);
  void deliver(const GroupRules& group, const std::vector<Lent>& delivery, Source source);
  /// The SDK calls a listener of an ordered group.
  void handToListener(const GroupRules& group, MessageId id);
  /// A consumer is about to acknowledge it.
  void consume(const std::string& group, MessageId id);
  /// The acknowledgement was confirmed.
  void confirm(const std::string& group, const Lent& lent, Source source);

  /// Once nothing is pending: each message is in the topic if and only if it must be.
  void checkPublished() const;
  /// What the group is still owed beyond its `retrying` messages, in words. Empty if nothing.
  [[nodiscard]] std::string owedTo(const GroupRules& group, std::uint64_t retrying) const;
  [[nodiscard]] std::size_t deadLetters(const std::string& group) const;

 private:
  struct Progress {
    std::set<MessageId> delivered;
    std::map<MessageId, std::uint64_t> consumedAt;  ///< The first moment.
    std::set<MessageId> dead;
    std::set<std::string> droppedTags;
    std::map<Slot, Source> confirmed;
  };

  void checkMayAppear(const Message& message) const;
  void checkOrder(const GroupRules& group, MessageId id, const std::set<MessageId>& ahead,
                  std::uint64_t moment);

  const std::int64_t retentionMs_;
  std::uint64_t moment_ = 0;
  std::int64_t latestTimeMs_ = 0;
  bool storeTimesHold_ = true;
  std::vector<Message> messages_;
  std::map<std::uint32_t, std::vector<MessageId>> queues_;
  std::map<std::string, std::vector<MessageId>> keys_;  ///< In the order published.
  std::map<std::pair<int, std::string>, MessageId> lastOfProducersKey_;
  std::map<std::string, Progress> groups_;
};

}  // namespace gantry::simulation
