#include <fmt/core.h>
#include <rocksdb/cache.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>
#include <rocksdb/table_properties.h>
#include <rocksdb/version.h>
#include <rocksdb/write_batch.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "server/store/rocks_env.h"
#include "server/store/shortage.h"
#include "server/store/view_disk.h"

namespace gantry::store {
namespace {

#if ROCKSDB_MAJOR >= 10
using OpenedDatabase = std::unique_ptr<rocksdb::DB>;
std::unique_ptr<rocksdb::DB> own(OpenedDatabase& db) { return std::move(db); }
#else
using OpenedDatabase = rocksdb::DB*;
std::unique_ptr<rocksdb::DB> own(OpenedDatabase db) { return std::unique_ptr<rocksdb::DB>(db); }
#endif

/// RocksDB aborts when a full disk refuses its own log file. Its failures reach us as statuses.
class NoLog final : public rocksdb::Logger {
 public:
  using Logger::Logv;
  void Logv(const char* /*format*/, va_list /*arguments*/) override {}
};

/// RocksDB picks files to compact by their size, so the keys under a range deletion could keep
/// their space for long. This has such a file compacted at once, level after level.
class RangeDeletionCompactor final : public rocksdb::TablePropertiesCollectorFactory {
 public:
  rocksdb::TablePropertiesCollector* CreateTablePropertiesCollector(Context /*context*/) override {
    return new Collector;
  }
  [[nodiscard]] const char* Name() const override { return kName; }

 private:
  static constexpr const char* kName = "RangeDeletionCompactor";

  class Collector final : public rocksdb::TablePropertiesCollector {
   public:
    rocksdb::Status AddUserKey(const rocksdb::Slice& /*key*/, const rocksdb::Slice& /*value*/,
                               rocksdb::EntryType type, rocksdb::SequenceNumber /*sequence*/,
                               std::uint64_t /*fileSize*/) override {
      found_ |= type == rocksdb::kEntryRangeDeletion;
      return {};
    }
    rocksdb::Status Finish(rocksdb::UserCollectedProperties* /*properties*/) override { return {}; }
    [[nodiscard]] rocksdb::UserCollectedProperties GetReadableProperties() const override {
      return {};
    }
    [[nodiscard]] const char* Name() const override { return kName; }
    [[nodiscard]] bool NeedCompact() const override { return found_; }

   private:
    bool found_ = false;
  };
};

/// A brief scan is interrupted after this many erased keys in a row, and ends at the last of so
/// many interruptions.
constexpr std::uint64_t kErasedKeysPerSkip = 256;
constexpr int kSkipsPerBriefScan = 64;
/// A commit discards so many keys one by one, because range deletions slow every later read until
/// compaction drops them. It deletes the rest as ranges, which bounds its memory and its time.
constexpr std::size_t kSinglyDiscardedKeys = 1 << 17;

rocksdb::Options tunedOptions() {
  rocksdb::BlockBasedTableOptions table;
  table.block_cache = rocksdb::NewLRUCache(16 << 20, /*num_shard_bits=*/1);
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  // Indexes and filters come through the cache in small parts, so memory does not grow with data.
  table.index_type = rocksdb::BlockBasedTableOptions::kTwoLevelIndexSearch;
  table.partition_filters = true;
  table.cache_index_and_filter_blocks = true;

  rocksdb::Options options;
  options.env = rocksEnv();
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.create_if_missing = true;
  options.table_properties_collector_factories = {std::make_shared<RangeDeletionCompactor>()};
  options.compression = rocksdb::kNoCompression;
  options.level_compaction_dynamic_level_bytes = true;
  // Chunks of the indexes never change, so they are written once and compaction moves only keys.
  options.enable_blob_files = true;
  options.min_blob_size = ViewDisk::kLastingValueBytes;
  options.blob_cache = table.block_cache;
  options.bytes_per_sync = 1 << 20;  // Or the log's next sync would wait behind a whole file.
  options.allow_concurrent_memtable_write = false;
  options.max_open_files = 256;
  options.max_background_jobs = 2;
  options.max_file_opening_threads = 1;
  options.skip_stats_update_on_db_open = true;
  options.max_manifest_file_size = 4 << 20;
  options.allow_fallocate = false;  // An empty database would take megabytes.
  options.info_log = std::make_shared<NoLog>();
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  return options;
}

bool isDamage(const rocksdb::Status& status) {
  return status.IsCorruption() || status.IsPathNotFound() || status.IsNotFound();
}

/// Whether the medium has failed. RocksDB passes an error number on only as its text.
bool isBadBlock(const rocksdb::Status& status) {
  return status.IsIOError() && status.ToString().ends_with(std::generic_category().message(EIO));
}

bool isFull(const rocksdb::Status& status) {
  return status.IsNoSpace() || (status.IsIOError() && tellsOfNoSpace(status.ToString()));
}

/// Each failed opening leaves a manifest and a write-ahead log, and RocksDB removes them only when
/// one succeeds. The write-ahead logs are never written to.
void removeLeftovers(const Path& directory) {
  std::string current;
  if (!(std::ifstream(directory / "CURRENT") >> current)) return;
  std::error_code failure;
  std::error_code ignored;
  for (std::filesystem::directory_iterator file(directory, failure), end; !failure && file != end;
       file.increment(failure)) {
    const std::string name = file->path().filename();
    if (name.ends_with(".log") || (name.starts_with("MANIFEST-") && name != current)) {
      std::filesystem::remove(file->path(), ignored);
    }
  }
}

/// RocksDB takes a file that it may not look at for a missing one, and so for damage.
Status checkAccess(const Path& directory) {
  std::error_code failure;
  if (!std::filesystem::exists(directory, failure) && !failure) {
    return Error(ErrorCode::kNotFound, fmt::format("{} is missing", directory.native()));
  }
  const auto names = posixFileSystem().list(directory);
  if (!names) return names.error();
  for (const std::string& name : *names) {
    if (name == "lost+found") continue;
    const auto file = posixFileSystem().open(directory / name, FileSystem::OpenMode::kReadOnly);
    if (!file) return file.error();
  }
  return {};
}

class RocksViewDisk final : public ViewDisk {
 public:
  explicit RocksViewDisk(Path directory) : directory_(std::move(directory)) {}

