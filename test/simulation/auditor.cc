#include "test/simulation/auditor.h"

#include "server/broker/context.h"
#include "test/simulation/verdict.h"
#include "wire/rules.h"

namespace gantry::simulation {
namespace {

std::size_t digestOf(const store::RecordView& record) {
  const std::hash<std::string_view> hash;
  std::size_t digest = hash(record.change) + record.timeMs;
  for (const store::Entry& entry : record.entries) {
    digest = digest * 31 + hash(entry.message) + entry.queueOffset;
  }
  return digest;
}

}  // namespace

void Auditor::inspect(Replica& replica) {
  if (paused_) return;
  const broker::Journal& journal = replica.broker().journal();
  const store::LogOffset until = journal.committed();
  store::LogOffset& from = inspected_[&replica];
  // A restart or a cut takes the replica's commits back, and so they are read again.
  if (until <= from || !journal.health()) {
    if (journal.health()) from = until;
    if (until <= committed_) return;
  }
  from = std::max(std::min(from, committed_), journal.log().begin());
  const auto visit = [&](const store::RecordView& record) {
    compare(replica, record);
    return Status();
  };
  Result<store::LogOffset> read = journal.log().scan(from, until, visit);
  // Only what has been audited is damaged.
  if (!read && replica.logDamaged()) {
    read = journal.log().scan(std::min(committed_, until), until, visit);
  }
  require(read || replica.logDamaged(), "{} cannot read what it has committed: {}", replica.address,
          read ? "" : read.error().message());
  from = until;
  if (read) committed_ = std::max(committed_, until);
}

void Auditor::resume() {
  paused_ = false;
  inspected_.clear();
}

void Auditor::forgetFrom(store::LogOffset offset) {
  digests_.erase(digests_.lower_bound(offset), digests_.end());
  committed_ = offset;
  historyEnded_ = true;
}

std::vector<store::LogOffset> Auditor::recordsIn(store::LogOffset from,
                                                 store::LogOffset until) const {
  std::vector<store::LogOffset> offsets;
  for (auto at = digests_.lower_bound(from); at != digests_.end() && at->first < until; ++at) {
    offsets.push_back(at->first);
  }
  return offsets;
}

void Auditor::compare(Replica& replica, const store::RecordView& record) {
  const std::size_t digest = digestOf(record);
  if (record.offset >= committed_) {
    digests_[record.offset] = digest;
    committed_ = record.end;
    return learn(record);
  }
  const auto known = digests_.find(record.offset);
  if (known != digests_.end() && known->second == digest) return;
  const std::uint64_t own = replica.broker().journal().state().epoch().number();
  require(!replica.leads() || own > epoch_,
          "there are two masters: {} commits in epoch {}, and another has in epoch {}",
          replica.address, own, epoch_);
  violation(fmt::format(
      "{} has committed another record at log offset {} than was committed there before",
      replica.address, raw(record.offset)));
}

void Auditor::learn(const store::RecordView& record) {
  fingerprint(record.change);
  const auto change = broker::parseChecked<record::Change>(record.change);
  for (const record::ExpiringFact& fact : change.facts()) factKeys_.insert(fact.key());
  if (change.has_trim()) {
    count("segments trimmed");
    trimmedTo_ = store::LogOffset{change.trim().log_offset()};
  }
  if (change.has_epoch()) {
    count("epochs");
    require(historyEnded_ || change.epoch().number() > epoch_,
            "there are two masters: epoch {} has begun after epoch {}", change.epoch().number(),
            epoch_);
    epoch_ = change.epoch().number();
  }
  if (!historyEnded_) tellHistory(change, record.entries);
}

void Auditor::tellHistory(const record::Change& change, std::span<const store::Entry> entries) {
  for (const record::Topic& topic : change.topics()) topics_[topic.id()] = topic.name();
  for (const record::Group& group : change.groups()) groups_[group.id()] = group.name();
  for (const record::Subscription& subscription : change.subscriptions()) {
    for (const auto& dropped : subscription.dropped_filters()) {
      history_.dropFilter(groups_.at(subscription.group()), dropped.filter().tags());
    }
  }
  for (const record::Run& run : change.runs()) {
    if (run.topic() != 0) learnEntries(topics_.at(run.topic()), entries.first(run.count()));
    entries = entries.subspan(run.count());
  }
  for (const record::Hold& hold : change.holds()) {
    if (hold.has_entry() && holds_.contains(hold.id())) count("holds carried past retention");
    if (hold.abandoned() && abandoned_.insert(hold.id()).second) count("transactions abandoned");
    holds_[hold.id()] = hold.kind();
  }
  for (const std::uint64_t id : change.released_holds()) holds_.erase(id);
  for (const record::QueueOffsets& firsts : change.trim().firsts()) {
    if (topics_.at(firsts.topic()) != kTopic) continue;
    for (int queue = 0; queue < firsts.offsets_size(); ++queue) {
      history_.expire({static_cast<std::uint32_t>(queue), firsts.offsets(queue)});
    }
  }
}

void Auditor::learnEntries(const std::string& topic, std::span<const store::Entry> entries) {
  if (topic == kProbeTopic) return;
  for (const store::Entry& entry : entries) {
    const MessageId id = history_.identify(broker::parseChecked<v1::Message>(entry.message));
    if (topic == kTopic) {
      history_.publish(id, {entry.queue, entry.queueOffset}, entry.storeTimeMs);
    } else if (topic.starts_with(wire::kDeadLetterPrefix)) {
      const std::string group = topic.substr(wire::kDeadLetterPrefix.size());
      const bool carried = broker::parseChecked<v1::Origin>(entry.origin).dead_time_ms() != 0;
      carried ? history_.carryDeadLetter(group, id) : history_.deadLetter(group, id);
    }
  }
}

void Auditor::checkHoldsReleased() const {
  if (holds_.empty()) return;
  const auto& [id, kind] = *holds_.begin();
  violation(fmt::format("hold {}, a {}, is gone and was never released", id,
                        record::Hold::Kind_Name(kind)));
}

}  // namespace gantry::simulation
