#include "server/repair/log_rewriter.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "server/store/checksum.h"
#include "wire/rules.h"

namespace gantry::repair {
namespace {

void addToRuns(record::Change& change, std::uint32_t topic) {
  auto& runs = *change.mutable_runs();
  if (runs.empty() || runs.rbegin()->topic() != topic) runs.Add()->set_topic(topic);
  runs.rbegin()->set_count(runs.rbegin()->count() + 1);
}

}  // namespace

LogRewriter::LogRewriter(NewLog& log, const DamageScan& scan, const CheckpointView* checkpointView,
                         bool replica, Report& report)
    : log_(log),
      scan_(scan),
      checkpointView_(checkpointView),
      replica_(replica),
      report_(report),
      casualties_(log.state(), report.casualties),
      missing_(log, scan, casualties_, report.warnings),
      held_(log) {
  log.passTime(scan.firstTimeMs);
}

void LogRewriter::startSegment(bool headerDamaged) {
  if (log_.diverged()) return;  // Its snapshot has yet to be restated in the segment before.
  log_.startSegment();
  if (headerDamaged) log_.touch();
  if (lostStart_ && replica_) log_.diverge();
}

void LogRewriter::take(const store::Piece& piece, std::optional<Reading> reading) {
  if (piece.damaged()) log_.touch();
  for (const store::Entry& entry : piece.entries) {
    if (store::isHole(entry)) holeBytes_ += entry.location.size;
  }
  if (log_.diverged() && piece.offset == piece.segment) {
    if (reading) {
      missing_.restateFormat(reading->change.required_format());
      missing_.restate(reading->change.snapshot());
      restatedAt_ = piece.offset;
    }
    log_.startSegment();
  }
  if (piece.header) log_.passTime(piece.header->timeMs);
  if (reading) {
    keep(piece, *reading);
  } else if (!regenerate(piece)) {
    salvage(piece);
  }
  passCheckpoint(piece.end);
}

void LogRewriter::keep(const store::Piece& piece, Reading& reading) {
  held_.note(piece, reading);
  if (piece.damaged()) casualties_.noteRecord(piece, reading);
  if (!piece.whole()) log_.noteLoss();
  if (!log_.diverged() && (piece.whole() || (!replica_ && fillHoles(reading)))) {
    log_.copy(*piece.header, *piece.change, reading.change, reading.entries);
  } else {
    rewrite(reading);
  }
}

bool LogRewriter::fillHoles(Reading& reading) {
  std::vector<store::Entry> entries = reading.entries;
  std::map<DamageScan::Pair, std::uint64_t> ends;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    store::Entry& entry = entries[i];
    const bool hole = store::isHole(entry);
    if (hole) entry.storeTimeMs = log_.timeMs();
    const broker::Topic* topic = log_.state().topic(reading.topics[i]);
    if (topic == nullptr) continue;
    const auto endOf = [&](std::uint32_t queue) -> std::uint64_t& {
      return ends.try_emplace({topic->def.id(), queue}, topic->queues[queue].end()).first->second;
    };
    if (hole) {
      // Filling the gap that closes first leaves none open when it does.
      const std::vector<DamageScan::Gap>& gaps = scan_.gapsOf(topic->def.id());
      const auto gap = std::ranges::find_if(gaps, [&](const DamageScan::Gap& one) {
        return one.queue < topic->queues.size() &&
               one.covers(endOf(one.queue), entry.location.offset);
      });
      // A gap that reaches into a lost record may belong to entries that are still there.
      if (gap == gaps.end() || scan_.lostBetween(gap->from, gap->until)) return false;
      entry.queue = gap->queue;
      entry.queueOffset = endOf(gap->queue);
    }
    if (entry.queueOffset != endOf(entry.queue)++) return false;
  }
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (reading.topics[i] == 0 || !store::isHole(reading.entries[i])) continue;
    const store::Entry& entry = entries[i];
    casualties_.vacated(reading.topics[i], entry.queue, entry.queueOffset, entry.queueOffset + 1);
  }
  reading.entries = std::move(entries);
  return true;
}

