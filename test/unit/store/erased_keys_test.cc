// What erasing and discarding many keys costs the views.

#include <chrono>
#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "server/store/view_store.h"
#include "test/support/store/memory_view_disk.h"
#include "test/unit/store/helpers.h"

namespace gantry::store {
namespace {

std::string numberedKey(int number) { return "k" + std::to_string(10'000'000 + number); }

void takeCheckpoint(ViewStore& store) {
  ASSERT_THAT(store.freeze()(), IsOk());
  store.thaw();
}

/// The keys that brief scans find one after another, and how many scans that took.
std::pair<std::vector<std::string>, int> scanInBriefSteps(const ViewStore& store) {
  std::vector<std::string> keys;
  int scans = 0;
  for (std::optional<std::string> from = "k"; from; ++scans) {
    from = store.scanBriefly({*from, "l"}, [&](std::string_view key, std::string_view) {
      keys.emplace_back(key);
      return true;
    });
  }
  return {keys, scans};
}

TEST(ErasedKeysTest, OverlappingDiscardsAreOne) {
  testing::MemoryViewDisk disk;
  ViewStore store(disk);
  for (int i = 0; i < 400; ++i) store.insert(numberedKey(i), "");
  takeCheckpoint(store);
  store.discard({numberedKey(0), numberedKey(1)});
  const std::size_t ofOne = store.changedBytes();
  for (int end = 2; end <= 200; ++end) store.discard({numberedKey(0), numberedKey(end)});
  store.discard({numberedKey(250), numberedKey(300)});
  store.discard({numberedKey(200), numberedKey(250)});
  EXPECT_EQ(store.changedBytes(), ofOne);
  takeCheckpoint(store);
  EXPECT_EQ(disk.size(), 100);
}

TEST(ErasedKeysTest, ABriefScanStopsAmongErasedKeysAndMissesNoOther) {
  constexpr int kKeys = 60'000;
  const TemporaryDirectory directory;
  const std::unique_ptr<ViewDisk> disk = *openRocksViewDisk(directory.path());
  ViewStore store(*disk);
  for (int i = 0; i < kKeys; ++i) store.insert(numberedKey(i), "");
  takeCheckpoint(store);
  std::vector<std::string> kept;
  for (int i = 0; i < kKeys; ++i) {
    if (i % 9973 == 9972) {
      kept.push_back(numberedKey(i));
    } else {
      store.erase(numberedKey(i));
    }
  }
  for (const bool onDisk : {false, true}) {
    SCOPED_TRACE(onDisk ? "erased on the disk" : "erased in memory");
    if (onDisk) takeCheckpoint(store);
    store.insert(kept.emplace_back(numberedKey(kKeys + (onDisk ? 1 : 0))), "");
    const auto [found, scans] = scanInBriefSteps(store);
    EXPECT_EQ(found, kept);
    EXPECT_GE(scans, 3);
    EXPECT_LE(scans, 10);
  }
  EXPECT_THAT(store.health(), IsOk());
}

TEST(ErasedKeysTest, AHugeDiscardEmptiesItsRangeAndItsSpaceComesBackUnprompted) {
  constexpr int kKeys = 150'000;
  const TemporaryDirectory directory;
  const std::unique_ptr<ViewDisk> disk = *openRocksViewDisk(directory.path());
  ViewStore store(*disk);
  for (int i = 0; i < kKeys; ++i) store.insert(numberedKey(i), "");
  store.insert("later", "");
  takeCheckpoint(store);
  store.insert(numberedKey(kKeys + 1), "");
  store.insert(numberedKey(kKeys + 2), "");
  store.discard({numberedKey(1), numberedKey(kKeys + 2)});
  store.discard({"later", "latest"});
  takeCheckpoint(store);
  EXPECT_THAT(scanInBriefSteps(store).first,
              ::testing::ElementsAre(numberedKey(0), numberedKey(kKeys + 2)));
  EXPECT_EQ(store.get("later"), std::nullopt);

  const auto tableBytes = [&] {
    std::uintmax_t bytes = 0;
    for (const auto& file : std::filesystem::directory_iterator(directory.path())) {
      std::error_code gone;
      const std::uintmax_t size = file.file_size(gone);
      if (!gone && file.path().extension() == ".sst") bytes += size;
    }
    return bytes;
  };
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (tableBytes() > kKeys && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::yield();
  }
  EXPECT_LT(tableBytes(), kKeys);
}

}  // namespace
}  // namespace gantry::store
