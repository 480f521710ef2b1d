#pragma once

#include "server/broker/record.pb.h"

namespace gantry::broker {

/// Whether no client would miss the record if a replica dropped it.
inline bool isBookkeeping(const record::Change& change) {
  return change.has_epoch() || change.has_snapshot() || change.idle() ||
         change.required_format() != 0 || change.has_known_brokers();
}

}  // namespace gantry::broker
