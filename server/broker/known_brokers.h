#pragma once

#include <gantry/result.h>

#include <string>

#include "gantry/v1/admin.pb.h"
#include "server/broker/context.h"

/// A broker group remembers the others that it has met, since name servers keep nothing. Otherwise
/// a topic whose group has yet to start would be created anew on another, and its keys would move.
namespace gantry::broker {

[[nodiscard]] v1::BrokerNames knownBrokers(const State& state);
/// Returns false while the log's format level has no place for the names.
bool rememberBrokers(const BrokerContext& context, const v1::BrokerNames& met);
/// The first time, the list gains this group's own name and the groups on which its topics are
/// placed. So a list that names its holder is complete: a placed group that it lacks is forgotten.
Status forgetBroker(const BrokerContext& context, const std::string& name);

}  // namespace gantry::broker
