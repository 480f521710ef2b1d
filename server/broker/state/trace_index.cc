#include "server/broker/state/trace_index.h"

#include <map>

namespace gantry::broker {
namespace {

using store::LogOffset;

std::string traceEntryKey(const KeyIndex::Hit& entry) {
  return viewKey(View::kTraceIndex, raw(entry.segment), entry.topic, raw(entry.location.offset));
}

}  // namespace

/// Rows as one source gives them, in order, until it has given enough.
struct Gathered {
  bool take(std::string_view key, std::string_view value, std::size_t maxBytes) {
    rows.emplace(numberInKey(key), value);
    bytes += key.size() + value.size();
    if (bytes >= maxBytes) rest = numberInKey(key) + 1;
    return !rest;
  }

  std::map<std::uint64_t, std::string> rows;
  std::size_t bytes = 0;
  std::optional<std::uint64_t> rest;
};

void TraceIndex::add(const KeyIndex::Hit& entry, const record::TraceIndexEntry& traced) {
  views_.insert(traceEntryKey(entry), traced.SerializeAsString());
}

void TraceIndex::add(LogOffset segment, std::uint32_t topic, LogOffset record,
                     const record::Milestone& milestone) {
  views_.insert(viewKey(View::kMilestone, raw(segment), topic, raw(record)),
                milestone.SerializeAsString());
}

void TraceIndex::trim(LogOffset segment) {
  for (const View view : {View::kTraceIndex, View::kMilestone}) {
    views_.discard({viewKey(view), viewKey(view, raw(segment))});
  }
}

TraceIndex::Lookup<std::vector<std::optional<record::TraceIndexEntry>>> TraceIndex::find(
    const std::vector<KeyIndex::Hit>& entries) const {
  std::vector<std::pair<std::string, std::optional<std::string>>> rows;
  rows.reserve(entries.size());
  for (const KeyIndex::Hit& entry : entries) {
    auto& row = rows.emplace_back(traceEntryKey(entry), std::nullopt);
    views_.scanRecent({row.first, row.first + '\0'}, [&](std::string_view, std::string_view value) {
      row.second = value;
      return false;
    });
  }
  return [&disk = views_.disk(),
          rows = std::move(rows)]() -> Result<std::vector<std::optional<record::TraceIndexEntry>>> {
    std::vector<std::optional<record::TraceIndexEntry>> traceEntries;
    for (const auto& [key, recent] : rows) {
      const Result<std::optional<std::string>> bytes = recent ? recent : disk.get(key);
      if (!bytes) return bytes.error();
      std::optional<record::TraceIndexEntry>& traced = traceEntries.emplace_back();
      if (*bytes && !traced.emplace().ParseFromString(**bytes)) traced.reset();
    }
    return traceEntries;
  };
}

template <typename Row>
TraceIndex::Lookup<TraceIndex::Rows<Row>> TraceIndex::list(View view, std::uint32_t topic,
                                                           const Reach& reach) const {
  std::vector<store::KeyRange> ranges;
  Gathered recent;
  for (const LogOffset segment : reach.segments) {
    ranges.push_back({viewKey(view, raw(segment), topic, raw(reach.from)),
                      viewKey(view, raw(segment), topic, UINT64_MAX)});
    if (recent.rest) continue;
    views_.scanRecent(ranges.back(), [&](std::string_view key, std::string_view value) {
      return recent.take(key, value, reach.bytes);
    });
  }
  return [&disk = views_.disk(), ranges = std::move(ranges), recent = std::move(recent),
          maxBytes = reach.bytes]() -> Result<Rows<Row>> {
    Gathered all;
    for (const store::KeyRange& range : ranges) {
      const Status scanned = disk.scan(range, [&](std::string_view key, std::string_view value) {
        return all.take(key, value, maxBytes);
      });
      if (!scanned) return scanned.error();
      if (all.rest) break;
    }
    all.rows.insert(recent.rows.begin(), recent.rows.end());
    const std::uint64_t rest =
        std::min(all.rest.value_or(UINT64_MAX), recent.rest.value_or(UINT64_MAX));
    Rows<Row> found;
    if (rest != UINT64_MAX) found.rest = LogOffset{rest};
    for (const auto& [offset, bytes] : all.rows) {
      Row row;
      if (offset < rest && row.ParseFromString(bytes)) {
        found.rows.emplace_back(LogOffset{offset}, std::move(row));
      }
    }
    return found;
  };
}

TraceIndex::Lookup<TraceIndex::Rows<record::TraceIndexEntry>> TraceIndex::entriesOf(
    std::uint32_t topic, const Reach& reach) const {
  return list<record::TraceIndexEntry>(View::kTraceIndex, topic, reach);
}

TraceIndex::Lookup<TraceIndex::Rows<record::Milestone>> TraceIndex::milestonesOf(
    std::uint32_t topic, const Reach& reach) const {
  return list<record::Milestone>(View::kMilestone, topic, reach);
}

}  // namespace gantry::broker
