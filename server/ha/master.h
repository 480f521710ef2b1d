#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gantry/v1/cluster.pb.h"
#include "server/ha/context.h"
#include "server/ha/feed.h"

namespace gantry::ha {

/// This replica as the master of one epoch: its slaves, which of them are in sync, and so what is
/// committed.
///
/// A master changes the roster only by proposing another and waiting until one is stored. Meanwhile
/// commits wait for the slaves of both, since either may be the one that picks the next master.
///
/// With fixed roles an operator may have promoted any slave that is silent, which a name server
/// would know. So such a slave leaves the in-sync set only once a name server has answered, and the
/// master serves without it only while one keeps answering, or on an operator's word.
class Master {
 public:
  /// The journal must have begun the epoch. In a group that elects, a full set never shrinks
  /// below its minimum, so that there is always a replica to elect.
  Master(const Context& context, v1::Roster roster);
  Master(const Master&) = delete;
  Master& operator=(const Master&) = delete;
  ~Master();

  Result<std::shared_ptr<Feed>> admit(const v1::FollowRequest::Hello& hello,
                                      std::shared_ptr<Feed::Writer> peer);
  /// Looks at the slaves, and may make a proposal.
  void review();
  /// Commits what the slaves allow, and ships. Call it once the broker's serving mode fits the
  /// roster.
  void advance();

  [[nodiscard]] const v1::Roster& roster() const { return roster_; }
  /// The roster that waits to be stored, if any. It stays the same until stored() is called.
  [[nodiscard]] const std::optional<v1::Roster>& proposal() const { return proposal_; }
  /// The stored roster has changed, so that the proposal can no longer take effect.
  void stored(v1::Roster roster);
  /// Who is alive, or null while rosters cannot be stored. Only for a group that elects.
  void sawPresent(const std::vector<v1::Presence>* present);
  /// As Node::needsNameServer() and Node::heardNameServer().
  [[nodiscard]] bool needsNameServer() const;
  void heardNameServer(std::int64_t askedMs);
  /// An operator's word that no slave has been promoted. It holds until that slave or a name server
  /// is heard from.
  void trust();

  /// The in-sync slave at `address` or, if that is empty, the one that is furthest along.
  [[nodiscard]] Result<std::uint64_t> chooseSuccessor(const std::string& address) const;
  /// Whether every slave that keeps up has confirmed the whole log.
  [[nodiscard]] bool slavesHaveAll() const;
  /// Whether this slave has confirmed the whole log.
  [[nodiscard]] bool hasAll(std::uint64_t slave) const;
  /// Proposes a roster that names `successor`.
  void offer(std::uint64_t successor) { successor_ = successor; }
  /// Tells `successor` to take over, and returns its address.
  std::string appoint(std::uint64_t successor);
  /// Takes sends without a slave, until one is in sync.
  void goAlone() { alone_ = true; }
  /// Proposes a roster without the slave at `address`, which must be down.
  Status forget(const std::string& address);
  [[nodiscard]] bool knows(const std::string& address) const;

  [[nodiscard]] bool hasSlaves() const { return !slaves_.empty(); }
  /// Whether commits wait for a slave that is long overdue or for room on the disk, or the master
  /// may have been replaced.
  [[nodiscard]] bool stalled() const {
    return stalledSinceMs_.has_value() || fenced_ || !context_.journal().space().lastWrite();
  }
  [[nodiscard]] bool takesSends() const { return alone_ || inSync_ >= minInSync_; }
  /// Why the master is stalled or takes no sends, or an empty string.
  [[nodiscard]] std::string trouble() const;
  void describe(v1::DescribeReplicaResponse& response) const;

 private:
  struct Slave {
    std::string address;
    std::shared_ptr<Feed> feed;  ///< Null until it has connected in this epoch.
    LogOffset confirmed{};
    std::int64_t caughtUpMs = kLongAgo;
    std::int64_t seenMs = 0;        ///< When it was last connected, or else when this epoch began.
    std::int64_t heardMs = 0;       ///< When it last spoke, or else when this epoch began.
    std::uint32_t formatLevel = 0;  ///< The highest level that it can read.
    bool inSync = false;            ///< In the stored roster.
    bool joining = false;           ///< It keeps up, and is waited for so that it can be added.
    bool awaited = false;
    bool present = true;
    bool trusted = false;    ///< An operator has said that it was not promoted.
    bool forgotten = false;  ///< It is erased once a roster without it is stored.

    [[nodiscard]] bool connected() const { return feed && feed->open(); }
  };

  [[nodiscard]] bool synchronous() const { return context_.epoch().synchronous(); }
  [[nodiscard]] bool keepsUp(const Slave& slave) const;
  [[nodiscard]] bool overdue(const Slave& slave) const;
  /// Whether the slave is silent, and only a name server can tell that it has not been promoted.
  [[nodiscard]] bool suspect(const Slave& slave) const;
  /// Whether commits must wait for the slave until a name server has answered.
  [[nodiscard]] bool pinned(const Slave& slave) const;
  /// Whether the slave is suspect, and no name server has answered lately.
  [[nodiscard]] bool fences(const Slave& slave) const;
  void listen(Slave& slave) const;
  void reviewStall();
  void reviewDisk();
  /// Tells the journal whether its format level may rise.
  void reviewFormat() const;
  void countReplicas();
  /// Erases the slaves that no roster needs to name any more.
  void dropGone();
  [[nodiscard]] v1::Roster wishedRoster() const;
  void chooseAwaited();
  void redirectReads() const;
  /// Keeps the log within the disks of the slaves that commits cannot do without. A slave that had
  /// to refuse a record would never get the trim behind it.
  void keepWithinSlaves() const;

  const Context& context_;
  v1::Roster roster_;
  std::optional<v1::Roster> proposal_;
  std::map<std::uint64_t, Slave> slaves_;
  std::vector<std::string> presentAddresses_;
  std::string olderPresent_;  ///< The address of a live replica that lacks the newest format level.
  /// Until then a slave that this master has not heard of may still connect.
  const std::int64_t gatheringUntilMs_;
  bool canStore_ = true;
  bool alone_ = false;
  bool fenced_ = false;
  std::int64_t nameServerMs_ = kLongAgo;  ///< When the last answered ping was sent.
  std::uint64_t successor_ = 0;
  std::size_t inSync_ = 1;
  std::size_t minInSync_ = 1;
  std::optional<std::int64_t> stalledSinceMs_;
  LogOffset flushed_{};
  std::int64_t diskAliveMs_;  ///< When the disk was last seen to be idle, or to make progress.
  std::int64_t reviewedMs_;
  /// Until then the in-sync set keeps its minimum, also with fixed roles.
  std::int64_t waryUntilMs_ = kLongAgo;
  std::int64_t reviewDueMs_ = kLongAgo;
};

}  // namespace gantry::ha
