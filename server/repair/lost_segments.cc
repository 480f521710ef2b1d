#include "server/repair/lost_segments.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "server/repair/new_log.h"
#include "server/store/segment_set.h"

namespace gantry::repair {
namespace {

/// `firstKept` is given a topic, a queue, and the queue's end as of the checkpoint.
std::vector<Casualty> listLostRuns(
    const record::Checkpoint& checkpoint,
    const std::function<std::uint64_t(std::uint32_t, std::uint32_t, std::uint64_t)>& firstKept) {
  std::vector<Casualty> lost;
  const record::Snapshot& snapshot = checkpoint.snapshot();
  // The three lists have the topics in the same order.
  const int topics =
      std::min({snapshot.topics_size(), snapshot.ends_size(), checkpoint.firsts_size()});
  for (int i = 0; i < topics; ++i) {
    const record::Topic& topic = snapshot.topics(i);
    for (int queue = 0; queue < checkpoint.firsts(i).offsets_size(); ++queue) {
      const std::uint64_t first = checkpoint.firsts(i).offsets(queue);
      const std::uint64_t end = firstKept(topic.id(), queue, snapshot.ends(i).offsets(queue));
      if (end <= first) continue;
      lost.push_back({.topic = topic.name(),
                      .queue = static_cast<std::uint32_t>(queue),
                      .offset = first,
                      .count = end - first});
    }
  }
  return lost;
}

class EmptyLogRepair final : public Repair {
 public:
  EmptyLogRepair(DataDirectory data, const Damage& damage, LogOffset begin,
                 record::Checkpoint checkpoint, std::uint64_t seed)
      : data_(std::move(data)), begin_(begin), checkpoint_(std::move(checkpoint)), seed_(seed) {
    report_.damage = {damage};
    report_.casualties =
        listLostRuns(checkpoint_, [](std::uint32_t, std::uint32_t, auto end) { return end; });
    report_.warnings = {
        "The whole log is lost: all messages, listed or not, delayed messages, open transactions "
        "and dedup keys. Topics, groups and offsets are kept as far as the last checkpoint has "
        "them. If another replica has the log, do not repair: start this one as its slave"};
  }

  [[nodiscard]] const Report& report() const override { return report_; }

  Result<store::Path> apply(const DropViews& dropViews) override {
    const store::Path directory = data_.path / "commitlog";
    Staging staging(data_.files, directory);
    Status done = data_.files.createDirectories(directory);
    if (done) done = staging.discard();
    if (!done) return done.error();
    const auto quarantine = store::createNumberedDirectory(data_.files, data_.path / "quarantine");
    if (!quarantine) return quarantine.error();
    done = writeFile(data_.files, *quarantine / "report.txt", describe(report_));
    if (done) done = data_.files.syncDirectory(*quarantine);
    if (!done) return done.error();

    record::Snapshot opening = checkpoint_.snapshot();
    opening.set_next_id(std::max(opening.next_id(), 1U));
    opening.set_next_hold_id(std::max<std::uint64_t>(opening.next_hold_id(), 1));
    opening.clear_epochs();
    opening.clear_producers();
    NewLog log({.id = seed_ | 1,
                .begin = begin_,
                .seed = seed_,
                .opening = std::move(opening),
                .staging = &staging,
                .planned = {.segments = {{begin_, 0}}}});
    log.passTime(checkpoint_.snapshot().time().time_ms());
    log.startSegment();
    record::Change level;
    if (checkpoint_.format_level() > 1) level.set_required_format(checkpoint_.format_level());
    log.add(level);
    log.seal();
    done = staging.commit(log.replacement(), quarantine->filename().string());
    if (!done) return done.error();
    return finish(data_, dropViews);
  }

 private:
  const DataDirectory data_;
  const LogOffset begin_;
  const record::Checkpoint checkpoint_;
  const std::uint64_t seed_;
  Report report_;
};

}  // namespace

std::vector<Casualty> listLostStart(const record::Checkpoint& checkpoint, const DamageScan& scan) {
  return listLostRuns(checkpoint, [&](std::uint32_t topic, std::uint32_t queue, std::uint64_t) {
    return scan.tailOf(topic, queue).firstSeen;
  });
}

std::unique_ptr<Repair> planEmptyLog(const DataDirectory& data, const Damage& damage,
                                     const store::Extent& known, record::Checkpoint checkpoint,
                                     std::uint64_t seed) {
  if (checkpoint.log_id() != known.logId) checkpoint.Clear();
  return std::make_unique<EmptyLogRepair>(data, damage, known.synced, std::move(checkpoint), seed);
}

}  // namespace gantry::repair
