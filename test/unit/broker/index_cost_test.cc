// What the indexes ask of the views' disk as they grow.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

#include "server/broker/state/hold_index.h"
#include "server/broker/state/key_index.h"
#include "server/broker/state/queue_index.h"
#include "server/broker/state/shelves.h"
#include "test/support/store/memory_view_disk.h"

namespace gantry::testing {
namespace {

using broker::HoldIndex;
using broker::KeyIndex;

/// Counts what is read, and has brief scans give up after `briefKeys` keys.
class MeteredViewDisk final : public store::ViewDisk {
 public:
  Result<std::optional<std::string>> get(std::string_view key) override { return disk_.get(key); }
  Status scan(const store::KeyRange& range, const store::KeyVisitor& visit) override {
    ++scans;
    return disk_.scan(range, [&](std::string_view key, std::string_view value) {
      scannedBytes += value.size();
      return visit(key, value);
    });
  }
  Result<std::optional<std::string>> scanBriefly(const store::KeyRange& range,
                                                 const store::KeyVisitor& visit) override {
    std::optional<std::string> rest;
    std::size_t keys = 0;
    const Status scanned = scan(range, [&](std::string_view key, std::string_view value) {
      if (keys++ == briefKeys) rest = key;
      return !rest && visit(key, value);
    });
    if (!scanned) return scanned.error();
    return rest;
  }
  Status commit(const std::vector<Change>& changes,
                const std::vector<store::KeyRange>& discards) override {
    return disk_.commit(changes, discards);
  }
  Status clear() override { return disk_.clear(); }

  std::size_t briefKeys = SIZE_MAX;
  std::size_t scans = 0;
  std::size_t scannedBytes = 0;

 private:
  MemoryViewDisk disk_;
};

class IndexCostTest : public ::testing::Test {
 protected:
  void save() {
    ASSERT_TRUE(views_.freeze()());
    views_.thaw();
  }

  static std::vector<HoldIndex::Position> readAll(const HoldIndex& index,
                                                  HoldIndex::Position from) {
    std::vector<HoldIndex::Position> all;
    while (from != HoldIndex::kEnd) {
      const HoldIndex::Page page = index.read(from, 1000);
      all.insert(all.end(), page.positions.begin(), page.positions.end());
      from = page.rest;
    }
    return all;
  }