  Status open() {
    rocksdb::Status opened = openForWriting();
    if (isFull(opened)) opened = openReadOnly();  // RocksDB writes files in order to open.
    return isDamage(opened) || isBadBlock(opened) ? clear() : translate("open", opened);
  }

  Status openForReading() { return translate("open", openReadOnly()); }

  Result<std::optional<std::string>> get(std::string_view key) override {
    const Result<Database> db = reader();
    if (!db) return db.error();
    if (!*db) return std::nullopt;
    std::string value;
    const rocksdb::Status found = (*db)->Get({}, key, &value);
    if (found.IsNotFound()) return std::nullopt;
    if (!found.ok()) return translate("read", found).error();
    return value;
  }

  Status scan(const KeyRange& range, const KeyVisitor& visit) override {
    return iterate(range, {}, visit).status();
  }

  Result<std::optional<std::string>> scanBriefly(const KeyRange& range,
                                                 const KeyVisitor& visit) override {
    return iterate(range, briefRead(), visit);
  }

  Status commit(const std::vector<Change>& changes,
                const std::vector<KeyRange>& discards) override {
    if (closed_) return closed();
    if (Status opened = writable_ ? Status() : translate("open", openForWriting()); !opened) {
      return opened;
    }
    rocksdb::WriteBatch batch(batchBytes(changes));
    for (const Change& change : changes) {
      const rocksdb::Status status =
          change.value ? batch.Put(change.key, *change.value) : batch.Delete(change.key);
      if (!status.ok()) return translate("write", status);
    }
    std::size_t singlyLeft = kSinglyDiscardedKeys;
    for (const KeyRange& range : discards) {
      if (Status added = discard(range, changes, singlyLeft, batch); !added) return added;
    }
    if (batch.Count() == 0) return {};

    // A batch lands in one memtable, and a memtable in one file, which is what makes this atomic.
    rocksdb::WriteOptions options;
    options.disableWAL = true;
    // A full disk leaves the database read-only. If it has to stay so, the write says why.
    db_->Resume().PermitUncheckedError();
    rocksdb::Status status = db_->Write(options, &batch);
    if (status.ok()) status = db_->Flush({});
    // RocksDB never resumes after an exceeded quota, so the next commit opens it anew.
    if (isFull(status) && !status.IsNoSpace()) {
      if (Status opened = openForReading(); !opened) return opened;
    }
    return translate("write", status);
  }

  Status clear() override {
    replace(nullptr);
    writable_ = false;
    rocksdb::Status status = rocksdb::DestroyDB(directory_, tunedOptions());
    const bool destroyed = status.ok();
    if (destroyed) status = openForWriting();
    closed_ = !status.ok() && !(destroyed && isFull(status));
    return closed_ ? translate("replace", status) : Status();
  }

 private:
  using Database = std::shared_ptr<rocksdb::DB>;

  static std::size_t batchBytes(const std::vector<Change>& changes) {
    constexpr std::size_t kFramingBytes = 12;
    std::size_t bytes = kFramingBytes;
    for (const Change& change : changes) {
      bytes += kFramingBytes + change.key.size() + change.value.value_or("").size();
    }
    return bytes;
  }

  static rocksdb::ReadOptions briefRead() {
    rocksdb::ReadOptions options;
    options.max_skippable_internal_keys = kErasedKeysPerSkip;
    return options;
  }

  /// Adds to `batch` what empties the range, of stored keys and of those among `changes`.
  Status discard(const KeyRange& range, const std::vector<Change>& changes, std::size_t& singlyLeft,
                 rocksdb::WriteBatch& batch) {
    rocksdb::Status status;
    bool many = false;
    const auto erase = [&](std::string_view key, std::string_view = {}) {
      many = singlyLeft == 0;
      if (many) return false;
      --singlyLeft;
      status = batch.Delete(key);
      return status.ok();
    };
    rocksdb::ReadOptions options = briefRead();
    options.fill_cache = false;
    const Result<std::optional<std::string>> rest = iterate(range, options, erase);
    if (!rest) return rest.error();
    auto change =
        std::ranges::lower_bound(changes, std::string_view(range.begin), {}, &Change::key);
    for (; status.ok() && !many && change != changes.end() && change->key < range.end; ++change) {
      erase(change->key);
    }
    if (status.ok() && (many || rest->has_value())) {
      status = batch.DeleteRange(range.begin, range.end);
    }
    return translate("write", status);
  }

