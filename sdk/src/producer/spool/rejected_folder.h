#pragma once

#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "sdk/src/producer/breach.h"
#include "sdk/src/producer/spool/file.h"
#include "sdk/src/producer/spool/spooled_batch.h"

namespace gantry::sdk {

/// A spooled message that will not be stored. It points into the batch that holds the message.
struct Rejection {
  const std::string* topic;
  const SpooledBatch::Item* item;
  Error cause;

  /// Whether the message is rejected only for following a rejected one with its ordering key.
  [[nodiscard]] bool follows() const { return cause.code() == ErrorCode::kOutOfSequence; }
  [[nodiscard]] RejectedSend send() const;
};

/// What a spool and its sender tell each other about messages that have just been rejected.
struct RejectionNotice {
  std::span<const Rejection> rejections;
  bool reported = false;  ///< The application's callback is next.
  /// From the sender: the gaps that stay closed to new sends until their callback begins.
  std::map<const Rejection*, std::shared_ptr<Breach>> breaches;
};

/// The spool's folder `rejected`: a file `TOPIC.jsonl` for each topic, with a line for each message
/// as `gantry send --jsonl` reads it. Only the user removes anything. Any thread may use it.
class RejectedFolder {
 public:
  RejectedFolder(std::filesystem::path directory, std::uint64_t maxBytes)
      : directory_(std::move(directory)), maxBytes_(maxBytes) {}

  /// Durable on success, and safe to repeat. Fails with kResourceExhausted if the folder is full.
  Status keep(std::span<const Rejection> rejections);
  /// Fails, and says what to do, if the folder holds messages.
  Status check();
  [[nodiscard]] std::filesystem::path fileOf(const std::string& topic) const;

 private:
  [[nodiscard]] std::uint64_t bytes() const;
  Status append(const std::string& topic, std::span<const Rejection> rejections);
  /// Cuts off a line that was left half written, and notes the ids of the last lines.
  Status recover(File& file);

  const std::filesystem::path directory_;
  const std::uint64_t maxBytes_;
  std::mutex mutex_;
  std::set<std::string> recovered_;  ///< Topics.
  /// Messages that may be rejected again, after a crash or a failed write.
  absl::flat_hash_set<std::string> kept_;
  std::optional<Error> latest_;  ///< The last cause that this run has seen.
};

}  // namespace gantry::sdk
