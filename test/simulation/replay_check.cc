#include "test/simulation/replay_check.h"

#include <algorithm>
#include <vector>

#include "server/broker/context.h"
#include "test/simulation/verdict.h"

namespace gantry::simulation {
namespace {

using broker::KeyIndex;
using broker::State;
/// Facts, each with a name for the report.
using Facts = std::vector<std::pair<std::string, std::string>>;

void addQueues(const State& state, Facts& facts) {
  for (const auto& [id, topic] : state.topics()) {
    for (const broker::QueueIndex& queue : topic.queues) {
      std::string text = fmt::format("{}-{}:", queue.first(), queue.end());
      for (std::uint64_t offset = queue.first(); offset < queue.end();) {
        const std::vector<broker::IndexEntry> entries = queue.read(offset, SIZE_MAX);
        if (entries.empty()) break;
        text.append(reinterpret_cast<const char*>(entries.data()), std::span(entries).size_bytes());
        offset += entries.size();
      }
      facts.emplace_back("a queue of " + topic.def.name(), std::move(text));
    }
    facts.emplace_back("the count of handled letters", std::to_string(topic.handled.count()));
  }
}

void addHoldsAndFacts(const State& state, const Auditor& auditor, Facts& facts) {
  for (int number = 0; number < record::Hold::Kind_ARRAYSIZE; ++number) {
    const auto kind = static_cast<record::Hold::Kind>(number);
    std::string text = std::to_string(state.holds().total(kind));
    for (const record::Hold& hold : state.holds().list(kind, {}, SIZE_MAX)) {
      hold.AppendToString(&text);
    }
    facts.emplace_back("the holds of kind " + record::Hold::Kind_Name(kind), std::move(text));
  }
  for (const std::string& key : auditor.factKeys()) {
    std::optional<record::ExpiringFact> fact = state.facts().find(key);
    // Once retention has carried it forward, a replay knows only when that was.
    if (fact) fact->clear_time_ms();
    facts.emplace_back("a memo", fact ? fact->SerializeAsString() : "none");
  }
}

void addIndex(const State& state, const History& history, Facts& facts) {
  KeyIndex::Scope scope{
      .topicsBelow = state.nextId(), .wants = [](auto&) { return true; }, .max = SIZE_MAX};
  for (const State::Segment& segment : state.segments()) {
    scope.segments.push_back(store::LogOffset{segment.log_offset()});
  }
  for (MessageId id = 0; id < history.size(); id += 1 + history.size() / 16) {
    const std::uint64_t hash = KeyIndex::hash(KeyIndex::Field::kId, history[id].sent.id());
    const auto hits = state.keyIndex().search(hash, scope)();
    std::string text;
    if (hits) {
      for (const KeyIndex::Hit& hit : *hits) text += fmt::format("{} ", raw(hit.location.offset));
    }
    facts.emplace_back(fmt::format("the index of message {}", id), std::move(text));
  }
}

Facts factsOf(const State& state, const History& history, const Auditor& auditor) {
  record::Snapshot snapshot = state.snapshot();
  Facts facts{{"the small state", snapshot.SerializeAsString()}};
  facts.emplace_back("the format level", std::to_string(state.formatLevel()));
  facts.emplace_back("the size of the held messages", std::to_string(state.holds().bytes()));
  std::string segments;
  for (const State::Segment& segment : state.segments()) segment.AppendToString(&segments);
  facts.emplace_back("the segments", std::move(segments));
  addQueues(state, facts);
  addHoldsAndFacts(state, auditor, facts);
  addIndex(state, history, facts);
  return facts;
}

}  // namespace

bool checkViewsEqualReplay(Replica& replica, const History& history, const Auditor& auditor) {
  const broker::Journal& journal = replica.broker().journal();
  const store::CommitLog& log = journal.log();
  if (replica.broker().replica().log().storage().unloggedChanges || log.written() != log.end())
    return false;

  testing::MemoryViewDisk disk;
  store::ViewStore views(disk);
  State replayed(views);
  const auto read = log.scan(log.begin(), log.end(), [&](const store::RecordView& record) {
    replayed.apply(broker::parseChecked<record::Change>(record.change), record);
    return Status();
  });
  require(read || replica.logDamaged(), "{} cannot replay its log: {}", replica.address,
          read ? "" : read.error().message());
  if (!read) return false;

  const Facts expected = factsOf(replayed, history, auditor);
  const Facts found = factsOf(journal.state(), history, auditor);
  if (replica.viewsDamaged()) return false;
  const auto [wrong, right] = std::ranges::mismatch(found, expected);
  if (wrong != found.end() || right != expected.end()) {
    narrate(replica.steadyMs(), "it has " + journal.state().snapshot().ShortDebugString());
    narrate(replica.steadyMs(), "a replay gives " + replayed.snapshot().ShortDebugString());
    violation(fmt::format("on {}, {} differs from a replay of the log", replica.address,
                          (wrong == found.end() ? right : wrong)->first));
  }
  count("views compared with a replay");
  return true;
}

}  // namespace gantry::simulation
