#pragma once

#include <cstdint>

#include "server/broker/context.h"

/// How a half message uses up its checks, and is abandoned when they have run out.
namespace gantry::broker {

std::int64_t checkIntervalMs(const Options& options);
/// Moves the hold's next check one interval from now, or ten minutes if it is abandoned.
record::Hold& postponeCheck(const BrokerContext& context, RecordBuilder& builder,
                            const record::Hold& half);
/// Abandons the transaction if its checks have run out and the next one is due.
bool abandonIfExhausted(const BrokerContext& context, RecordBuilder& builder,
                        const record::Hold& half);
/// Uses up one check, if the hold is that of an open transaction.
void countUnknown(const BrokerContext& context, RecordBuilder& builder, std::uint64_t hold);

}  // namespace gantry::broker
