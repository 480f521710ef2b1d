#include "test/integration/formats/writer/clock_steps.h"

#include <deque>
#include <stdexcept>
#include <utility>

#include "server/broker/broker.h"
#include "server/broker/journal/journal.h"
#include "server/broker/journal/replicated_log.h"
#include "test/support/clients/clients.h"
#include "testing/src/temporary_directory.h"

namespace gantry::testing {
namespace {

/// A clock that stands still, and a disk thread that is this one.
struct StillHost final : Clock, Background {
  [[nodiscard]] std::chrono::microseconds calendar() const override { return now; }
  [[nodiscard]] std::int64_t steadyMs() const override { return 1; }
  [[nodiscard]] std::optional<std::chrono::microseconds> sinceBoot() const override {
    return stopwatch();
  }
  void run(Urgency /*urgency*/, std::function<void()> work, std::function<void()> then) override {
    tasks.push_back(std::move(work));
    tasks.push_back(std::move(then));
  }
  [[nodiscard]] bool busy() const override { return !tasks.empty(); }

  void settle(broker::Broker& broker) {
    while (broker.poll() == 0 || busy()) {
      for (const auto& task : std::exchange(tasks, {})) task();
    }
  }

  std::chrono::milliseconds now{};
  std::deque<std::function<void()>> tasks;
};

}  // namespace

void writeClockSteps(const std::filesystem::path& dataDirectory, std::int64_t nowMs) {
  constexpr std::chrono::minutes kStep(20);
  StillHost host;
  host.now = std::chrono::milliseconds(nowMs);
  const TemporaryDirectory scratch;
  const auto views = must(store::openRocksViewDisk(scratch.path() / "views"));
  broker::Options options;
  options.dataDirectory = dataDirectory;
  options.brokerName = "a";
  options.segmentBytes = 4096;
  options.diskReservedBytes = 0;
  const auto broker =
      must(broker::Broker::open(options, {store::posixFileSystem(), *views, host, host, 1}));
  v1::Epoch epoch = broker->journal().state().epoch();
  epoch.set_number(epoch.number() + 1);
  epoch.set_id(epoch.id() + 1);
  epoch.set_synchronous(false);
  broker->replica().log().lead(epoch);
  broker->replica().setMode(broker::ServingMode::kMaster, "");
  host.settle(*broker);

  host.now += kStep;
  host.settle(*broker);
  broker->journal().startSegment();  // Its snapshot has the doubt.
  host.now -= kStep;
  host.settle(*broker);

  host.now -= kStep;
  host.settle(*broker);
  broker->journal().startSegment();  // Its snapshot has the correction.
  host.now += kStep;
  host.settle(*broker);
  if (Status closed = broker->close(); !closed) throw std::runtime_error(closed.error().message());
}

}  // namespace gantry::testing
