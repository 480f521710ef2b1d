#include "test/unit/repair/history.h"

#include <spdlog/spdlog.h>

#include <stdexcept>

#include "server/repair/reading.h"
#include "server/repair/staging.h"
#include "server/store/salvage/log_inspector.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kSegmentBytes = 4096;

class Author {
 public:
  explicit Author(History& history) : history_(history) {
    sim_.options.segmentBytes = kSegmentBytes;
    sim_.options.expireUnfinished = true;
    EXPECT_TRUE(sim_.start());
  }

  void write(bool expired) {
    const std::int64_t startMs = sim_.nowMs();
    sim_.createTopic(2);
    sim_.createTopic(1, "u");
    if (expired) {
      send("t", "old", 4);
      send("u", "old-u", 2);
      sim_.settle("g", sim_.receive(membership("g"), 1s).at(0), v1::OUTCOME_ACK);
      for (const auto wait : {25h, 73h}) sim_.advance(wait);
    }
    send("t", "a", 6);
    holdMessages();
    send("u", "b", 3);
    consume();
    replaceTopicAndGroup();
    decide();
    for (const char* batch : {"c", "d", "e"}) send("t", batch, 8);
    consume();
    send("u", "f", 12);
    send("t", "h", 3);
    history_.length = Milliseconds(sim_.nowMs() - startMs);
    for (const char* topic : {"t", "u"}) {
      for (const auto& stored : sim_.stored(topic)) {
        history_.queued[stored.message().id()] = {topic, stored};
      }
    }
    EXPECT_TRUE(sim_.stop());
    history_.image = Image::of(sim_);
    listRecords();
  }

 private:
  void send(const std::string& topic, const std::string& prefix, int count) {
    v1::SendRequest request;
    request.set_topic(topic);
    for (int i = 0; i < count; ++i) {
      v1::Message& one = *request.add_messages() = message(prefix + std::to_string(i));
      one.set_body(one.body() + std::string(60, '.'));
      if (topic == "t") one.set_queue(i % 2);
    }
    if (topic == "t") {
      request.mutable_sequence()->set_producer_id(7);
      request.mutable_sequence()->set_number(requests_);
      request.mutable_sequence()->set_oldest_unanswered(requests_++);
    }
    EXPECT_EQ(sim_.call(&Broker::send, request).error().message(), "");
  }

  void holdMessages() {
    for (const std::string id : {"fired", "pending", "recalled"}) {
      v1::Message delayed = message(id);
      delayed.set_delay_ms(id == "fired" ? 1000 : 3'600'000);
      history_.held[id] = sim_.send({delayed}).receipts(0);
    }
    for (const std::string id : {"committed", "rolled-back", "undecided"}) {
      v1::SendRequest request = sendRequest({message(id)});
      request.mutable_transaction()->set_producer_group("p");
      request.mutable_transaction()->set_first_check_ms(3'600'000);
      history_.held[id] = sim_.call(&Broker::send, request).receipts(0);
    }
  }

  /// Of each six messages, three are acknowledged, one is retried, one dies and one stays leased.
  void consume() {
    int turn = 0;
    for (const Got& got : sim_.receive(membership("g"), 10min)) {
      const int fate = turn++ % 6;
      if (fate == 1) continue;
      sim_.settle("g", got,
                  fate == 2   ? v1::OUTCOME_FAIL
                  : fate == 3 ? v1::OUTCOME_DEAD_LETTER
                              : v1::OUTCOME_ACK);
      if (fate != 2) history_.finished.insert(got.id);
    }
  }

  void replaceTopicAndGroup() {
    v1::NameRequest name;
    name.set_name("twice");
    for (const bool first : {true, false}) {
      sim_.createTopic(1, "twice");
      sim_.createGroup("twice", {});
      if (!first) break;
      send("twice", "deleted", 2);
      sim_.call(&Broker::deleteTopic, name);
      sim_.call(&Broker::deleteGroup, name);
    }
  }

  void decide() {
    sim_.decide(history_.held["committed"], v1::DECISION_COMMIT);
    sim_.decide(history_.held["rolled-back"], v1::DECISION_ROLLBACK);
    EXPECT_TRUE(sim_.recall(history_.held["recalled"]).recalled());
    sim_.advance(2min);
  }