void LogRewriter::rewrite(Reading& reading) {
  log_.diverge();
  record::Change& change = reading.change;
  change.clear_snapshot();
  change.clear_runs();
  missing_.prepare(change);

  std::vector<store::Entry> entries;
  std::vector<std::uint32_t> indexes;  // Where each old entry has gone.
  std::map<DamageScan::Pair, std::uint64_t> ends;
  const auto add = [&](std::uint32_t topic, const store::Entry& entry) {
    addToRuns(change, topic);
    entries.push_back(entry);
  };
  for (std::size_t i = 0; i < reading.entries.size(); ++i) {
    const store::Entry& entry = reading.entries[i];
    const std::uint32_t topic = reading.topics[i];
    indexes.push_back(entries.size());
    if (topic == 0) add(0, entry.lost() ? log_.placeholder(0, 0) : entry);
    if (topic == 0 || store::isHole(entry)) continue;
    const auto [found, first] = ends.try_emplace({topic, entry.queue}, entry.queueOffset);
    std::uint64_t& end = found->second;
    if (first) missing_.fill(topic, entry.queue, end);
    if (end < entry.queueOffset) casualties_.vacated(topic, entry.queue, end, entry.queueOffset);
    for (; end < entry.queueOffset; ++end) add(topic, log_.placeholder(entry.queue, end));
    add(topic, entry);
    ++end;
  }
  for (record::Hold& hold : *change.mutable_holds()) {
    if (hold.has_entry()) hold.set_entry(indexes[hold.entry()]);
  }
  log_.add(std::move(change), entries);
}

bool LogRewriter::regenerate(const store::Piece& piece) {
  if (log_.diverged() || piece.offset != piece.segment || !piece.header ||
      log_.state().segments().empty()) {
    return false;
  }
  record::Change change = log_.state().segmentStart();
  if (store::kRecordHeaderBytes + change.ByteSizeLong() != piece.header->size) {
    // Version 0.1 wrote its snapshots without these.
    change.mutable_snapshot()->clear_time();
    change.mutable_snapshot()->clear_known_brokers();
  }
  const std::string encoded = change.SerializeAsString();
  if (store::kRecordHeaderBytes + encoded.size() != piece.header->size ||
      store::crc32c(log_.codec().seed(piece.offset), encoded) != piece.header->changeChecksum) {
    return false;
  }
  log_.copy(*piece.header, encoded, change, {});
  return true;
}

void LogRewriter::salvage(const store::Piece& piece) {
  log_.diverge();
  // A segment's first record holds nothing but what the state has.
  const bool onlySnapshot = piece.offset == piece.segment && piece.header &&
                            (log_.state().segments().size() > 1 || piece.offset == LogOffset{0});
  if (onlySnapshot) return;
  lostUntil_ = piece.end;
  holeBytes_ += (piece.end - piece.offset) - piece.found.size();
  missing_.doubt();
  if (checkpointView_ != nullptr) {
    for (auto hold = checkpointView_->holds.lower_bound(piece.offset);
         hold != checkpointView_->holds.lower_bound(piece.end); ++hold) {
      held_.noteRemembered(hold->second, /*whole=*/false);
    }
  }
  for (const store::Entry& entry : piece.entries) {
    passCheckpoint(entry.location.offset);
    if (!entry.lost()) {
      adopt(entry);
      ++strays_;
      continue;
    }
    if (!store::isHole(entry)) ++strays_;
    const bool needed = checkpointView_ == nullptr || pastCheckpoint_ ||
                        checkpointView_->topics.contains(entry.location.offset);
    const std::optional<store::Entry> claim = claimOf(piece, entry.location);
    if (needed && claim && !claim->lost()) casualties_.noteStray(*claim);
  }
}

void LogRewriter::adopt(store::Entry entry) {
  log_.passTime(entry.storeTimeMs);
  const LogOffset at = entry.location.offset;
  const bool remembered = checkpointView_ != nullptr && !pastCheckpoint_;
  record::Change change;
  if (remembered && checkpointView_->holds.contains(at)) {
    record::Hold& hold = *change.add_holds() = checkpointView_->holds.at(at);
    held_.noteRemembered(hold, /*whole=*/true);
    missing_.needQueue(hold.topic(), hold.queue());
    hold.set_entry(0);
    hold.clear_log_offset();
    hold.clear_size();
    addToRuns(change, 0);
    return log_.add(change, {&entry, 1});
  }
  // An entry that the views no longer have was released, or its topic deleted.
  if (remembered && !checkpointView_->topics.contains(at)) return;
  const std::uint32_t topic = remembered ? checkpointView_->topics.at(at) : deduceTopic(entry);
  held_.notePublished(entry);
  if (topic == 0 || missing_.needQueue(topic, entry.queue).end() > entry.queueOffset) {
    return casualties_.unplaced(entry);
  }
  missing_.fill(topic, entry.queue, entry.queueOffset);
  addToRuns(change, topic);
  log_.add(change, {&entry, 1});
}

