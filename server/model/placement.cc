#include "server/model/placement.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "server/model/broker_name.h"

namespace gantry::inline model {

bool lists(const v1::Placement& placement, const std::string& broker) {
  return std::ranges::find(placement.brokers(), broker) != placement.brokers().end();
}

Status checkPlacement(const v1::Placement& given, const std::string& holder) {
  const auto refusal = [](const std::string& why) {
    return Error(ErrorCode::kInvalidArgument, "the topic's placement " + why);
  };
  if (given.brokers_size() > kMaxBrokerGroups) {
    return refusal(fmt::format("lists {} broker groups, and the limit is {}", given.brokers_size(),
                               kMaxBrokerGroups));
  }
  std::set<std::string_view> seen;
  for (const std::string& name : given.brokers()) {
    if (Status valid = checkBrokerName(name); !valid) {
      return refusal("has a bad name: " + valid.error().message());
    }
    if (!seen.insert(name).second) return refusal(fmt::format("lists {} twice", name));
  }
  if (!seen.contains(holder)) return refusal("does not list this broker group, " + holder);
  if (given.initial_brokers() > seen.size()) {
    return refusal(fmt::format("has {} initial broker groups, but lists only {}",
                               given.initial_brokers(), seen.size()));
  }
  if (given.create_time_ms() < 0) return refusal("has a creation time before 1970");
  return {};
}

v1::Placement completePlacement(v1::Placement placement, const std::string& holder,
                                std::int64_t nowMs) {
  if (!lists(placement, holder)) {
    placement.clear_brokers();
    placement.add_brokers(holder);
  }
  if (placement.initial_brokers() == 0 ||
      std::cmp_greater(placement.initial_brokers(), placement.brokers_size())) {
    placement.set_initial_brokers(placement.brokers_size());
  }
  if (placement.create_time_ms() == 0) placement.set_create_time_ms(nowMs);
  return placement;
}

Result<v1::Placement> updatePlacement(v1::Placement stored, const v1::Placement& given) {
  if (given.create_time_ms() > 0 && given.create_time_ms() < stored.create_time_ms() &&
      given.initial_brokers() > 0 && covers(given, stored)) {
    return given;
  }
  if (std::ranges::mismatch(stored.brokers(), given.brokers()).in1 != stored.brokers().end()) {
    return Error(ErrorCode::kInvalidArgument,
                 fmt::format("the topic is on the broker groups {}, and others can only be added "
                             "after those, since keys must not move",
                             fmt::join(stored.brokers(), ", ")));
  }
  *stored.mutable_brokers() = given.brokers();
  return stored;
}

bool outranks(const v1::Placement& one, const v1::Placement& other) {
  if (one.create_time_ms() != other.create_time_ms()) {
    return one.create_time_ms() < other.create_time_ms();
  }
  if (one.initial_brokers() != other.initial_brokers()) {
    return one.initial_brokers() > other.initial_brokers();
  }
  if (one.brokers_size() != other.brokers_size()) return one.brokers_size() > other.brokers_size();
  return std::ranges::lexicographical_compare(one.brokers(), other.brokers());
}

bool covers(const v1::Placement& one, const v1::Placement& other) {
  return std::ranges::all_of(other.brokers(),
                             [&](const std::string& name) { return lists(one, name); });
}

}  // namespace gantry::inline model
