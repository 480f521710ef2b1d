#include <utility>

#include "server/base/check.h"
#include "server/store/commit_log.h"

namespace gantry::store {
namespace {

class BlankLog final : public CommitLog {
 public:
  explicit BlankLog(Error damage) : damage_(std::move(damage)) {}

  [[nodiscard]] std::uint64_t id() const override { return 0; }
  Status recover(LogOffset /*from*/, const Visitor& /*visit*/) override { return {}; }

  RecordView append(std::int64_t /*timeMs*/, std::string_view /*change*/,
                    std::span<Entry> /*entries*/) override {
    check(false, "a replica with a blank log does not lead");
    return {};
  }
  bool appendMarker(std::int64_t /*timeMs*/) override { return false; }
  Status appendCopies(LogOffset /*segment*/, std::string_view /*records*/,
                      const Visitor& /*visit*/) override {
    return damage_;
  }
  [[nodiscard]] bool segmentEmpty() const override { return true; }
  [[nodiscard]] bool segmentFull() const override { return false; }
  void roll() override {}

  Status write() override { return {}; }
  void abandon() override {}
  Status sync() override { return {}; }
  [[nodiscard]] bool wantsPreparing() const override { return false; }
  Status prepare() override { return {}; }

  [[nodiscard]] LogOffset begin() const override { return {}; }
  [[nodiscard]] LogOffset end() const override { return {}; }
  [[nodiscard]] LogOffset written() const override { return {}; }
  [[nodiscard]] LogOffset synced() const override { return {}; }
  [[nodiscard]] const Error* damage() const override { return &damage_; }
  void checkFiles() const override {}
  [[nodiscard]] bool lacksFile() const override { return false; }

  Status read(std::span<const Location> /*entries*/, std::string& /*out*/) const override {
    return damage_;
  }
  Result<bool> readIfCached(std::span<const Location> /*entries*/,
                            std::string& /*out*/) const override {
    return damage_;
  }
  void prefetch(LogOffset /*from*/, LogOffset /*until*/) const override {}
  void evict(LogOffset /*from*/, LogOffset /*until*/) const override {}
  Result<LogOffset> scan(LogOffset /*from*/, LogOffset /*until*/,
                         const Visitor& /*visit*/) const override {
    return damage_;
  }
  Result<LogOffset> scanChanges(LogOffset /*from*/, LogOffset /*until*/,
                                const Visitor& /*visit*/) const override {
    return damage_;
  }
  Result<Stretch> copyRecords(LogOffset /*from*/, LogOffset /*until*/,
                              bool /*mayWait*/) const override {
    return damage_;
  }
  Status trim(LogOffset /*offset*/) override { return {}; }

 private:
  const Error damage_;
};

}  // namespace

std::unique_ptr<CommitLog> CommitLog::blank(Error damage) {
  return std::make_unique<BlankLog>(std::move(damage));
}

}  // namespace gantry::store
