#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "gantry/v1/message.pb.h"
#include "server/base/clock.h"
#include "server/broker/lease/commons.h"
#include "server/broker/matcher.h"
#include "server/broker/record.pb.h"
#include "server/filter/filter.h"

namespace gantry::broker {

/// The filters that a subscription knows. One is live while a member has it, and is then known by
/// a bit. After that it is absent, and still remembered, until it is dropped.
///
/// The members of a first deployment start one by one, so a subscription's first ten minutes with
/// members are its opening: a filter that joins then is owed what the others have passed over.
/// With order, what is passed over can be overtaken. So in its opening an ordered subscription
/// gathers: until its filters have stayed the same for a while, what none of them matches waits, as
/// for an absent one.
class FilterSet {
 public:
  /// A filter is due to be dropped once the group has had members for this long without it.
  static constexpr std::int64_t kRememberedMs = 600'000;
  /// A gathering ends once the group has had members for this long and no new filter, by the steady
  /// clock.
  static constexpr std::int64_t kGatheringMs = 10'000;

  using Compiled = std::shared_ptr<const filter::Filter>;
  /// Who may want a message, as far as its tag tells.
  enum class Interest {
    kUnknown,  ///< A live filter may, or only the message itself can tell.
    kAbsent,
    kNone,  ///< No remembered filter does.
  };
  struct Drop {
    std::vector<v1::Filter> dropped;
    /// Dropped earlier, and no longer known at all, to make room.
    std::vector<v1::Filter> forgotten;
  };

  struct Verdict {
    std::uint32_t refusedBy = 0;  ///< The bits of the live filters that the message fails.
    bool awaited = false;         ///< The message fails all live filters, and waits for another.
  };
  /// How far judge() has got with one message. It holds while version() stays the same.
  struct Trial {
    Matcher matcher;
    std::size_t next = 0;  ///< Counts through the filters twice: the live ones, then the absent.
    std::uint32_t refusedBy = 0;
  };

  /// The logged filters start as absent. `def` must outlive this.
  FilterSet(Commons& commons, const record::Subscription& def);

  /// Compiles a filter that a subscription does not know. Fails if there is no room for it.
  [[nodiscard]] static Result<Compiled> compile(const Commons& commons, const v1::Filter& source);

  /// Fails unless a member could have this filter.
  [[nodiscard]] Result<Compiled> check(const v1::Filter& source) const;
  /// Counts one more member with a filter that has passed check(), and returns the filter's bit.
  std::uint32_t add(const v1::Filter& source, Compiled compiled);
  void remove(std::uint32_t bit);
  /// Drops the filters that have been absent for `absentMs`, and the longest absent if there are
  /// too many.
  Drop drop(std::int64_t absentMs);
  /// Ends the opening and the gathering if their time is up. Returns whether the gathering ended.
  bool advanceOpening();
  /// For a group that may not drop filters. If it has too many, `*` replaces the absent ones.
  void generalize();

  /// The bits in use.
  [[nodiscard]] std::uint32_t bits() const { return bits_; }
  [[nodiscard]] const v1::Filter& source(std::uint32_t bit) const { return live(bit).source; }
  [[nodiscard]] bool takesAll(std::uint32_t bit) const { return live(bit).filter->takesAll(); }
  [[nodiscard]] std::vector<v1::Filter> absent() const;
  [[nodiscard]] bool anyAbsent() const;
  /// Whether a member that joins with this filter is owed what has been passed over.
  [[nodiscard]] bool owesPassedOver(const v1::Filter& source) const;
  /// When the next absent filter is due to be dropped if members stay, or kNever.
  [[nodiscard]] std::int64_t nextDropMs() const;
  /// When the opening ends if members stay, or kNever.
  [[nodiscard]] std::int64_t openingEndMs() const;
  [[nodiscard]] bool gathering() const { return gatheringLeftMs_ > 0; }
  /// When the gathering ends if members stay, by the steady clock, or kNever.
  [[nodiscard]] std::int64_t gatheringEndMs() const;

  [[nodiscard]] Interest interestIn(std::uint32_t tagHash) const;
  /// False only if no filter that joins later can be owed a passed-over message with this tag.
  [[nodiscard]] bool mayBeOwed(std::uint32_t tagHash) const;
  /// Nothing if the slice ends first, and `trial` then says where to go on.
  [[nodiscard]] std::optional<Verdict> judge(const wire::MessageView& message, Trial& trial,
                                             Slice& slice) const;
  /// Counts the changes to which filters are live and which are absent.
  [[nodiscard]] std::uint64_t version() const { return version_; }

  /// Sets `filters`, `absent_ms`, `dropped_filters` and `opening_ms`.
  void describe(record::Subscription& def) const;

 private:
  struct Remembered {
    v1::Filter source;
    Compiled filter;
    std::size_t members = 0;
    std::uint32_t bit = 0;           ///< 0 while it is absent.
    std::int64_t absentSinceMs = 0;  ///< On the scale of attendedMs().
  };
  struct Dropped {
    record::Subscription::DroppedFilter logged;
    Compiled filter;
  };

  [[nodiscard]] const Remembered& live(std::uint32_t bit) const;
  /// A clock that runs only while the group has members.
  [[nodiscard]] std::int64_t attendedMs() const;
  void setBits(std::uint32_t bits);
  /// Starts a gathering, or starts it over, if the subscription is one that gathers.
  void gather();
  /// Follows each change to which filters are remembered or dropped.
  void listsChanged();
  void forgetOldest(std::vector<v1::Filter>& forgotten);

  const Commons& commons_;
  const Clock& clock_;
  const record::Subscription& def_;
  Charge memory_;
  std::uint64_t version_ = 0;
  std::vector<Remembered> remembered_;
  std::deque<Dropped> dropped_;  ///< Oldest first.
  std::uint32_t bits_ = 0;
  std::int64_t openingUntilMs_ = 0;  ///< On the scale of attendedMs(). 0 outside the opening.
  /// attendedMs() and the calendar when `bits_` last changed.
  std::int64_t attendedBeforeMs_ = 0;
  std::int64_t changedMs_ = 0;
  /// What was left of the gathering at a time of the steady clock. 0 outside one.
  std::int64_t gatheringLeftMs_ = 0;
  std::int64_t gatheringAsOfMs_ = 0;
};

bool sameFilter(const v1::Filter& one, const v1::Filter& other);

}  // namespace gantry::broker
