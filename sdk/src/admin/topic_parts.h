#pragma once

#include "sdk/src/admin/broker_set.h"

namespace gantry::sdk::admin {

inline constexpr Rpc kDescribeTopic{"/gantry.v1.AdminService/DescribeTopic", CallKind::kReadOnly};

/// A topic as each of the broker groups that have it reports it.
using TopicParts = Answers<v1::TopicResponse>;

Names namesIn(const v1::Placement& placement);
v1::Placement placementOf(const Answer<v1::TopicResponse>& part);

// For the next two functions, `parts` must not be empty.

/// The oldest placement, with all that has been added to it.
v1::Placement rulingPlacement(const TopicParts& parts);
/// Combines the parts into one description. `brokers` are the groups that were asked.
TopicInfo merge(const TopicParts& parts, const BrokerSet& brokers);

}  // namespace gantry::sdk::admin
