#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <utility>

#include "server/broker/charge.h"
#include "server/broker/context.h"

namespace gantry::broker {

class Dispatcher;

/// What a broker's dispatchers share.
///
/// The first half of `maxWindowBytes` goes to the subscriptions that ask first. In the second, each
/// that has members may grow to an equal share. From three quarters on, those far above their share
/// give memory back.
struct Commons {
  using Key = std::pair<std::uint32_t, std::uint32_t>;  ///< Topic, group.

  Commons(const BrokerContext& given, std::uint64_t firstLease)
      : context(given), leases(firstLease) {}

  /// How many more bytes the windows of a subscription may take, if they have `own`.
  [[nodiscard]] std::uint64_t windowRoom(std::uint64_t own);
  /// Whether subscriptions without members should give their windows back.
  [[nodiscard]] bool windowsAreScarce() const;
  /// Whether a subscription with members should give memory back, if its windows have `own` bytes.
  [[nodiscard]] bool isOverShare(std::uint64_t own) const;

  /// Fails unless there is room to keep one more compiled filter of this size.
  [[nodiscard]] Status checkRoomForFilter(std::uint64_t bytes) const;
  /// Fails once the members take all of their memory.
  [[nodiscard]] Status checkRoomForMembers() const;
  /// What a member of this name takes, without its calls.
  [[nodiscard]] static std::uint64_t bytesOfMember(std::string_view name) {
    return 1024 + 4 * name.size();
  }

  const BrokerContext& context;
  std::uint64_t leases;                 ///< The last lease id.
  std::map<Key, Dispatcher*> attended;  ///< The dispatchers that have members.
  std::uint64_t windowBytes = 0;
  std::uint64_t filterBytes = 0;
  std::uint64_t memberBytes = 0;
  std::uint64_t settlementBytes = 0;  ///< Of the requests that wait in a SettlementQueue.
  /// The end of the last large copy of failed messages. The next waits until it is committed, so
  /// that a send never waits for more than one.
  store::LogOffset copiedTo{};

 private:
  [[nodiscard]] std::uint64_t windowShare() const;

  std::int64_t nextWarningMs_ = 0;
};

}  // namespace gantry::broker
