#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/ha/context.h"

namespace gantry::ha {

/// A master with a fixed role asks the other replicas for their logs before it leads, and copies
/// back what they have of its own epochs and it has lost. Its state must have no unlogged changes.
class Inquiry {
 public:
  /// What a replica has shown.
  struct Answer {
    std::uint64_t replica = 0;  ///< Its id, if it has shown a copy of this log.
    std::uint64_t epoch = 0;    ///< Its last epoch, or 0 if `lostEnd` is set.
    LogOffset lostEnd{};        ///< Where its copy ends, if this log is a prefix of it.
    bool hasLog = true;         ///< Otherwise it is asked again, since its log may be put back.
  };

  explicit Inquiry(const Context& context) : context_(context), startedMs_(context.nowMs()) {}

  /// Keeps asking the replica at `address` until it shows a log. Idempotent.
  void ask(const std::string& address);
  /// Call it after anything has happened.
  void poll();

  [[nodiscard]] std::int64_t ageMs() const { return context_.nowMs() - startedMs_; }
  /// The answer of the replica at `address`, or null until it has given one.
  [[nodiscard]] const Answer* answerOf(const std::string& address) const;
  [[nodiscard]] bool answered() const;
  /// Whether the replica with this id has shown a copy of this log, at whatever address.
  [[nodiscard]] bool shownBy(std::uint64_t replica) const;
  /// The address of the replica with the most that this log lacks, or null.
  [[nodiscard]] const std::string* ahead() const;
  /// The address of the replica with the latest epoch, if that is later than this log's, or null.
  [[nodiscard]] const std::string* later() const;

 private:
  struct Peer {
    std::unique_ptr<Network::Link> link;
    std::int64_t deadlineMs = kLongAgo;  ///< Ends the pause, or the wait for the replica.
    std::optional<Answer> answer;
  };

  void dial(const std::string& address, Peer& peer);
  void hear(Peer& peer, const v1::FollowResponse& response);
  [[nodiscard]] Answer judge(const v1::FollowResponse::Welcome& welcome) const;
  [[nodiscard]] Status append(const v1::FollowResponse::Records& records) const;
  void confirm();
  void hangUp(Peer& peer);
  /// The address of the replica whose answer has the highest `field` above `floor`, or null.
  template <typename Value>
  [[nodiscard]] const std::string* highest(Value Answer::*field, Value floor) const;

  const Context& context_;
  const std::int64_t startedMs_;
  std::map<std::string, Peer> peers_;
  Peer* source_ = nullptr;  ///< The replica that is being copied from.
  LogOffset confirmed_{};
};

}  // namespace gantry::ha
