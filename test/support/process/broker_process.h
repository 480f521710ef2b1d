#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "test/support/process/server_process.h"

namespace gantry::testing {

struct BrokerOptions {
  /// Each becomes `--set KEY=VALUE`. Segments are 8 MiB unless this says otherwise.
  Settings settings;
  /// The broker's calendar stands still, at the time of construction, until advanceClock().
  bool manualClock = false;
  /// Makes it a `gantry broker -n` with these, in place of a `gantry serve`.
  std::string nameServers;
  /// False leaves the first start() to the caller.
  bool start = true;
};

/// A real `gantry serve` or `gantry broker`.
class BrokerProcess : public ServerProcess {
 public:
  /// Returns once the broker is ready.
  explicit BrokerProcess(BrokerOptions options = {});

  /// Takes effect at the next start.
  void set(const std::string& key, const std::string& value) { settings_[key] = value; }
  void unset(const std::string& key) { settings_.erase(key); }
  /// From the next start, the broker's command line follows this one, which must exec it.
  void launchThrough(std::vector<std::string> launcher) { launcher_ = std::move(launcher); }
  /// Removes all of the data directory but commitlog/. The broker must not be running.
  void deleteViews();

  /// With `manualClock`. Returns once all that fell due has happened.
  void advanceClock(std::chrono::milliseconds by);
  /// From the next start, its calendar is the machine's.
  void useRealClock() { manualTimeMs_.reset(); }
  /// The time on the broker's calendar.
  [[nodiscard]] std::chrono::system_clock::time_point now() const;

 private:
  [[nodiscard]] std::vector<std::string> command() const override;

  Settings settings_;
  std::vector<std::string> launcher_;
  const std::string nameServers_;
  std::optional<std::int64_t> manualTimeMs_;
};

}  // namespace gantry::testing
