#include "test/simulation/setup.h"

#include <algorithm>
#include <array>

namespace gantry::simulation {
namespace {

std::vector<Layout> layouts() {
  using enum ha::Role;
  return {{"lone", 1, {kAsyncMaster}},
          {"elected-3", 3, {}},
          {"elected-2", 2, {}},
          {"sync-2", 2, {kSyncMaster, kSlave}},
          {"sync-3", 3, {kSyncMaster, kSlave, kSlave}},
          {"unset-2", 2, {kSyncMaster, kSlave}, /*masterHasRole=*/false},
          {"async-2", 2, {kAsyncMaster, kSlave}}};
}

/// Consecutive seeds take these layouts in turn.
constexpr std::array<std::string_view, 12> kLayoutTurns = {
    "lone", "elected-3", "sync-2", "elected-3", "elected-2", "elected-3",
    "lone", "elected-3", "sync-3", "elected-3", "async-2",   "unset-2"};

}  // namespace

std::vector<std::string> layoutNames() {
  std::vector<std::string> names;
  for (const Layout& layout : layouts()) names.emplace_back(layout.name);
  return names;
}

Setup::Setup(std::uint64_t seed, const Selection& selection) {
  const std::uint64_t round = seed / kLayoutTurns.size();
  const std::string_view name =
      selection.layout.empty() ? kLayoutTurns[seed % kLayoutTurns.size()] : selection.layout;
  const std::vector<Layout> all = layouts();
  layout = *std::ranges::find(all, name, &Layout::name);
  asyncFlush = selection.flush.empty() ? round / 2 % 4 == 3 : selection.flush == "async";
  retentionMs = round % 2 == 0 ? 60'000 : 72 * 3'600'000;
}

}  // namespace gantry::simulation
