#pragma once

#include <gantry/result.h>

#include <cstdint>

#include "gantry/v1/admin.pb.h"

/// The rules of `v1::TopicSettings` and `v1::GroupSettings`. A topic's placement has rules of its
/// own, and is neither checked nor changed here.
namespace gantry::inline model {

inline constexpr std::uint32_t kMaxQueues = 65'536;

/// Fails unless each field that is set is within its limits.
Status checkSettings(const v1::TopicSettings& settings);
Status checkSettings(const v1::GroupSettings& settings);

/// `orderly` is left absent: until someone states it, each topic's own setting decides.
v1::GroupSettings defaultGroupSettings();

/// `settings` with the fields that are set in `given` replaced.
v1::TopicSettings merged(v1::TopicSettings settings, v1::TopicSettings given);
v1::GroupSettings merged(v1::GroupSettings settings, const v1::GroupSettings& given);

}  // namespace gantry::inline model
