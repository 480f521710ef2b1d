#pragma once

#include <absl/container/btree_set.h>

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <span>
#include <string_view>
#include <tuple>

#include "server/broker/catalog.h"
#include "server/broker/context.h"
#include "server/broker/lease/commons.h"
#include "server/broker/lease/filter_set.h"
#include "server/broker/lease/in_flight_window.h"
#include "server/broker/lease/lending_pace.h"
#include "server/broker/lease/shelf_keeper.h"

namespace gantry::broker {

/// One subscription's leases, and what becomes of a message when its lease ends. It is built from
/// the logged progress, and save() logs its changes; call that before anything else is written.
class LeaseTable {
 public:
  enum class Loss {
    kLeft,      ///< The holder gave its messages back untried.
    kReplaced,  ///< The holder may have tried them, and it lives or the broker restarted.
    kVanished,  ///< The holder may have died of one of them.
  };
  /// Called with each lane that may have become able to deliver.
  using Wake = std::function<void(std::int32_t lane)>;

  LeaseTable(Commons& commons, Catalog& catalog, const Subscription& subscription,
             const FilterSet& filters, Wake wake);

  [[nodiscard]] bool ordered() const { return subscription_.def.order() != v1::ORDER_NONE; }
  [[nodiscard]] std::size_t leased() const { return leased_; }
  /// Messages in the windows that are not leased.
  [[nodiscard]] std::size_t waiting() const { return open_ - leased_; }
  [[nodiscard]] const std::map<std::int32_t, InFlightWindow>& lanes() const { return lanes_; }
  /// The lane must have a queue.
  [[nodiscard]] InFlightWindow& lane(std::int32_t id);
  /// The holders that had ordered leases when the broker stopped.
  [[nodiscard]] std::list<Holder>& orphans() { return orphans_; }
  /// When expire() next has something to do.
  [[nodiscard]] std::int64_t nextDeadlineMs() const;
  /// Whether the lane's shelf has messages to look at again, and from which offset on.
  [[nodiscard]] bool sweeping(std::int32_t id) const { return shelves_.sweeps().contains(id); }
  [[nodiscard]] std::uint64_t sweptTo(std::int32_t id) const {
    return shelves_.sweeps().at(id).from;
  }
  /// In an ordered lane: the offset from which a filter that has joined has yet to see what was
  /// passed over, or InFlightWindow::kNoHorizon. Nothing from there on may be leased, or it would
  /// overtake.
  [[nodiscard]] std::uint64_t reviewedTo(std::int32_t id) const;
  /// Whether a message that waits for a filter holds back its key.
  [[nodiscard]] bool holdsKeys() const { return shelves_.holdsAny(); }
  /// How many messages no filter has matched since this table was made.
  [[nodiscard]] std::uint64_t passedOver() const { return passedOver_; }
  [[nodiscard]] const LendingPace::Outcomes& outcomes() const { return outcomes_; }

  /// About how much memory the windows, their leases and the held keys take.
  [[nodiscard]] std::uint64_t bytes() const { return memory_.bytes(); }
  /// How many more messages the lane's window may take. A nearly empty one may always take some.
  [[nodiscard]] std::size_t room(const InFlightWindow& window) const;
  /// How many a sweep may bring into a window that is full or folded, since what lies from
  /// reviewedTo() on cannot leave it before then.
  [[nodiscard]] std::size_t roomToReview(std::int32_t id, const InFlightWindow& window) const;
  /// Folds the lanes: all, or those in which no message has failed.
  void fold(bool all);
  /// Restores up to `most` messages of a folded lane.
  void unfold(std::int32_t id, std::size_t most);

  /// Takes in the lane's next messages, but for those that no live filter can match.
  void admit(std::int32_t id, std::span<const IndexEntry> entries);
  /// As admit(), for up to `most` messages of the lane's shelf. Returns whether it got any further.
  bool sweep(std::int32_t id, std::size_t most);
  /// Leases available messages, to `holder` if there is one and until `untilMs` if that is not 0.
  void grant(std::int32_t id, std::vector<std::uint64_t> offsets, std::uint64_t lease,
             Holder* holder, std::int64_t untilMs);
  /// Finishes an available message that no remembered filter matches.
  void passOver(std::int32_t id, std::uint64_t offset);
  /// Lets an available message wait for the absent filter that matches it, and its key with it.
  void awaitFilter(std::int32_t id, std::uint64_t offset);
  /// Finishes a message that is no longer stored.
  void skip(std::int32_t id, std::uint64_t offset);
  /// Holds back an available message that cannot be read.
  void setAside(std::int32_t id, std::uint64_t offset, const Error& cause);
  /// Judges every unfinished message anew.
  void filtersChanged();
  /// Judges anew what was passed over, for a filter that is about to join and is owed it.
  void reviewPassedOver();

  /// Applies a settlement that arrived at `nowMs`, from its message number `done` on, which it
  /// advances until the slice is spent. Returns how many were refused because their lease had
  /// ended.
  std::uint32_t settle(const v1::Settlement& settlement, std::int64_t nowMs, std::uint32_t& done,
                       Slice& slice);
  void endLease(Holder& holder, std::uint64_t lease, Loss loss);
  void endLeases(Holder& holder, Loss loss);
  /// Takes all leases from the holder. If they are many, endDepartures() is left to end them.
  void depart(Holder& holder, Loss loss);
  /// Takes all leases from the orphans, and leaves it to endDepartures() to end them.
  void departOrphans();
  [[nodiscard]] bool departing() const { return !departures_.empty(); }
  void endDepartures(Slice& slice);
  /// As Dispatcher::deadLetter(). The group may not look at `end` or beyond.
  Status deadLetter(std::int32_t id, std::uint64_t offset, std::uint64_t end,
                    std::string_view reason);
  /// Ends the leases and suspensions whose time is up.
  void expire(Slice& slice);
  /// Forgets the messages that retention has removed.
  void dropTrimmed();
  void save();
  /// The entry at which a settlement or an expiry has stopped, to go on once it is fetched.
  std::optional<store::Location> takeEntryToFetch() { return std::exchange(onDisk_, {}); }

