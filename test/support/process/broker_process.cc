#include "test/support/process/broker_process.h"

#include <cstdlib>
#include <stdexcept>

#include "gantry/v1/admin.pb.h"
#include "test/support/process/raw_call.h"

namespace gantry::testing {

BrokerProcess::BrokerProcess(BrokerOptions options)
    : ServerProcess("the broker"),
      settings_(std::move(options.settings)),
      nameServers_(std::move(options.nameServers)) {
  settings_.try_emplace("mappedFileSizeCommitLog", std::to_string(8 << 20));
  if (options.manualClock) manualTimeMs_ = sdk::toEpochMs(std::chrono::system_clock::now());
  if (const auto given = settings_.extract("manualClock")) {
    manualTimeMs_ = std::stoll(given.mapped());
  }
  if (options.start) start();
}

std::vector<std::string> BrokerProcess::command() const {
  std::vector<std::string> command = {gantryProgram(), "serve"};
  if (!nameServers_.empty()) command = {gantryProgram(), "broker", "-n", nameServers_};
  command.insert(command.end(), {"--data", dataDirectory(), "--listen", endpoint()});
  command.insert(command.end(), {"--http", "127.0.0.1:0"});
  Settings settings = settings_;
  if (manualTimeMs_) settings["manualClock"] = std::to_string(*manualTimeMs_);
  if (const char* const threads = std::getenv("GANTRY_IO_THREADS")) {
    settings.try_emplace("ioThreads", threads);
  }
  for (const auto& [key, value] : settings) {
    command.emplace_back("--set");
    command.emplace_back(key).append("=").append(value);
  }
  command.insert(command.begin(), launcher_.begin(), launcher_.end());
  return command;
}

void BrokerProcess::deleteViews() {
  requireEnded();
  for (const auto& entry : std::filesystem::directory_iterator(dataDirectory())) {
    if (entry.path().filename() != "commitlog") std::filesystem::remove_all(entry.path());
  }
}

void BrokerProcess::advanceClock(std::chrono::milliseconds by) {
  const auto advance = [&](std::int64_t ms, sdk::CallKind kind) {
    v1::AdvanceClockRequest request;
    request.set_by_ms(ms);
    const auto response = newCaller()->call<v1::AdvanceClockResponse>(
        plainChannel(endpoint()), "/gantry.v1.AdminService/AdvanceClock", request,
        {.deadline = sdk::Runtime::system().deadlineAfter(kPatience), .kind = kind});
    if (!response) throw std::runtime_error("AdvanceClock: " + response.error().message());
    manualTimeMs_ = response->now_time_ms();
  };
  // A step of 0 can be repeated, so it gets past a connection to a broker that was killed.
  advance(0, sdk::CallKind::kIdempotent);
  advance(by.count(), sdk::CallKind::kOnce);
}

std::chrono::system_clock::time_point BrokerProcess::now() const {
  return manualTimeMs_ ? sdk::fromEpochMs(*manualTimeMs_) : std::chrono::system_clock::now();
}

}  // namespace gantry::testing
