#pragma once

#include <gantry/result.h>

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/base/background.h"
#include "server/broker/journal/journal.h"
#include "wire/message_view.h"

namespace gantry::broker {

/// Entries of the log, each of which was read or has an error of its own.
struct EntryBatch {
  std::vector<store::Location> locations;
  std::string bytes;                      ///< End to end. An unreadable entry is all zeros.
  std::map<std::size_t, Error> failures;  ///< By index into `locations`.
  bool fromDisk = false;                  ///< The read had to wait for the device.

  /// The first failure, if any.
  [[nodiscard]] Status status() const;
  /// The views point into `bytes`.
  [[nodiscard]] std::vector<Result<std::string_view>> entries() const;
  /// Keeps the leading entries that `wanted` begins with too. Returns whether there are any.
  bool keepCommonPrefix(std::span<const store::Location> wanted);
};

/// Reads messages from the log without making the state thread wait for the disk.
///
/// An operation calls tryRead(). If that gives nothing, the operation leaves the state as it is,
/// calls fetch(), and starts over from its callback, where tryRead() gives the fetched entries.
class LogReader {
 public:
  LogReader(const Journal& journal, Background& background)
      : journal_(journal), background_(background) {}

  /// Nothing if only the disk has the entries. In a callback of fetch(), it may give only the
  /// leading ones.
  [[nodiscard]] std::optional<EntryBatch> tryRead(std::span<const store::Location> entries) const;
  [[nodiscard]] std::optional<Result<std::string>> tryRead(store::Location entry) const;
  /// For a callback of fetch() that does not start over. Fails if the entry has moved to the disk.
  [[nodiscard]] Result<std::string> fetched(store::Location entry) const;

  /// fetch() and read() read on a background thread, and then call back on the state thread.
  void fetch(std::vector<store::Location> entries, std::function<void()> then);
  void read(std::vector<store::Location> entries, std::function<void(EntryBatch)> then) const;
  /// Waits for the disk, so only a background thread may call it.
  [[nodiscard]] Result<std::string> readBlocking(store::Location entry) const;

 private:
  const Journal& journal_;
  Background& background_;
  EntryBatch fetched_;  ///< Empty outside a callback of fetch().
};

/// Parses bytes that the broker checked before it stored them.
template <typename Proto>
Proto parseChecked(std::string_view bytes) {
  Proto proto;
  static_cast<void>(proto.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())));
  return proto;
}

/// As parseChecked(), for a message, which is not copied.
inline wire::MessageView viewChecked(std::string_view bytes) {
  wire::MessageView message;
  static_cast<void>(wire::parseMessage(bytes, message));
  return message;
}

}  // namespace gantry::broker