 private:
  /// A message in a lane.
  struct Place {
    std::int32_t id;
    InFlightWindow& lane;
    std::uint64_t offset;
    Slot& slot;
  };

  /// The leases of a holder that has gone.
  struct Departure {
    Holder holder;
    Loss loss;
    std::vector<std::uint64_t> leases;  ///< The leases yet to be ended, last first.
  };
  using Orphans = absl::flat_hash_map<std::uint64_t, Holder*>;  ///< By hash.

  /// Restores the lane's messages that are leased or held back, and leaves it folded.
  void load(std::int32_t id, Orphans& orphans);
  void loadOpen(const Place& place, const record::Progress::Open& open, Orphans& orphans);
  /// Whether the message is open, though the window has forgotten it.
  [[nodiscard]] bool isFoldedAway(std::int32_t id, const InFlightWindow& window,
                                  std::uint64_t offset) const;
  /// Takes in a message that isFoldedAway().
  void restoreOne(std::int32_t id, std::uint64_t offset);
  /// Brings the count of memory up to date, after a change to this lane or to the held keys.
  void account(std::int32_t id, InFlightWindow& window);
  void account();
  void defer(Holder& holder, Loss loss);
  /// Counts the work on one message, of which `copied` bytes went to the log again.
  void spend(Slice& slice, std::size_t copied);
  [[nodiscard]] const v1::GroupSettings& settings() const;
  [[nodiscard]] bool deadLetters() const { return !ordered() || settings().dead_letter_ordered(); }
  [[nodiscard]] bool exhausted(const Place& place) const;
  bool settle(const Place& place, const v1::Settlement& settlement, std::int64_t nowMs);

  /// Returns whether a message belongs in the window. If not, it is shelved or passed over.
  bool sort(std::int32_t id, const InFlightWindow& window, std::uint64_t offset, const Slot& slot);
  void shelve(std::int32_t id, const InFlightWindow& window, std::uint64_t offset,
              const Slot& slot);
  void holdKey(std::int32_t id, std::uint64_t key, std::uint64_t offset);
  void notePassedOver(std::int32_t id, std::uint64_t offset, const Slot& slot);
  void restartSweeps();
  /// Brings an unfinished message into the window, whatever the filters say of it.
  Status fetchIn(std::int32_t id, std::uint64_t offset, std::uint64_t end);

  /// The message must be in its lane's window.
  Place placeOf(std::int32_t id, std::uint64_t offset);
  void beginLease(const Place& place, std::uint64_t lease, Holder* holder, std::int64_t untilMs);
  void unbind(const Place& place);
  void setDeadline(const Place& place, std::int64_t untilMs);
  /// Ends the lease, and makes the message available again at `untilMs`, or now if that is 0.
  void giveBack(const Place& place, std::int64_t untilMs, bool tried);
  void takeBackFollowers(const Place& place, bool tried);
  void lose(const Place& place, Loss loss);
  void fail(const Place& place, const v1::Settlement& settlement);
  /// Moves the message to the group's retries or, without a delay, to its dead letters. If it
  /// cannot be stored there, it stays where it is, and comes again. If only the disk has it, this
  /// sets `onDisk_` and changes nothing.
  void moveOut(const Place& place, std::string_view error, std::optional<std::int64_t> delayMs);
  /// As moveOut(), for a master that has the room and has read the message.
  void copyOut(const Place& place, Result<std::string> read, std::string_view error,
               std::optional<std::int64_t> delayMs);
  void finish(const Place& place);
  void touch(std::int32_t id);
  void count(std::uint64_t GroupCounts::*what, std::uint64_t more) const;

  Commons& commons_;
  const BrokerContext& context_;
  Catalog& catalog_;
  const Subscription& subscription_;
  const FilterSet& filters_;
  Wake wake_;
  ShelfKeeper shelves_;
  std::map<std::int32_t, InFlightWindow> lanes_;
  std::list<Holder> orphans_;
  std::list<Departure> departures_;
  Charge memory_;
  std::uint64_t laneBytes_ = 0;
  std::size_t unspent_ = 0;  ///< Messages that spend() has yet to count.
  std::size_t open_ = 0;
  std::size_t leased_ = 0;
  std::size_t awaitingFilter_ = 0;  ///< In the windows.
  std::uint64_t passedOver_ = 0;
  std::uint64_t passedOverInMeters_ = 0;
  LendingPace::Outcomes outcomes_;
  std::uint64_t expiredSeen_;
  absl::btree_set<std::tuple<std::int64_t, std::int32_t, std::uint64_t>> deadlines_;
  /// Lanes that may have changed since the last save().
  std::vector<std::int32_t> touched_;
  RecordBuilder builder_;
  std::optional<store::Location> onDisk_;
};

/// Fails unless the outcome, the count and the delay are within their limits.
Status checkSettlement(const v1::Settlement& settlement);
/// Whether the settlement may copy its messages, to the group's retries or dead letters.
inline bool mayCopy(const v1::Settlement& settlement) {
  return settlement.outcome() == v1::OUTCOME_FAIL ||
         settlement.outcome() == v1::OUTCOME_DEAD_LETTER;
}

}  // namespace gantry::broker
