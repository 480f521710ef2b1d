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

/// Adds to a log that has diverged what later records take for granted, and lost ones had said:
/// definitions, places in queues, and progress. Where that is not known, it errs towards delivering
/// again.
class MissingDefinitions {
 public:
  MissingDefinitions(NewLog& log, const DamageScan& survey, LossReport& casualties,
                     std::vector<std::string>& warnings)
      : log_(log), survey_(survey), casualties_(casualties), warnings_(warnings) {}

  /// For a log whose first record is lost.
  static record::Snapshot opening(const DamageScan& survey);

  /// A record has been lost, which may have moved any cursor.
  void doubt();
  /// Makes the state fit for `change`, and takes out of that what cannot apply.
  void prepare(record::Change& change);
  /// Makes the state that of `truth`, but for its producers.
  void restate(const record::Snapshot& truth);
  /// Raises the format level, in case the record that did is lost.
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
  /// Names are unique, so another with the same one has been deleted.
  void freeName(const record::Topic& def);
  void freeName(const record::Group& def);
  /// Leaves out of its deletions what does not exist, and adds the groups that go with them.
  void fitDeletions(record::Change& change) const;
  const broker::Group& needGroup(std::uint32_t id);
  const broker::Subscription& needSubscription(std::uint32_t group, std::uint32_t topic);
  /// Returns whether the subscription has a queue of retries now.
  bool linkRetries(const broker::Subscription& subscription);
  /// Returns false if its lane cannot be found.
  bool prepare(const record::Progress& progress, bool jumps);
  void restateProgress(const record::Snapshot& truth);

  NewLog& log_;
  const DamageScan& survey_;
  LossReport& casualties_;
  std::vector<std::string>& warnings_;
  bool inDoubt_ = false;
  /// The lanes that have been seen since, by group and topic.
  std::set<std::tuple<std::uint32_t, std::uint32_t, std::int32_t>> settled_;
};

}  // namespace gantry::repair
