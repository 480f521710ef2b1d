#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "server/broker/core.h"

namespace gantry::broker {

class Dispatcher;

/// One owner's part of a total of bytes, for as long as it lives.
class Charge {
 public:
  explicit Charge(std::uint64_t& total) : total_(total) {}
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge() { set(0); }

  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  void set(std::uint64_t bytes) { total_ += bytes - std::exchange(bytes_, bytes); }

 private:
  std::uint64_t& total_;
  std::uint64_t bytes_ = 0;
};

/// What a broker's dispatchers share.
///
/// The first half of `maxWindowBytes` goes to the subscriptions that ask first. In the second, each
/// that has members may grow to an equal share. From three quarters on, those far above their share
/// give memory back.
struct Commons {
  using Key = std::pair<std::uint32_t, std::uint32_t>;  ///< Topic, group.

  Commons(const Core& given, std::uint64_t firstLease) : core(given), leases(firstLease) {}

  /// How many more bytes the windows of a subscription may take, if they have `own`.
  [[nodiscard]] std::uint64_t windowRoom(std::uint64_t own);
  /// Whether subscriptions without members should give their windows back.
  [[nodiscard]] bool windowsAreScarce() const;
  /// The same for one with members, whose windows have `own` bytes.
  [[nodiscard]] bool isOverShare(std::uint64_t own) const;

  /// Fails unless there is room to keep one more compiled filter of this size.
  [[nodiscard]] Status checkRoomForFilter(std::uint64_t bytes) const;

  const Core& core;
  std::uint64_t leases;                 ///< The last lease id.
  std::map<Key, Dispatcher*> attended;  ///< Those that have members.
  std::uint64_t windowBytes = 0;
  std::uint64_t filterBytes = 0;
  std::uint64_t settlementBytes = 0;  ///< Of the requests that wait in a SettlementQueue.
  /// The end of the last large copy of failed messages. The next waits until it is committed, so
  /// that a send never waits for more than one.
  store::LogOffset copiedTo{};

 private:
  [[nodiscard]] std::uint64_t windowShare() const;

  std::int64_t nextWarningMs_ = 0;
};

}  // namespace gantry::broker
