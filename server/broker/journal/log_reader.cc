#include "server/broker/journal/log_reader.h"

#include <algorithm>
#include <utility>

namespace gantry::broker {
namespace {

using store::Location;

std::optional<EntryBatch> readEntries(const store::CommitLog& log,
                                      std::span<const Location> entries, bool mayWait) {
  EntryBatch batch{.locations = {entries.begin(), entries.end()}, .fromDisk = mayWait};
  const auto read = [&](std::span<const Location> some) -> Result<bool> {
    if (!mayWait) return log.readIfCached(some, batch.bytes);
    const Status status = log.read(some, batch.bytes);
    return status ? Result<bool>(true) : status.error();
  };
  if (const Result<bool> all = read(entries)) {
    return *all ? std::optional(std::move(batch)) : std::nullopt;
  }
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (const Result<bool> one = read(entries.subspan(i, 1)); !one) {
      batch.failures.emplace(i, one.error());
      batch.bytes.append(entries[i].size, '\0');
    } else if (!*one) {
      return std::nullopt;
    }
  }
  return batch;
}

Result<std::string> onlyEntry(EntryBatch batch) {
  if (!batch.failures.empty()) return batch.status().error();
  return std::move(batch.bytes);
}

}  // namespace

Status EntryBatch::status() const { return failures.empty() ? Status() : failures.begin()->second; }

std::vector<Result<std::string_view>> EntryBatch::entries() const {
  std::vector<Result<std::string_view>> all;
  all.reserve(locations.size());
  std::string_view rest = bytes;
  for (const Location& location : locations) {
    all.emplace_back(rest.substr(0, location.size));
    rest.remove_prefix(location.size);
  }
  for (const auto& [index, error] : failures) all[index] = error;
  return all;
}

bool EntryBatch::keepCommonPrefix(std::span<const Location> wanted) {
  locations.erase(std::ranges::mismatch(locations, wanted).in1, locations.end());
  bytes.resize(store::totalSize(locations));
  failures.erase(failures.lower_bound(locations.size()), failures.end());
  return !locations.empty();
}

std::optional<EntryBatch> LogReader::tryRead(std::span<const Location> entries) const {
  if (!entries.empty() && !fetched_.locations.empty() && entries[0] == fetched_.locations[0]) {
    EntryBatch batch = fetched_;
    batch.keepCommonPrefix(entries);
    return batch;
  }
  return readEntries(journal_.log(), entries, /*mayWait=*/false);
}

std::optional<Result<std::string>> LogReader::tryRead(Location entry) const {
  const auto& known = fetched_.locations;
  if (const auto found = std::ranges::find(known, entry); found != known.end()) {
    const auto failure = fetched_.failures.find(found - known.begin());
    if (failure != fetched_.failures.end()) return failure->second;
    return fetched_.bytes.substr(store::totalSize({known.begin(), found}), entry.size);
  }
  auto cached = readEntries(journal_.log(), {&entry, 1}, /*mayWait=*/false);
  return cached ? std::optional(onlyEntry(std::move(*cached))) : std::nullopt;
}

Result<std::string> LogReader::fetched(Location entry) const {
  if (auto bytes = tryRead(entry)) return std::move(*bytes);
  return Error(ErrorCode::kUnavailable, "the message has just moved in the log. Try again");
}

void LogReader::fetch(std::vector<Location> entries, std::function<void()> then) {
  read(std::move(entries), [this, then = std::move(then)](EntryBatch batch) {
    fetched_ = std::move(batch);
    then();
    std::exchange(fetched_, {});  // Assigning would keep the string's memory.
  });
}

void LogReader::read(std::vector<Location> entries, std::function<void(EntryBatch)> then) const {
  background_.compute(
      [&log = journal_.log(), entries = std::move(entries)] {
        std::optional<EntryBatch> batch = readEntries(log, entries, /*mayWait=*/false);
        return batch ? std::move(*batch) : *readEntries(log, entries, /*mayWait=*/true);
      },
      std::move(then));
}

Result<std::string> LogReader::readBlocking(Location entry) const {
  return onlyEntry(*readEntries(journal_.log(), {&entry, 1}, /*mayWait=*/true));
}

}  // namespace gantry::broker
