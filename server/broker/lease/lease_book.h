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
#include "server/broker/core.h"
#include "server/broker/lease/filter_set.h"
#include "server/broker/lease/lane.h"
#include "server/broker/lease/shelf_keeper.h"

namespace gantry::broker {

/// One subscription's leases, and what becomes of a message when its lease ends. It is built from
/// the logged progress, and save() logs its changes; call that before anything else is written.
class LeaseBook {
 public:
  enum class Loss {
    kLeft,      ///< The holder gave its messages back untried.
    kReplaced,  ///< It may have tried them, and it lives or the broker restarted.
    kVanished,  ///< It may have died of one of them.
  };
  /// Called with each lane that may have become able to deliver.
  using Wake = std::function<void(std::int32_t lane)>;

  LeaseBook(const Core& core, Catalog& catalog, const Subscription& subscription,
            const FilterSet& filters, Wake wake);

  [[nodiscard]] bool ordered() const { return subscription_.def.order() != v1::ORDER_NONE; }
  [[nodiscard]] std::size_t leased() const { return leased_; }
  /// Messages in the windows that are not leased.
  [[nodiscard]] std::size_t waiting() const { return open_ - leased_; }
  [[nodiscard]] const std::map<std::int32_t, Lane>& lanes() const { return lanes_; }
  /// The lane must have a queue.
  [[nodiscard]] Lane& lane(std::int32_t id);
  /// Those who held ordered leases when the broker stopped.
  [[nodiscard]] std::list<Holder>& orphans() { return orphans_; }
  /// When expire() next has something to do.
  [[nodiscard]] std::int64_t nextDeadlineMs() const;
  /// Whether the lane's shelf has messages to look at again, and from which offset on.
  [[nodiscard]] bool sweeping(std::int32_t id) const { return shelves_.sweeps().contains(id); }
  [[nodiscard]] std::uint64_t sweptTo(std::int32_t id) const {
    return shelves_.sweeps().at(id).from;
  }
  /// How many messages no filter has matched since the book was made.
  [[nodiscard]] std::uint64_t passedOver() const { return passedOver_; }

  /// Takes in the lane's next messages, but for those that no live filter can match.
  void admit(std::int32_t id, std::span<const IndexEntry> entries);
  /// Does the same for the next stretch of the lane's shelf. Returns whether it got any further.
  bool sweep(std::int32_t id);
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

  /// Returns how many of its messages were refused because their lease had ended.
  std::uint32_t settle(const v1::Settlement& settlement);
  void endLease(Holder& holder, std::uint64_t lease, Loss loss);
  void endLeases(Holder& holder, Loss loss);
  /// As Dispatcher::deadLetter(). The group may not look at `end` or beyond.
  Status deadLetter(std::int32_t id, std::uint64_t offset, std::uint64_t end,
                    std::string_view reason);
  /// Ends the leases and suspensions whose time is up.
  void expire();
  /// Forgets the messages that retention has removed.
  void dropTrimmed();
  void save();

 private:
  /// A message in a lane.
  struct Place {
    std::int32_t id;
    Lane& lane;
    std::uint64_t offset;
    Slot& slot;
  };

  void load(std::int32_t id);
  Holder& orphan(std::uint64_t hash);
  [[nodiscard]] const v1::GroupSettings& settings() const;
  [[nodiscard]] bool deadLetters() const { return !ordered() || settings().dead_letter_ordered(); }
  [[nodiscard]] bool exhausted(const Place& place) const;
  bool settle(const Place& place, const v1::Settlement& settlement);

  /// Returns whether a message belongs in the window. If not, it is shelved or passed over.
  bool sort(std::int32_t id, const Lane& window, std::uint64_t offset, const Slot& slot);
  void shelve(std::int32_t id, const Lane& window, std::uint64_t offset, const Slot& slot);
  void notePassedOver(std::int32_t id, std::uint64_t offset, const Slot& slot);
  void restartSweeps();
  /// Brings an unfinished message into the window, whatever the filters say of it.
  Status fetchIn(std::int32_t id, std::uint64_t offset, std::uint64_t end);

  void beginLease(const Place& place, std::uint64_t lease, Holder* holder, std::int64_t untilMs);
  void unbind(const Place& place);
  void setDeadline(const Place& place, std::int64_t untilMs);
  /// Ends the lease, and makes the message available again at `untilMs`, or now if that is 0.
  void giveBack(const Place& place, std::int64_t untilMs, bool tried);
  void takeBackFollowers(const Place& place, bool tried);
  void lose(const Place& place, Loss loss);
  void fail(const Place& place, const v1::Settlement& settlement);
  /// Moves the message to the group's retries or, without a delay, to its dead letters.
  void moveOut(const Place& place, std::string_view error, std::optional<std::int64_t> delayMs);
  void finish(const Place& place);
  void touch(std::int32_t id);
  void count(std::uint64_t GroupCounts::*what, std::uint64_t more) const;

  const Core& core_;
  Catalog& catalog_;
  const Subscription& subscription_;
  const FilterSet& filters_;
  Wake wake_;
  ShelfKeeper shelves_;
  std::map<std::int32_t, Lane> lanes_;
  std::list<Holder> orphans_;
  std::size_t open_ = 0;
  std::size_t leased_ = 0;
  std::size_t awaitingFilter_ = 0;  ///< In the windows.
  std::uint64_t passedOver_ = 0;
  std::uint64_t passedOverInMeters_ = 0;
  std::uint64_t expiredSeen_;
  absl::btree_set<std::tuple<std::int64_t, std::int32_t, std::uint64_t>> deadlines_;
  /// Lanes that may have changed since the last save().
  std::vector<std::int32_t> touched_;
  Draft draft_;
};

/// Fails unless the outcome, the count and the delay are within their limits.
Status checkSettlement(const v1::Settlement& settlement);

}  // namespace gantry::broker
