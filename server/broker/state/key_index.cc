#include "server/broker/state/key_index.h"

#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "server/broker/state/view_key.h"

namespace gantry::broker {
namespace {

using store::LogOffset;
using Hit = KeyIndex::Hit;

constexpr std::uint16_t kBuckets = 512;
/// A search reads whole runs, so a page of a common key's messages costs no more than this many.
constexpr std::size_t kPostingsPerRun = 4096;

struct Posting {
  /// The low half of the hash, XOR the topic's id. Ids are small, so one that knows the hash gets
  /// back the id, and seldom an id from another key's posting.
  std::uint32_t hashAndTopic;
  std::uint32_t offsetInSegment;
  std::uint32_t size : 31;
  std::uint32_t held : 1;
};

Posting postingAt(const char* bytes) {
  Posting posting{};
  std::memcpy(&posting, bytes, sizeof posting);
  return posting;
}

std::uint16_t bucketOf(std::uint64_t hash) { return (hash >> 32) % kBuckets; }

store::KeyRange runsOf(LogOffset segment, std::uint64_t hash, LogOffset from) {
  return {viewKey(View::kKeyIndex, raw(segment), bucketOf(hash), raw(from)),
          viewKey(View::kKeyIndex, raw(segment), bucketOf(hash), UINT64_MAX)};
}

/// Appends the run's matches, and returns whether `found` has room for more.
bool collect(std::string_view run, std::uint64_t hash, LogOffset segment,
             const KeyIndex::Scope& scope, std::vector<Hit>& found) {
  for (; !run.empty() && found.size() < scope.max; run.remove_prefix(sizeof(Posting))) {
    const Posting posting = postingAt(run.data());
    const std::uint32_t topic = posting.hashAndTopic ^ static_cast<std::uint32_t>(hash);
    if (topic >= scope.topicsBelow) continue;
    const Hit hit{
        segment, {segment + posting.offsetInSegment, posting.size}, topic, posting.held != 0};
    if (hit.location.offset < scope.from || !scope.wants(hit)) continue;
    // A message may name one key twice.
    if (found.empty() || found.back().location != hit.location) found.push_back(hit);
  }
  return found.size() < scope.max;
}

}  // namespace

KeyIndex::KeyIndex(store::ViewStore& views) : views_(views), buckets_(kBuckets) {}

std::uint64_t KeyIndex::hash(Field field, std::string_view text) {
  return XXH3_64bits_withSeed(text.data(), text.size(), static_cast<std::uint64_t>(field));
}

void KeyIndex::add(std::uint64_t hash, const Hit& hit) {
  if (hit.segment != segment_) {
    spill();
    segment_ = hit.segment;
  }
  end_ = hit.location.end();
  const Posting posting{static_cast<std::uint32_t>(hash) ^ hit.topic,
                        static_cast<std::uint32_t>(hit.location.offset - hit.segment),
                        hit.location.size, hit.held};
  std::string& run = buckets_[bucketOf(hash)];
  if (run.size() >= kPostingsPerRun * sizeof posting) {
    const Posting last = postingAt(&run[run.size() - sizeof posting]);
    // A run's key is the end of its last entry, so one entry's postings stay together.
    if (last.offsetInSegment != posting.offsetInSegment) {
      writeRun(bucketOf(hash), segment_ + last.offsetInSegment + last.size);
    }
  }
  run.append(reinterpret_cast<const char*>(&posting), sizeof posting);
  bytes_ += sizeof posting;
}

void KeyIndex::writeRun(std::uint16_t bucket, LogOffset end) {
  bytes_ -= buckets_[bucket].size();
  views_.insert(viewKey(View::kKeyIndex, raw(segment_), bucket, raw(end)),
                std::exchange(buckets_[bucket], {}));
}

void KeyIndex::spill() {
  for (std::uint16_t bucket = 0; bucket < kBuckets; ++bucket) {
    if (!buckets_[bucket].empty()) writeRun(bucket, end_);
  }
}

void KeyIndex::trim(LogOffset segment) {
  if (segment_ < segment) {
    buckets_.assign(kBuckets, {});
    bytes_ = 0;
  }
  views_.discard({viewKey(View::kKeyIndex), viewKey(View::kKeyIndex, raw(segment))});
}

KeyIndex::Search KeyIndex::search(std::uint64_t hash, Scope scope) const {
  std::vector<Hit> recent;
  for (const LogOffset segment : scope.segments) {
    views_.scanRecent(runsOf(segment, hash, scope.from),
                      [&](std::string_view, std::string_view run) {
                        return collect(run, hash, segment, scope, recent);
                      });
    if (segment == segment_) collect(buckets_[bucketOf(hash)], hash, segment, scope, recent);
  }
  return [&disk = views_.disk(), hash, scope = std::move(scope),
          recent = std::move(recent)]() -> Result<std::vector<Hit>> {
    std::vector<Hit> found;
    for (const LogOffset segment : scope.segments) {
      if (found.size() >= scope.max) break;
      const Status scanned =
          disk.scan(runsOf(segment, hash, scope.from), [&](std::string_view, std::string_view run) {
            return collect(run, hash, segment, scope, found);
          });
      if (!scanned) return scanned.error();
    }
    found.insert(found.end(), recent.begin(), recent.end());
    const auto offsetOf = [](const Hit& hit) { return hit.location.offset; };
    std::ranges::sort(found, {}, offsetOf);
    found.erase(std::ranges::unique(found, {}, offsetOf).begin(), found.end());
    found.resize(std::min(found.size(), scope.max));
    return found;
  };
}

}  // namespace gantry::broker
