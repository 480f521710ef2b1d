#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/broker/record.pb.h"
#include "server/store/salvage/salvage.h"

namespace gantry::repair {

using store::LogOffset;

/// A record whose change is known, with as many entries as that says, of which some may be holes.
struct Reading {
  record::Change change;
  std::vector<store::Entry> entries;
  std::vector<std::uint32_t> topics;  ///< The topic of each entry, or 0 if it is held.
};

/// Parses a piece. Returns nothing if its change is lost, or its entries cannot be told apart.
/// Fails on a change that a newer version has written.
Result<std::optional<Reading>> read(const store::Piece& piece);

/// The unverified entry in a hole, if the bytes still have the shape of one.
std::optional<store::Entry> claimOf(const store::Piece& piece, store::Location hole);
/// The message's id, as far as the message can be parsed.
std::string idOf(const store::Entry& entry);

}  // namespace gantry::repair
