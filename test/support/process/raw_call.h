#pragma once

#include <memory>
#include <string>

#include "sdk/src/runtime/rpc.h"

/// For calls that the SDK's clients do not make.
namespace gantry::testing {

/// In plaintext and without credentials.
inline sdk::ChannelPtr plainChannel(const std::string& address) {
  return *sdk::Runtime::system().channelTo(address, {.credentials = {}});
}

inline std::shared_ptr<sdk::Caller> newCaller() {
  return std::make_shared<sdk::Caller>(sdk::Runtime::system());
}

}  // namespace gantry::testing
