#pragma once

#include <gantry/result.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "server/store/view_disk.h"

namespace gantry::store {

/// The views as one ordered map: changes since the last checkpoint in memory, over a ViewDisk.
/// The disk therefore never runs ahead of a checkpoint, and writing never waits for it.
///
/// One thread uses the store. A read that the disk fails finds nothing and sets health(); the owner
/// must look at that before it acts on what it read.
class ViewStore {
 public:
  /// `disk` must outlive the store.
  explicit ViewStore(ViewDisk& disk);
  ~ViewStore();

  void put(std::string key, std::string value);
  /// Like put(), for a key that does not exist. Erasing it before the next checkpoint then costs
  /// the disk nothing.
  void insert(std::string key, std::string value);
  void erase(std::string_view key);
  /// Marks keys that nobody will read or write again. They go with the next checkpoint.
  void discard(KeyRange range);

  [[nodiscard]] std::optional<std::string> get(std::string_view key) const;
  /// Visits in key order. `visit` must not change the store. If it stops at a key, the disk may
  /// still have been asked for its first key in the range.
  void scan(const KeyRange& range, const KeyVisitor& visit) const;
  /// Like scan(), for a range in which keys get erased. It passes a bounded number of those, and
  /// returns the key at which to go on if that has stopped it.
  [[nodiscard]] std::optional<std::string> scanBriefly(const KeyRange& range,
                                                       const KeyVisitor& visit) const;
  /// Visits, in key order, only values that may not have reached the disk yet. With a later
  /// scan of disk() on any thread, that covers keys which are never changed or erased.
  void scanRecent(const KeyRange& range, const KeyVisitor& visit) const;
  [[nodiscard]] ViewDisk& disk() const;

  /// The first failure of a read, if any. Damage, which is kCorruption, shows here also if it was
  /// met through disk() or by a checkpoint's job, on any thread.
  [[nodiscard]] const Status& health() const;
  /// About how much memory the changes since the last freeze() take.
  [[nodiscard]] std::size_t changedBytes() const;

  /// Sets the changes so far apart, and returns the job that commits them, for any thread to run.
  /// Reads still see them. Call thaw() once the job has succeeded, and before the next freeze().
  [[nodiscard]] std::function<Status()> freeze();
  /// Forgets the frozen changes. Destroying the job, on any thread, frees their memory.
  void thaw();

 private:
  struct Layer;
  class WatchedDisk;

  std::optional<std::string> scanLayers(const KeyRange& range, const KeyVisitor& visit,
                                        bool briefly) const;

  const std::unique_ptr<WatchedDisk> disk_;
  std::shared_ptr<Layer> active_;
  std::shared_ptr<const Layer> frozen_;
  /// What get() has lately found on the disk. A key is mostly read again when it is changed.
  mutable std::unordered_map<std::string, std::string> lastRead_;
  mutable Status health_;
};

}  // namespace gantry::store
