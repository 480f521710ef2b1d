#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "gantry/v1/replication.pb.h"

namespace gantry::ha {

/// Where a broker group agrees on its master: etcd, or a simulation of it. It is used on the
/// broker's thread and calls back there, never within a call and never after it is destroyed.
/// Destroying it withdraws the presence.
class Coordinator {
 public:
  /// The group's keys at one moment.
  struct View {
    std::optional<v1::Roster> roster;
    std::int64_t revision = 0;  ///< Of the roster's last change, or 0 without a roster.
    std::vector<v1::Presence> present;
  };
  /// Gets the first view and each later one, in order, though it may miss some between. It gets
  /// nothing when contact is lost, and a view again when that is back.
  using Observer = std::function<void(const std::optional<View>&)>;

  virtual ~Coordinator() = default;
  /// Keeps `presence` stored under a lease of about two seconds. A later call replaces it.
  virtual void announce(const v1::Presence& presence) = 0;
  /// Stores `roster` if the stored one still has `revision`. Only a view tells whether it did: a
  /// swap that has timed out can take effect later. `done` runs once it has been answered, after a
  /// view that shows the outcome, or once it has timed out.
  virtual void swap(std::int64_t revision, const v1::Roster& roster,
                    std::function<void()> done) = 0;
};

}  // namespace gantry::ha
