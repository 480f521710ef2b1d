#pragma once

#include <gantry/result.h>

#include <string>

#include "gantry/v1/admin.pb.h"
#include "server/broker/core.h"

/// A broker group remembers the others that it has met, since name servers keep nothing. Otherwise
/// a topic whose group has yet to start would be created anew on another, and its keys would move.
namespace gantry::broker {

[[nodiscard]] v1::BrokerNames knownBrokers(const State& state);
/// Returns false while the log's format level has no place for them.
bool rememberBrokers(const Core& core, const v1::BrokerNames& met);
Status forgetBroker(const Core& core, const std::string& name);

}  // namespace gantry::broker
