#include <spdlog/spdlog.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <map>

#include "test/simulation/run.h"
#include "test/simulation/verdict.h"
#include "wire/cores.h"

namespace gantry::simulation {
namespace {

/// A run takes a fraction of a second. One that spins is ended, and fails.
constexpr unsigned kRunLimitSeconds = 120;

/// In memory that all runs share. A forked process has its parent's literals at the same addresses.
struct Totals {
  struct Counter {
    std::atomic<const char*> name;
    std::atomic<std::uint64_t> value;
  };
  std::array<Counter, 128> counters;
  std::atomic<std::uint64_t> fingerprint;
};

Totals* totals = nullptr;
std::uint64_t runningSeed = 0;
std::uint64_t runFingerprint = 0;
Selection selection;

pid_t forkRun(std::uint64_t seed) {
  const pid_t child = fork();
  if (child != 0) return child;
  alarm(kRunLimitSeconds);
  runningSeed = seed;
  try {
    runSeed(seed, selection);
  } catch (const std::exception& failure) {
    violation(failure.what());
  }
  totals->fingerprint += runFingerprint;
  std::exit(0);
}

/// The options that have narrowed the runs, as they were typed.
std::string selectionText() {
  std::string text;
  for (const std::string& part : selection.only) text += fmt::format(" --only \"{}\"", part);
  for (const std::string& part : selection.without) text += fmt::format(" --without \"{}\"", part);
  if (!selection.layout.empty()) text += " --layout " + selection.layout;
  if (!selection.flush.empty()) text += " --flush " + selection.flush;
  if (selection.sdk) text += " --sdk";
  return text;
}

/// Returns how many seeds have failed.
std::uint64_t runSeeds(std::uint64_t first, std::uint64_t seeds, unsigned jobs,
                       std::uint64_t maxFailures) {
  std::map<pid_t, std::uint64_t> running;
  std::uint64_t failures = 0;
  for (std::uint64_t started = 0;;) {
    if (started < seeds && running.size() < jobs && failures < maxFailures) {
      const std::uint64_t seed = first + started++;
      running[forkRun(seed)] = seed;
      continue;
    }
    if (running.empty()) return failures;
    int status = 0;
    const auto ended = running.extract(wait(&status));
    if (!ended) return failures + running.size();  // A fork has failed.
    count("seeds");
    if (status == 0) continue;
    ++failures;
    fmt::print(stderr,
               "FAILED: seed {0}{1}. To repeat it: GANTRY_LOG=1 ./dev faults --seed {0}{2}\n",
               ended.mapped(),
               WIFSIGNALED(status) ? fmt::format(" ({})", strsignal(WTERMSIG(status))) : "",
               selectionText());
  }
}

void printTotals() {
  std::map<std::string_view, std::uint64_t> sorted;
  for (const Totals::Counter& counter : totals->counters) {
    if (counter.name != nullptr) sorted[counter.name.load()] += counter.value;
  }
  for (const auto& [name, value] : sorted) fmt::print("{:>12}  {}\n", value, name);
  fmt::print("fingerprint {:016x}\n", totals->fingerprint.load());
}

}  // namespace

void violation(std::string_view what) {
  fmt::print(stderr, "seed {}: {}\n", runningSeed, what);
  spdlog::shutdown();
  std::_Exit(1);
}

void count(const char* what, std::uint64_t amount) {
  for (Totals::Counter& counter : totals->counters) {
    const char* name = counter.name;
    if (name == nullptr && counter.name.compare_exchange_strong(name, what)) name = what;
    if (name != what) continue;
    counter.value += amount;
    return;
  }
}

void fingerprint(std::string_view bytes) {
  runFingerprint = runFingerprint * 31 + std::hash<std::string_view>()(bytes);
}

void narrate(std::int64_t steadyMs, std::string_view what) {
  spdlog::info("== {} ms: {}", steadyMs, what);
}

}  // namespace gantry::simulation

int main(int argc, char** argv) {
  using namespace gantry::simulation;
  std::uint64_t first = 1;
  std::uint64_t seeds = 10'000;
  std::uint64_t maxFailures = 10;
  unsigned jobs = gantry::wire::usableCores();
  CLI::App app("Runs broker groups on a simulated clock, network, disk and etcd, under faults");
  const CLI::Option* only =
      app.add_option("--seed", first, "The first seed, or alone the only one");
  const CLI::Option* many = app.add_option("--seeds", seeds, "How many")->capture_default_str();
  app.add_option("--jobs", jobs, "Runs at a time")->check(CLI::PositiveNumber);
  app.add_option("--max-failures", maxFailures, "Stop after this many")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  app.add_option("--only", selection.only, "Strike only the faults with this text in their name");
  app.add_option("--without", selection.without,
                 "Leave out the faults with this text in their name");
  app.add_option("--layout", selection.layout, "Give every run this layout")
      ->check(CLI::IsMember(layoutNames()));
  app.add_option("--flush", selection.flush, "Give every run this flush mode")
      ->check(CLI::IsMember({"sync", "async"}));
  app.add_flag("--sdk", selection.sdk, "Also run producers and consumers of the real SDK");
  CLI11_PARSE(app, argc, argv);
  if (*only && !*many) seeds = 1;

  totals =
      new (mmap(nullptr, sizeof(Totals), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
          Totals();
  spdlog::set_pattern("%l: %v");
  const std::uint64_t failures = runSeeds(first, seeds, jobs, maxFailures);
  printTotals();
  fmt::print("{} failed\n", failures);
  return failures == 0 ? 0 : 1;
}
