#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "server/repair/damage_scan.h"
#include "server/repair/loss_report.h"
#include "server/repair/new_log.h"

namespace gantry::repair {

/// Recreates, in a log that has diverged, the topics, groups, queue offsets and progress that
/// surviving records refer to but whose own records were destroyed. Where the truth is not known,
/// it errs towards delivering again.
class MissingDefinitions {
 public:
  MissingDefinitions(NewLog& log, const DamageScan& scan, LossReport& casualties,
                     std::vector<std::string>& warnings)
      : log_(log), scan_(scan), casualties_(casualties), warnings_(warnings) {}

  /// The snapshot that opens a log whose first record is lost.
  static record::Snapshot opening(const DamageScan& scan);

  /// Notes that a record has been lost, which may have moved any cursor.
  void doubt();
  /// Makes the state fit for `change`, and takes out of that what cannot apply.
  void prepare(record::Change& change);
  /// Makes the state that of `truth`, but for its producers.
  void restate(const record::Snapshot& truth);
  /// Raises the format level, in case the record that raised it is lost.
  void restateFormat(std::uint32_t level);
  /// Call it after the last record.
  void finish();

  const broker::QueueIndex& needQueue(std::uint32_t topic, std::uint32_t queue);
  /// Leaves the queue's places empty up to `end`.
  void fill(std::uint32_t topic, std::uint32_t queue, std::uint64_t end);

 private:
  [[nodiscard]] const broker::State& state() const { return log_.state(); }
  void define(const record::Topic& def);
  void define(const record::Group& def);
  void define(const record::Subscription& def);
  /// Deletes any other topic or group with this name. Names are unique, so its deletion was lost.
  void freeName(const record::Topic& def);
  void freeName(const record::Group& def);
  /// Leaves out of the change's deletions what does not exist, and adds the groups that go with
  /// them.
  void fitDeletions(record::Change& change) const;
  const broker::Group& needGroup(std::uint32_t id);
  const broker::Subscription& needSubscription(std::uint32_t group, std::uint32_t topic);
  /// Returns whether the subscription has a queue of retries now.
  bool linkRetries(const broker::Subscription& subscription);
  /// Returns false if the queue of the progress's lane cannot be found.
  bool prepare(const record::Progress& progress, bool jumps);
  void restateProgress(const record::Snapshot& truth);

  NewLog& log_;
  const DamageScan& scan_;
  LossReport& casualties_;
  std::vector<std::string>& warnings_;
  bool inDoubt_ = false;
  /// The lanes, as group, topic and lane, whose progress has been seen since the last doubt().
  std::set<std::tuple<std::uint32_t, std::uint32_t, std::int32_t>> settled_;
};

}  // namespace gantry::repair