  MeteredViewDisk disk_;
  store::ViewStore views_{disk_};
};

TEST_F(IndexCostTest, AHoldBeforeThoseThatHaveGoneIsFoundWithoutAScan) {
  HoldIndex index(views_, "s", HoldIndex::Order::kByTime);
  for (std::uint64_t id = 1; id <= 100; ++id) index.insert({5000, id});
  index.insert({9000, 101});
  save();
  for (const auto& fired : index.read({}, 256, 6000).positions) index.erase(fired);
  save();
  EXPECT_EQ(index.read({}, 256, 6000).rest, HoldIndex::Position(9000, 101));

  index.insert({1, 102});
  EXPECT_EQ(index.floor(), HoldIndex::Position(1, 102));
  const HoldIndex::Page due = index.read({}, 256, 6000);
  EXPECT_THAT(due.positions, ::testing::ElementsAre(HoldIndex::Position(1, 102)));
  index.erase({1, 102});
  EXPECT_EQ(index.floor(), HoldIndex::Position(9000, 101));
  const std::size_t scans = disk_.scans;
  index.insert({2, 103});
  EXPECT_THAT(index.read({}, 256, 6000).positions, ::testing::SizeIs(1));
  EXPECT_EQ(disk_.scans, scans);
}

TEST_F(IndexCostTest, AHoldIndexMatchesASetWhateverItHasInMemory) {
  disk_.briefKeys = 700;
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a failure must repeat.
  std::mt19937_64 random(1);
  std::optional<HoldIndex> index(std::in_place, views_, "s", HoldIndex::Order::kByTime);
  std::set<HoldIndex::Position> model;
  std::uint64_t id = 0;
  for (int round = 0; round < 6; ++round) {
    for (std::size_t i = 0; i < HoldIndex::kMaxInMemory / 3; ++i) {
      index->insert(*model.emplace(random() % 1000, ++id).first);
    }
    for (const auto& gone : index->read({random() % 1000, 0}, 2000).positions) {
      ASSERT_EQ(model.erase(gone), 1);
      index->erase(gone);
    }
    if (round % 2 == 0) save();
    if (round == 4) index.emplace(views_, "s", HoldIndex::Order::kByTime);
    EXPECT_LE(index->floor(), *model.begin());
    ASSERT_TRUE(std::ranges::equal(readAll(*index, {}), model)) << "in round " << round;
  }
}

TEST_F(IndexCostTest, APageOfACommonKeyReadsNoMoreAsTheKeyGrows) {
  constexpr std::uint64_t kMessages = 40'000;
  KeyIndex index(views_);
  const std::uint64_t hash = KeyIndex::hash(KeyIndex::Field::kKey, "hot");
  for (std::uint64_t i = 0; i < kMessages; ++i) {
    const KeyIndex::Hit hit{.location = {store::LogOffset{i * 50}, 50}, .topic = 1};
    for (int twice = 0; twice < (i % 3 == 0 ? 2 : 1); ++twice) index.add(hash, hit);
  }
  index.spill();
  EXPECT_EQ(index.bytes(), 0);
  save();

  for (std::uint64_t next = 0; next < kMessages;) {
    disk_.scannedBytes = 0;
    const auto hits = index.search(hash, {.segments = {store::LogOffset{}},
                                          .from = store::LogOffset{next * 50},
                                          .topicsBelow = 2,
                                          .wants = [](const KeyIndex::Hit&) { return true; },
                                          .max = 1000})();
    ASSERT_EQ(hits->size(), 1000);
    for (const KeyIndex::Hit& hit : *hits) ASSERT_EQ(raw(hit.location.offset), next++ * 50);
    ASSERT_LT(disk_.scannedBytes, 100'000);
  }
}

TEST_F(IndexCostTest, AQueueWhoseMessagesAreAllOlderNeedsNoSearch) {
  constexpr std::int64_t kCount = 5000;
  const auto seek = [](const broker::QueueIndex& queue, std::int64_t timeMs) {
    return queue.seek([&](const broker::IndexEntry& entry) { return entry.storeTimeMs < timeMs; });
  };
  broker::QueueIndex written(views_, 1, 0);
  for (std::int64_t i = 0; i < kCount; ++i) written.append({.storeTimeMs = i});
  written.spill();
  save();
  EXPECT_EQ(seek(written, kCount), kCount);
  EXPECT_EQ(disk_.scans, 0);

  broker::QueueIndex restored(views_, 1, 0);
  restored.restore(0, kCount);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(seek(restored, kCount), kCount);
  EXPECT_EQ(disk_.scans, 1);
  EXPECT_EQ(seek(restored, kCount - 1), kCount - 1);
  restored.append({.storeTimeMs = kCount});
  EXPECT_EQ(seek(restored, kCount), kCount);
  restored.spill();
  EXPECT_EQ(seek(restored, kCount), kCount);
  EXPECT_EQ(seek(restored, kCount + 1), kCount + 1);
}

TEST_F(IndexCostTest, ATrimDiscardsShelvesOnlyInTopicsThatHaveSome) {
  broker::Shelves shelves(views_);
  record::Subscription def;
  def.set_topic(2);
  record::Progress progress;
  progress.add_pages()->set_marks("x");
  shelves.apply(def, progress);
  save();

  record::Trim trim;
  for (const std::uint32_t topic : {1, 2, 3}) {
    record::QueueOffsets& firsts = *trim.add_firsts();
    firsts.set_topic(topic);
    firsts.mutable_offsets()->Resize(topic == 2 ? 1 : 1000, 5000);
  }
  shelves.trim(trim);
  EXPECT_LT(views_.changedBytes(), 1000);
  save();
  views_.scan({"a", "z"}, [](std::string_view, std::string_view) {
    ADD_FAILURE() << "a page is left";
    return false;
  });
}

}  // namespace
}  // namespace gantry::testing