  /// If this or openReadOnly() cannot open the database, readers keep the one that they have.
  rocksdb::Status openForWriting() {
    OpenedDatabase db = nullptr;
    rocksdb::Status status = rocksdb::DB::Open(tunedOptions(), directory_, &db);
    if (isFull(status)) removeLeftovers(directory_);
    if (!status.ok()) return status;
    replace(own(db));
    writable_ = true;
    return checkBlobFiles();
  }

  rocksdb::Status openReadOnly() {
    rocksdb::Options options = tunedOptions();
    options.create_if_missing = false;
    OpenedDatabase db = nullptr;
    rocksdb::Status status = rocksdb::DB::OpenForReadOnly(options, directory_, &db);
    if (!status.ok()) return status;
    replace(own(db));
    writable_ = false;
    return checkBlobFiles();
  }

  /// Closes the old database, once the reads that have begun on it are over.
  void replace(Database db) {
    {
      const std::lock_guard lock(mutex_);
      db_.swap(db);
    }
    while (db.use_count() > 1) std::this_thread::yield();
  }

  /// The database to read. Null while the views are empty, and the disk has no room to create them.
  Result<Database> reader() const {
    if (closed_) return closed();
    const std::lock_guard lock(mutex_);
    return db_;
  }

  /// RocksDB checks its other files when it opens, but blob files only when it first reads them.
  [[nodiscard]] rocksdb::Status checkBlobFiles() const {
    rocksdb::ColumnFamilyMetaData files;
    db_->GetColumnFamilyMetaData(&files);
    for (const rocksdb::BlobMetaData& blobs : files.blob_files) {
      const Path path = directory_ / Path(blobs.blob_file_name).filename();
      std::error_code missing;
      if (std::filesystem::file_size(path, missing) != blobs.blob_file_size) {
        return rocksdb::Status::Corruption(path.native(), "it is missing or of the wrong size");
      }
    }
    return {};
  }

  /// Returns the key at which to go on, if a scan with briefRead() options has given up.
  Result<std::optional<std::string>> iterate(const KeyRange& range, rocksdb::ReadOptions options,
                                             const KeyVisitor& visit) {
    const Result<Database> db = reader();
    if (!db) return db.error();
    if (!*db || range.begin >= range.end) return std::nullopt;
    const rocksdb::Slice end(range.end);
    options.iterate_upper_bound = &end;
    const std::unique_ptr<rocksdb::Iterator> at((*db)->NewIterator(options));
    std::string from = range.begin;
    for (int skips = 0; skips < kSkipsPerBriefScan; ++skips) {
      at->Seek(from);
      while (at->Valid() && visit(at->key().ToStringView(), at->value().ToStringView())) at->Next();
      rocksdb::Status status = at->status();
      if (status.ok()) return std::nullopt;
      if (status.IsIncomplete()) status = at->GetProperty("rocksdb.iterator.internal-key", &from);
      if (!status.ok()) return translate("read", status).error();
    }
    return from;
  }

  Status translate(std::string_view action, const rocksdb::Status& status) const {
    if (status.ok()) return {};
    ErrorCode code = ErrorCode::kIoError;
    if (isDamage(status) || (action == "read" && isBadBlock(status))) code = ErrorCode::kCorruption;
    if (isFull(status)) code = ErrorCode::kResourceExhausted;
    return Error(code, fmt::format("cannot {} the views in {}: {}", action, directory_.native(),
                                   status.ToString()));
  }

  [[nodiscard]] Error closed() const {
    return {ErrorCode::kIoError,
            fmt::format("the views in {} are closed: replacing them failed", directory_.native())};
  }

  const Path directory_;
  mutable std::mutex mutex_;  ///< For readers of `db_`, and for the one thread that changes it.
  Database db_;
  bool writable_ = false;
  bool closed_ = false;
};

}  // namespace

Result<std::unique_ptr<ViewDisk>> openRocksViewDisk(const Path& directory) {
  const Status made = posixFileSystem().createDirectories(directory);
  if (!made && made.error().code() != ErrorCode::kResourceExhausted) return made.error();
  auto disk = std::make_unique<RocksViewDisk>(directory);
  if (auto opened = disk->open(); !opened) return opened.error();
  return disk;
}

Result<std::unique_ptr<ViewDisk>> inspectRocksViewDisk(const Path& directory) {
  if (auto allowed = checkAccess(directory); !allowed) return allowed.error();
  auto disk = std::make_unique<RocksViewDisk>(directory);
  if (auto opened = disk->openForReading(); !opened) return opened.error();
  return disk;
}

}  // namespace gantry::store
