#include "server/broker/state/sequences.h"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "server/broker/ownership.h"
#include "wire/rules.h"

namespace gantry::broker {

Result<std::optional<store::LogOffset>> Sequences::admit(const v1::Sequence& sequence,
                                                         const Actor& actor) const {
  const std::uint64_t number = sequence.number();
  if (sequence.producer_id() == 0 || sequence.oldest_unanswered() > number ||
      number - sequence.oldest_unanswered() >= wire::kMaxUnansweredSends) {
    return Error(ErrorCode::kInvalidArgument,
                 fmt::format("a sequence needs a producer id, and a number less than {} past its "
                             "oldest unanswered one",
                             wire::kMaxUnansweredSends));
  }
  if (const auto found = producers_.find(sequence.producer_id()); found != producers_.end()) {
    const record::Producer& producer = found->second;
    if (!mayActFor(actor, producer.account())) {
      return Error(ErrorCode::kOutOfSequence, "another account uses this producer id");
    }
    if (sequence.epoch() < producer.epoch()) {
      return Error(ErrorCode::kOutOfSequence,
                   fmt::format("producer epoch {} has been replaced by {}", sequence.epoch(),
                               producer.epoch()));
    }
    if (sequence.epoch() == producer.epoch() && number <= producer.next()) {
      const std::uint64_t back = producer.next() - number;
      const int kept = producer.log_offsets_size();
      if (back == 0) return std::optional<store::LogOffset>();
      if (back > static_cast<std::uint64_t>(kept)) {
        return Error(ErrorCode::kOutOfSequence,
                     fmt::format("request {} of this producer was answered before", number));
      }
      return std::optional(store::LogOffset{producer.log_offsets(kept - static_cast<int>(back))});
    }
  }
  // With nothing earlier outstanding, a gap only means that this broker has forgotten.
  if (number == sequence.oldest_unanswered()) return std::optional<store::LogOffset>();
  return Error(ErrorCode::kOutOfSequence,
               fmt::format("request {} of this producer follows one that was not stored", number));
}

void Sequences::advance(const record::Sent& sent, store::LogOffset record) {
  const v1::Sequence& sequence = sent.sequence();
  record::Producer& producer = producers_[sequence.producer_id()];
  auto& offsets = *producer.mutable_log_offsets();
  const auto unanswered = static_cast<int>(sequence.number() - sequence.oldest_unanswered());
  offsets.erase(offsets.begin(), offsets.end() - std::min(unanswered, offsets.size()));
  offsets.Add(raw(record));
  producer.set_id(sequence.producer_id());
  if (producer.account() != sent.account()) producer.set_account(sent.account());
  producer.set_epoch(sequence.epoch());
  producer.set_next(sequence.number() + 1);
  if (producers_.size() > kMaxProducers) forgetOldest();
}

void Sequences::forgetOldest() {
  using Ages = std::vector<std::pair<std::uint64_t, std::uint64_t>>;
  std::map<std::string_view, Ages> byAccount;  // Ordered, so that a replay chooses alike.
  for (const auto& [id, producer] : producers_) {
    byAccount[producer.account()].emplace_back(*producer.log_offsets().rbegin(), id);
  }
  Ages& byAge = std::ranges::max_element(byAccount, {}, [](const auto& entry) {
                  return entry.second.size();
                })->second;
  const auto cut = byAge.begin() + std::max<std::ptrdiff_t>(std::ssize(byAge) / 4, 1);
  std::nth_element(byAge.begin(), cut, byAge.end());
  for (auto old = byAge.begin(); old != cut; ++old) producers_.erase(old->second);
}

void Sequences::restore(const record::Snapshot& snapshot) {
  for (const record::Producer& producer : snapshot.producers()) {
    producers_[producer.id()] = producer;
  }
}

}  // namespace gantry::broker
