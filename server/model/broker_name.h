#pragma once

#include <absl/strings/ascii.h>
#include <gantry/result.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "wire/rules.h"

namespace gantry::inline model {

/// Checks the name of a broker group or of a cluster.
inline Status checkBrokerName(std::string_view name) {
  constexpr std::size_t kMaxBytes = 127;
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.';
  };
  if (!name.empty() && name.size() <= kMaxBytes && std::ranges::all_of(name, allowed)) return {};
  return Error(ErrorCode::kInvalidArgument, wire::quoted(name) + " is not 1 to " +
                                                std::to_string(kMaxBytes) +
                                                " letters, digits, _, - and .");
}

}  // namespace gantry::inline model
