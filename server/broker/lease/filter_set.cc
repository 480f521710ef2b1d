#include "server/broker/lease/filter_set.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

namespace gantry::broker {
namespace {

constexpr int kMaxLiveFilters = 32;
/// Room for a deployment that replaces every live filter.
constexpr std::size_t kMaxRememberedFilters = 64;
constexpr std::size_t kMaxDroppedFilters = 64;
constexpr std::size_t kMaxDroppedFilterBytes = 256 << 10;

/// A logged filter that this version cannot compile takes every message, which loses none.
FilterSet::Compiled compileLogged(const v1::Filter& source) {
  const auto compiled = filter::Filter::compile(source);
  return compiled ? *compiled : *filter::Filter::compile(v1::Filter());
}

/// The text is kept here and in the subscription's definition.
std::uint64_t bytesOf(const v1::Filter& source, const filter::Filter& compiled) {
  if (compiled.takesAll()) return 0;
  return compiled.bytes() + 2 * (sizeof(v1::Filter) + source.sql().size() + source.tags().size());
}

}  // namespace

bool sameFilter(const v1::Filter& one, const v1::Filter& other) {
  const auto tags = [](const v1::Filter& filter) {
    return filter.tags() == "*" ? std::string_view() : std::string_view(filter.tags());
  };
  return one.has_sql() == other.has_sql() && one.sql() == other.sql() && tags(one) == tags(other);
}

FilterSet::FilterSet(Commons& commons, const record::Subscription& def)
    : commons_(commons),
      clock_(commons.context.clock),
      def_(def),
      memory_(commons.filterBytes),
      openingUntilMs_(def.opening_ms()) {
  for (int i = 0; i < def.filters_size(); ++i) {
    remembered_.push_back({.source = def.filters(i),
                           .filter = compileLogged(def.filters(i)),
                           .absentSinceMs = i < def.absent_ms_size() ? -def.absent_ms(i) : 0});
  }
  for (const record::Subscription::DroppedFilter& logged : def.dropped_filters()) {
    dropped_.push_back({logged, compileLogged(logged.filter())});
  }
  gather();
  listsChanged();
}

void FilterSet::gather() {
  // A broadcast member shares its messages with no other.
  const bool shared = commons_.context.state.group(def_.group())->def.parent() == 0;
  if (openingUntilMs_ == 0 || def_.order() == v1::ORDER_NONE || !shared) return;
  gatheringLeftMs_ = kGatheringMs;
  gatheringAsOfMs_ = clock_.steadyMs();
}

void FilterSet::listsChanged() {
  std::uint64_t bytes = 0;
  for (const Remembered& known : remembered_) bytes += bytesOf(known.source, *known.filter);
  for (const Dropped& each : dropped_) bytes += bytesOf(each.logged.filter(), *each.filter);
  memory_.set(bytes);
  ++version_;
}

Result<FilterSet::Compiled> FilterSet::compile(const Commons& commons, const v1::Filter& source) {
  Result<Compiled> compiled = filter::Filter::compile(source);
  if (!compiled) return compiled;
  const Status room = commons.checkRoomForFilter(bytesOf(source, **compiled));
  return room ? compiled : room.error();
}

Result<FilterSet::Compiled> FilterSet::check(const v1::Filter& source) const {
  Compiled kept;
  for (const Remembered& known : remembered_) {
    if (!sameFilter(known.source, source)) continue;
    if (known.bit != 0) return known.filter;
    kept = known.filter;
  }
  for (const Dropped& each : dropped_) {
    if (sameFilter(each.logged.filter(), source)) kept = each.filter;
  }
  // A logged filter that does not compile is kept as one that takes all.
  Result<Compiled> compiled = kept && !kept->takesAll() ? kept : compile(commons_, source);
  if (compiled && std::popcount(bits_) == kMaxLiveFilters) {
    return Error(ErrorCode::kResourceExhausted,
                 fmt::format("a group's members may have {} different filters on one topic",
                             kMaxLiveFilters));
  }
  return compiled;
}

std::uint32_t FilterSet::add(const v1::Filter& source, Compiled compiled) {
  auto known = std::ranges::find_if(
      remembered_, [&](const Remembered& each) { return sameFilter(each.source, source); });
  if (known == remembered_.end()) {
    if (remembered_.empty() && dropped_.empty() && !compiled->takesAll()) {
      openingUntilMs_ = attendedMs() + kRememberedMs;
    }
    std::erase_if(dropped_,
                  [&](const Dropped& each) { return sameFilter(each.logged.filter(), source); });
    known = remembered_.insert(known, {.source = source, .filter = std::move(compiled)});
    known->source.DiscardUnknownFields();  // They would be logged, and no limit covers them.
    gather();
    listsChanged();
  }
  if (known->members++ == 0) {
    known->bit = 1U << std::countr_one(bits_);
    setBits(bits_ | known->bit);
  }
  return known->bit;
}

void FilterSet::remove(std::uint32_t bit) {
  Remembered& known = *std::ranges::find(remembered_, bit, &Remembered::bit);
  if (--known.members > 0) return;
  setBits(bits_ & ~bit);
  known.bit = 0;
  known.absentSinceMs = attendedMs();
}

void FilterSet::setBits(std::uint32_t bits) {
  const std::int64_t steadyMs = clock_.steadyMs();
  if (const std::int64_t endMs = gatheringEndMs(); endMs != kNever) {
    gatheringLeftMs_ = std::max<std::int64_t>(endMs - steadyMs, 1);
  }
  gatheringAsOfMs_ = steadyMs;
  attendedBeforeMs_ = attendedMs();
  changedMs_ = clock_.nowMs();
  bits_ = bits;
  ++version_;
}

std::int64_t FilterSet::attendedMs() const {
  if (bits_ == 0) return attendedBeforeMs_;
  return attendedBeforeMs_ + std::max<std::int64_t>(clock_.nowMs() - changedMs_, 0);
}

FilterSet::Drop FilterSet::drop(std::int64_t absentMs) {
  Drop drop;
  const auto since = [](const Remembered& known) {
    return known.bit == 0 ? known.absentSinceMs : kNever;
  };
  while (anyAbsent()) {
    const auto longest = std::ranges::min_element(remembered_, {}, since);
    const bool due = std::max<std::int64_t>(attendedMs() - longest->absentSinceMs, 0) >= absentMs;
    if (!due && remembered_.size() <= kMaxRememberedFilters) break;
    Dropped& dropped = dropped_.emplace_back();
    dropped.filter = std::move(longest->filter);
    *dropped.logged.mutable_filter() = longest->source;
    dropped.logged.set_time_ms(clock_.nowMs());
    drop.dropped.push_back(std::move(longest->source));
    remembered_.erase(longest);
  }
  forgetOldest(drop.forgotten);
  if (!drop.dropped.empty() || !drop.forgotten.empty()) listsChanged();
  return drop;
}

bool FilterSet::advanceOpening() {
  if (attendedMs() >= openingUntilMs_) openingUntilMs_ = 0;
  if (!gathering() || (openingUntilMs_ != 0 && clock_.steadyMs() < gatheringEndMs())) return false;
  gatheringLeftMs_ = 0;
  ++version_;
  return true;
}

void FilterSet::forgetOldest(std::vector<v1::Filter>& forgotten) {
  std::size_t bytes = 0;
  for (const Dropped& dropped : dropped_) bytes += dropped.logged.ByteSizeLong();
  while (dropped_.size() > kMaxDroppedFilters || bytes > kMaxDroppedFilterBytes) {
    bytes -= dropped_.front().logged.ByteSizeLong();
    forgotten.push_back(dropped_.front().logged.filter());
    dropped_.pop_front();
  }
}

void FilterSet::generalize() {
  if (remembered_.size() <= kMaxRememberedFilters) return;
  std::erase_if(remembered_, [](const Remembered& known) { return known.bit == 0; });
  const auto isAll = [](const Remembered& known) { return sameFilter(known.source, v1::Filter()); };
  if (std::ranges::none_of(remembered_, isAll)) {
    remembered_.push_back({.filter = compileLogged(v1::Filter()), .absentSinceMs = attendedMs()});
  }
  listsChanged();
}

const FilterSet::Remembered& FilterSet::live(std::uint32_t bit) const {
  return *std::ranges::find(remembered_, bit, &Remembered::bit);
}

std::vector<v1::Filter> FilterSet::absent() const {
  std::vector<v1::Filter> sources;
  for (const Remembered& known : remembered_) {
    if (known.bit == 0) sources.push_back(known.source);
  }
  return sources;
}

bool FilterSet::anyAbsent() const { return std::ssize(remembered_) > std::popcount(bits_); }

bool FilterSet::owesPassedOver(const v1::Filter& source) const {
  if (openingUntilMs_ != 0) {
    return std::ranges::none_of(
        remembered_, [&](const Remembered& known) { return sameFilter(known.source, source); });
  }
  return std::ranges::any_of(
      dropped_, [&](const Dropped& each) { return sameFilter(each.logged.filter(), source); });
}

std::int64_t FilterSet::openingEndMs() const {
  if (openingUntilMs_ == 0 || bits_ == 0) return kNever;
  return changedMs_ + openingUntilMs_ - attendedBeforeMs_;
}

std::int64_t FilterSet::gatheringEndMs() const {
  return gathering() && bits_ != 0 ? gatheringAsOfMs_ + gatheringLeftMs_ : kNever;
}

std::int64_t FilterSet::nextDropMs() const {
  std::int64_t nextMs = kNever;
  for (const Remembered& known : remembered_) {
    if (known.bit != 0 || bits_ == 0) continue;
    nextMs = std::min(nextMs, changedMs_ + known.absentSinceMs + kRememberedMs - attendedBeforeMs_);
  }
  return nextMs;
}

FilterSet::Interest FilterSet::interestIn(std::uint32_t tagHash) const {
  bool absentTag = false;
  bool absentSql = false;
  for (const Remembered& known : remembered_) {
    if (!known.filter->mayMatch(tagHash)) continue;
    if (known.bit != 0) return Interest::kUnknown;
    (known.source.has_sql() ? absentSql : absentTag) = true;
  }
  if (absentTag || gathering()) return Interest::kAbsent;
  return absentSql ? Interest::kUnknown : Interest::kNone;
}

bool FilterSet::mayBeOwed(std::uint32_t tagHash) const {
  return openingUntilMs_ != 0 || std::ranges::any_of(dropped_, [&](const Dropped& each) {
           return each.filter->mayMatch(tagHash);
         });
}

std::optional<FilterSet::Verdict> FilterSet::judge(const wire::MessageView& message, Trial& trial,
                                                   Slice& slice) const {
  const std::size_t count = remembered_.size();
  bool awaited = false;
  for (; trial.next < (trial.refusedBy == bits_ ? 2 * count : count) && !awaited; ++trial.next) {
    const bool absentOnes = trial.next >= count;
    const Remembered& known = remembered_[absentOnes ? trial.next - count : trial.next];
    if ((known.bit == 0) != absentOnes) continue;
    const std::optional<bool> matches = trial.matcher.matches(*known.filter, message, slice);
    if (!matches) return std::nullopt;
    if (!*matches) trial.refusedBy |= known.bit;
    awaited = absentOnes && *matches;
  }
  trial.next = 0;
  awaited |= gathering() && trial.refusedBy == bits_;
  return Verdict{std::exchange(trial.refusedBy, 0), awaited};
}

void FilterSet::describe(record::Subscription& def) const {
  def.clear_filters();
  def.clear_absent_ms();
  def.clear_dropped_filters();
  const std::int64_t nowMs = attendedMs();
  for (const Remembered& known : remembered_) {
    *def.add_filters() = known.source;
    def.add_absent_ms(known.bit == 0 ? std::max<std::int64_t>(nowMs - known.absentSinceMs, 0) : 0);
  }
  if (std::ranges::count(def.absent_ms(), 0) == def.absent_ms_size()) def.clear_absent_ms();
  for (const Dropped& dropped : dropped_) *def.add_dropped_filters() = dropped.logged;
  def.set_opening_ms(openingUntilMs_ == 0 ? 0 : std::max<std::int64_t>(openingUntilMs_ - nowMs, 1));
}

}  // namespace gantry::broker
