// The store when space or file descriptors run out.

#include <sys/resource.h>

#include <atomic>
#include <future>
#include <thread>

#include "server/store/descriptor_wait.h"
#include "server/store/reserve.h"
#include "server/store/view_disk.h"
#include "test/support/store/faulty_file_system.h"
#include "test/unit/store/helpers.h"

namespace gantry::store {
namespace {

/// As on a file system that lacks fallocate.
class FileWithoutAllocation final : public File {
 public:
  explicit FileWithoutAllocation(std::unique_ptr<File> file) : file_(std::move(file)) {}
  Result<std::size_t> readAt(std::uint64_t position, std::span<char> out) override {
    return file_->readAt(position, out);
  }
  bool readIfCached(std::uint64_t /*position*/, std::span<char> /*out*/) override { return false; }
  Status writeAt(std::uint64_t position, std::string_view bytes) override {
    return file_->writeAt(position, bytes);
  }
  Status allocate(std::uint64_t /*size*/) override { return {}; }
  Status truncate(std::uint64_t size) override { return file_->truncate(size); }
  Result<std::uint64_t> size() override { return file_->size(); }
  Status sync() override { return file_->sync(); }

 private:
  std::unique_ptr<File> file_;
};

class DiskWithoutAllocation final : public FileSystem {
 public:
  Result<std::unique_ptr<File>> open(const Path& path, OpenMode mode) override {
    auto file = disk.open(path, mode);
    if (!file) return file;
    return std::make_unique<FileWithoutAllocation>(std::move(*file));
  }
  Result<std::vector<std::string>> list(const Path& path) override { return disk.list(path); }
  Status createDirectories(const Path& path) override { return disk.createDirectories(path); }
  Status rename(const Path& from, const Path& to) override { return disk.rename(from, to); }
  Status remove(const Path& path) override { return disk.remove(path); }
  Status syncDirectory(const Path& path) override { return disk.syncDirectory(path); }
  Result<std::uint64_t> freeBytes(const Path& path) override { return disk.freeBytes(path); }
  Result<std::unique_ptr<Lock>> lock(const Path& path) override { return disk.lock(path); }

  gantry::testing::FaultyFileSystem disk{1};
};

TEST(ReserveTest, ItIsWrittenWhereSpaceCannotBeSetAside) {
  constexpr std::uint64_t kBytes = 1'000'000;
  DiskWithoutAllocation files;
  Reserve reserve(files, "/reserve", kBytes);
  files.disk.leaveRoom(kBytes / 2);
  EXPECT_THAT(reserve.fill(), FailsWith(ErrorCode::kResourceExhausted, "no space"));
  EXPECT_EQ(*files.freeBytes("/"), kBytes / 2);

  files.disk.leaveRoom(kBytes);
  ASSERT_THAT(reserve.fill(), IsOk());
  EXPECT_EQ(reserve.held(), kBytes);
  EXPECT_TRUE(files.disk.full());
  const auto file = reserve.open("/log", FileSystem::OpenMode::kCreate);
  EXPECT_THAT((*file)->writeAt(0, std::string(kBytes / 2, 'x')), IsOk());
}

class DescriptorWaitTest : public ::testing::Test {
 protected:
  /// Starts `work` while the process can open no file, and lets it open some once it waits.
  static Status withoutDescriptors(const std::function<Status()>& work) {
    reports = 0;
    const DescriptorWait wait([](std::string_view) { ++reports; });
    rlimit limit{};
    EXPECT_EQ(::getrlimit(RLIMIT_NOFILE, &limit), 0);
    const rlimit none{0, limit.rlim_max};
    EXPECT_EQ(::setrlimit(RLIMIT_NOFILE, &none), 0);
    std::future<Status> done = std::async(std::launch::async, work);
    while (reports == 0 &&
           done.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
    }
    EXPECT_EQ(::setrlimit(RLIMIT_NOFILE, &limit), 0);
    EXPECT_GT(reports, 0);
    return done.get();
  }

  static inline std::atomic<int> reports = 0;
  TemporaryDirectory temporary;
};

TEST_F(DescriptorWaitTest, TheLogWaitsToStartASegment) {
  const auto log = CommitLog::open(posixFileSystem(), {.directory = temporary.path() / "log"});
  ASSERT_THAT((*log)->recover({}, [](const RecordView&) { return Status(); }), IsOk());
  append(**log, "first");
  (*log)->roll();
  append(**log, "second");
  EXPECT_THAT(withoutDescriptors([&] { return flush(**log); }), IsOk());
  EXPECT_THAT(withoutDescriptors([&] { return posixFileSystem().list(temporary.path()).status(); }),
              IsOk());
}

TEST_F(DescriptorWaitTest, TheViewsWaitToCommit) {
  const auto views = openRocksViewDisk(temporary.path() / "views");
  EXPECT_THAT(withoutDescriptors([&] { return (*views)->commit({{"key", "value"}}, {}); }), IsOk());
  EXPECT_EQ(*(*views)->get("key"), "value");
}

}  // namespace
}  // namespace gantry::store