std::uint32_t LogRewriter::deduceTopic(const store::Entry& entry) const {
  // Every held message has offset 0, and one of those may have been rolled back.
  if (entry.queueOffset == 0) return 0;
  const LogOffset at = entry.location.offset;
  // The most messages that any queue can have been given unseen.
  const std::uint64_t unseen = holeBytes_ / store::kLeastEntryBytes + strays_;
  // Lost records may have made a topic, or added a queue, that nothing else mentions.
  const bool tooLateForNewQueue = entry.queueOffset > unseen && scan_.knowsStartBefore(at);
  if (!tooLateForNewQueue && !scan_.knowsAllQueuesAt(at)) return 0;
  std::vector<std::uint32_t> candidates;
  for (const auto& [id, queues] : scan_.queueCounts) {
    const auto def = scan_.topics.find(id);
    const bool takesCopies = def != scan_.topics.end() && wire::isGroupTopic(def->second.name());
    if (entry.queue >= queues || (takesCopies && entry.origin.empty())) continue;
    const bool inGap = std::ranges::any_of(scan_.gapsOf(id), [&](const DamageScan::Gap& gap) {
      return gap.queue == entry.queue && gap.covers(entry.queueOffset, at);
    });
    const broker::Topic* topic = log_.state().topic(id);
    const bool inTail = topic != nullptr && entry.queue < topic->queues.size() &&
                        scan_.tailOf(id, entry.queue).at <= at &&
                        entry.queueOffset - topic->queues[entry.queue].end() <= unseen;
    if (inGap || inTail) candidates.push_back(id);
  }
  return candidates.size() == 1 ? candidates.front() : 0;
}

void LogRewriter::passCheckpoint(LogOffset reached) {
  if (checkpointView_ == nullptr || pastCheckpoint_ || reached < checkpointView_->end()) return;
  pastCheckpoint_ = true;
  if (!log_.diverged()) return;
  missing_.restateFormat(checkpointView_->formatLevel());
  missing_.restate(checkpointView_->snapshot());
  restatedAt_ = checkpointView_->end();
  if (lostUntil_ > LogOffset{0}) held_.restate(*checkpointView_);
  if (lostUntil_ > restatedAt_) missing_.doubt();
}

Status LogRewriter::finish(std::int64_t nowMs, const HeldMessages::Fetch& fetch) {
  casualties_.finish([this](std::uint32_t topic, std::uint32_t queue) {
    missing_.fill(topic, queue, missing_.needQueue(topic, queue).end() + 1);
  });
  const Result<std::uint64_t> recallable =
      held_.finish(lostUntil_, scan_.nextHoldId, nowMs, fetch, report_.casualties);
  if (!recallable) return recallable.error();
  if (lostStart_) log_.diverge();
  if (log_.diverged()) {
    missing_.finish();
    log_.seal();
  }

  const auto warn = [this](bool due, std::string text) {
    if (due) report_.warnings.push_back(std::move(text));
  };
  warn(lostStart_,
       "The oldest part of the log is lost. So are its messages, listed or not, and the delayed "
       "messages, open transactions, retries and dedup keys that it held. Groups count what they "
       "had not finished as expired");
  warn(lostUntil_ > restatedAt_,
       "Records are lost that nothing later makes good. Groups get again the messages that were "
       "acknowledged there, out of order. Changes to topics and groups made there, and resets, "
       "must be made again. A message stored there is not listed if no trace of it is left");
  warn(lostUntil_ > LogOffset{0} && lostUntil_ <= restatedAt_ &&
           (checkpointView_ == nullptr || lostUntil_ > checkpointView_->end()),
       "A delayed message, half message or retry in the lost records is not listed if no trace of "
       "it is left");
  warn(
      lostUntil_ > LogOffset{0},
      "The dedup keys and sequence numbers in the lost records are forgotten, so a resend of those "
      "messages is stored again");
  warn(*recallable > 0,
       fmt::format("{} delayed messages are kept as `recallable`. Any that was recalled in the "
                   "lost records must be recalled again before it is due",
                   *recallable));
  warn(replica_ && log_.replacement().loses,
       "This replica has a new id, and its log is no longer a copy of the others'. If one of them "
       "is sound, make that the master, and `gantry cluster rejoin` this one. Otherwise `gantry "
       "cluster promote` this one, and rejoin the others");
  return {};
}

}  // namespace gantry::repair