  void listRecords() {
    const auto log = store::LogInspector::open(sim_.files, kLogDirectory);
    for (const auto& segment : log->segments()) {
      const auto spanOf = [&](store::LogOffset offset, std::size_t size) {
        return Span{segmentName(segment.start), filePosition(segment.start, offset), size};
      };
      std::size_t end = 0;
      EXPECT_TRUE(log->walk(segment, {}, [&](const store::Piece& piece) {
        history_.records.push_back(
            {spanOf(piece.offset, piece.end - piece.offset),
             spanOf(piece.offset + store::kRecordHeaderBytes, piece.change->size()),
             (*repair::read(piece))->change.ShortDebugString()});
        for (const store::Entry& entry : piece.entries) {
          history_.entries.emplace(repair::idOf(entry),
                                   spanOf(entry.location.offset, entry.location.size));
        }
        end = filePosition(segment.start, piece.end);
        return Status();
      }));
      history_.image.files[segmentName(segment.start)].resize(end);
    }
  }

  History& history_;
  SimulatedBroker sim_;
  std::uint64_t requests_ = 0;
};

}  // namespace

Image Image::of(SimulatedBroker& sim) {
  Image image;
  const auto names = sim.files.list(kLogDirectory);
  for (const std::string& name : *names) {
    const auto file = sim.files.open(kLogDirectory / name, store::FileSystem::OpenMode::kExisting);
    std::string& bytes = image.files[name] = std::string(*(*file)->size(), '\0');
    EXPECT_TRUE((*file)->readAt(0, bytes));
  }
  EXPECT_TRUE(sim.views.scan({"", "\xff"}, [&](std::string_view key, std::string_view value) {
    return image.views.emplace(key, value).second;
  }));
  return image;
}

void Image::putOn(SimulatedBroker& sim) const {
  EXPECT_TRUE(sim.files.createDirectories(kLogDirectory));
  for (const auto& [name, bytes] : files) {
    EXPECT_TRUE(repair::writeFile(sim.files, kLogDirectory / name, bytes));
  }
  EXPECT_TRUE(sim.files.syncDirectory(kLogDirectory));
  std::vector<store::ViewDisk::Change> changes;
  changes.reserve(views.size());
  for (const auto& [key, value] : views) changes.push_back({key, value});
  EXPECT_TRUE(sim.views.commit(changes, {}));
}

const History& History::get(bool expired) {
  static std::map<bool, History> made;
  spdlog::set_level(spdlog::level::off);
  const auto [history, fresh] = made.try_emplace(expired);
  if (fresh) Author(history->second).write(expired);
  return history->second;
}

const History::Record& History::recordWith(const std::vector<std::string>& texts) const {
  for (const Record& record : records) {
    const auto has = [&](const std::string& text) { return record.text.find(text) != text.npos; };
    if (std::ranges::all_of(texts, has)) return record;
  }
  throw std::runtime_error("no record has " + texts.front());
}

Patient::Patient(const Image& image, Milliseconds age, std::uint64_t seed) : SimulatedBroker(seed) {
  options.segmentBytes = kSegmentBytes;
  options.expireUnfinished = true;
  image.putOn(*this);
  skip(age);
}

std::vector<repair::Damage> Patient::verify() {
  const Result<repair::Findings> findings = repair::verify(data());
  if (!findings) throw std::runtime_error(findings.error().message());
  return findings->damage;
}

Result<repair::Report> Patient::repair() {
  const auto dropViews = [this] { return views.clear(); };
  if (repair::Repair::interrupted(data())) {
    if (auto finished = repair::Repair::finish(data(), dropViews); !finished)
      return finished.error();
  }
  const auto planned = repair::Repair::plan(data(), 5, nowMs());
  if (!planned) return planned.error();
  repair::Report report = (*planned)->report();
  if (report.damage.empty()) return report;
  if (const auto applied = (*planned)->apply(dropViews); !applied) return applied.error();
  return report;
}

}  // namespace gantry::testing
