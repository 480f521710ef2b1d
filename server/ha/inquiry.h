#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/ha/context.h"

namespace gantry::ha {

/// A master with a fixed role asks the other replicas for their logs before it leads, and copies
/// back what they have of its own epochs and it has lost. Its journal must not have strayed.
class Inquiry {
 public:
  /// What a replica has shown.
  struct Answer {
    std::uint64_t replica = 0;  ///< Its id, if it has shown a copy of this log.
    std::uint64_t epoch = 0;    ///< The last in its log, unless this log goes on into that one.
    LogOffset lostEnd{};        ///< Where its copy ends, if this log is a prefix of it.
    bool hasLog = true;         ///< Otherwise it is asked again, since its log may be put back.
  };

  explicit Inquiry(const Context& context) : context_(context), startedMs_(context.nowMs()) {}

  /// Asks until it has been shown a log. Repeating it changes nothing.
  void ask(const std::string& address);
  /// Call it after anything has happened.
  void poll();

  [[nodiscard]] std::int64_t ageMs() const { return context_.nowMs() - startedMs_; }
  /// Null until there is one.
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
    std::int64_t deadlineMs = kLongAgo;  ///< Of the pause, or of its next word.
    std::optional<Answer> answer;
  };

  void dial(const std::string& address, Peer& peer);
  void hear(Peer& peer, const v1::FollowResponse& response);
  [[nodiscard]] Answer judge(const v1::FollowResponse::Welcome& welcome) const;
  [[nodiscard]] Status append(const v1::FollowResponse::Records& records) const;
  void confirm();
  void hangUp(Peer& peer);

  const Context& context_;
  const std::int64_t startedMs_;
  std::map<std::string, Peer> peers_;
  Peer* source_ = nullptr;  ///< The one that is being copied from.
  LogOffset confirmed_{};
};

}  // namespace gantry::ha
