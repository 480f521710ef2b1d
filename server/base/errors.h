#pragma once

#include <gantry/result.h>

#include <string>
#include <utility>

namespace gantry::inline base {

inline Error invalidArgument(std::string message) {
  return {ErrorCode::kInvalidArgument, std::move(message)};
}

}  // namespace gantry::inline base
