#pragma once

#include <gantry/result.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "server/base/check.h"
#include "server/store/commit_log.h"
#include "testing/src/temporary_directory.h"

namespace gantry::store {

inline std::ostream& operator<<(std::ostream& out, LogOffset offset) { return out << raw(offset); }

MATCHER(IsOk, "") { return arg.ok(); }

MATCHER_P2(FailsWith, code, text, "") {
  return !arg.ok() && arg.error().code() == code &&
         arg.error().message().find(text) != std::string::npos;
}

using gantry::testing::TemporaryDirectory;

/// A record that owns its bytes.
struct Record {
  LogOffset offset{};
  LogOffset end{};
  LogOffset segment{};
  bool opensSegment = false;
  std::int64_t timeMs = 0;
  std::string change;
  std::vector<std::string> messages;
  std::vector<Location> locations;

  static Record of(const RecordView& view) {
    Record record{view.offset,       view.end,    view.segment,
                  view.opensSegment, view.timeMs, std::string(view.change)};
    for (const Entry& entry : view.entries) {
      record.messages.emplace_back(entry.message);
      record.locations.push_back(entry.location);
    }
    return record;
  }

  bool operator==(const Record&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Record& record) {
    return out << record.change << '@' << record.offset;
  }
};

using Records = std::vector<Record>;

inline CommitLog::Visitor collectInto(Records& records) {
  return [&records](const RecordView& view) {
    records.push_back(Record::of(view));
    return Status();
  };
}

inline Record append(CommitLog& log, std::string_view change,
                     const std::vector<std::string>& messages = {}) {
  std::vector<Entry> entries;
  entries.reserve(messages.size());
  for (const std::string& message : messages) entries.push_back({.message = message});
  return Record::of(log.append(static_cast<std::int64_t>(raw(log.end())) + 7, change, entries));
}

inline Status flush(CommitLog& log) {
  const Status written = log.write();
  return written ? log.sync() : written;
}

/// The messages in what read() returned for `locations`.
inline std::vector<std::string> messagesIn(std::string_view bytes,
                                           const std::vector<Location>& locations) {
  std::vector<std::string> messages;
  for (const Location& location : locations) {
    messages.emplace_back(decodeEntry(bytes.substr(0, location.size)).message);
    bytes.remove_prefix(location.size);
  }
  EXPECT_EQ(bytes, "");
  return messages;
}

inline std::vector<std::string> readMessages(const CommitLog& log,
                                             const std::vector<Location>& locations) {
  std::string bytes;
  const Status read = log.read(locations, bytes);
  EXPECT_THAT(read, IsOk());
  return read ? messagesIn(bytes, locations) : std::vector<std::string>();
}

}  // namespace gantry::store
