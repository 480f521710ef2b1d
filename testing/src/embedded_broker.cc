#include <fmt/format.h>
#include <gantry/testing/embedded_broker.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <future>
#include <stdexcept>
#include <thread>

#include "server/app/server.h"
#include "server/broker/broker.h"
#include "server/config/configuration.h"
#include "testing/src/reserved_port.h"
#include "testing/src/temporary_directory.h"

namespace gantry::testing {
namespace {

using broker::IdleState;
using std::chrono::milliseconds;
using Level = LogOptions::Level;

[[noreturn]] void fail(std::string_view cause) {
  throw std::runtime_error(fmt::format("EmbeddedBroker: {}", cause));
}

std::atomic<Level> lowestLevel = Level::kWarning;

/// In place of spdlog's default logger, which belongs to the application.
void printLogLine(Level level, std::string_view text) {
  if (level < lowestLevel) return;
  static_cast<void>(std::fputs(fmt::format("gantry broker: {}\n", text).c_str(), stderr));
}

config::ServerOptions configure(std::map<std::string, std::string> settings) {
  // A test needs a quick start and little space, and outlives no power cut.
  settings.insert({{"flushDiskType", "ASYNC_FLUSH"},
                   {"mappedFileSizeCommitLog", "16777216"},
                   {"diskReservedBytes", "0"},
                   {"scrubBytesPerSecond", "0"},
                   {"ioThreads", "0"},
                   {"logLevel", "warning"}});
  if (settings.contains("manualClock")) fail("set the option startTime in place of manualClock");
  config::Configuration configuration(config::ServerKind::kBroker);
  for (const auto& [name, value] : settings) configuration.set("EmbeddedBroker", name, value);
  for (const std::string& warning : configuration.finish()) printLogLine(Level::kWarning, warning);
  return configuration.options();
}

}  // namespace

class EmbeddedBroker::Impl {
 public:
  explicit Impl(EmbeddedBrokerOptions given) : patience_(given.patience) {
    const bool ownDirectory = given.settings.contains("storePathRootDir");
    options = configure(std::move(given.settings));
    options.listen = port_.endpoint();
    if (!ownDirectory) options.broker.dataDirectory = directory_.path();
    if (given.manualClock) {
      options.manualClockMs = epochMs(given.startTime.value_or(std::chrono::system_clock::now()));
    }
    lowestLevel = options.log.level;
    divertLog(printLogLine);
  }

  void start() {
    if (server_) fail("start() was called while it runs");
    auto started = app::Server::start(options);
    if (!started) fail(started.error().message());
    server_ = std::move(*started);
  }

  void stop() {
    clientsAtStop = advance({}).clients;
    running().stop();
    const Status ended = std::exchange(server_, nullptr)->wait();
    if (!ended) fail(ended.error().message());
  }

  [[nodiscard]] bool stopped() const { return !server_; }

  void refuseSends(const std::optional<Error>& refusal) {
    options.sendRefusal = refusal;
    if (!server_) return;
    running().post([refusal](broker::Broker& broker, ManualWallClock*) {
      broker.testing().sendRefusal = refusal;
    });
    advance({});
  }

  /// The calendar time `duration` from now.
  [[nodiscard]] std::int64_t after(milliseconds duration) const {
    if (!options.manualClockMs) fail("the clock cannot be moved without the option manualClock");
    const auto left = kLatestTime.time_since_epoch() - milliseconds(*options.manualClockMs);
    if (duration.count() < 0 || duration > left) {
      fail("the clock moves only forward, and no further than the year 2200");
    }
    return *options.manualClockMs + duration.count();
  }

  /// Returns once all that is then due has happened.
  IdleState advance(milliseconds by) {
    auto promise = std::make_shared<std::promise<std::pair<std::int64_t, IdleState>>>();
    auto answer = promise->get_future();
    running().post([by, promise](broker::Broker& broker, ManualWallClock* calendar) {
      if (calendar != nullptr) calendar->advance(by);
      broker.testing().whenIdle([&broker, promise] {
        promise->set_value({broker.nowMs(), broker.testing().idleState()});
      });
    });
    if (answer.wait_for(std::max(patience_, kBrokerPatience)) != std::future_status::ready) {
      fail("the broker does not answer. Its log is on standard error");
    }
    auto [nowMs, idleState] = answer.get();
    if (options.manualClockMs) options.manualClockMs = nowMs;
    return std::move(idleState);
  }

  /// `lacking` says what has yet to happen, or nothing.
  IdleState await(const std::function<std::string(const IdleState&)>& lacking) {
    const auto start = std::chrono::steady_clock::now();
    for (;;) {
      IdleState idleState = advance({});
      const std::string lack = lacking(idleState);
      if (lack.empty()) return idleState;
      if (std::chrono::floor<milliseconds>(std::chrono::steady_clock::now() - start) > patience_) {
        fail(fmt::format("after {}, {}", formatDuration(patience_), lack));
      }
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }

  IdleState awaitIdle() {
    // An answer that is not committed yet may bring more work, so the log must stand still too.
    return await([last = std::optional<store::LogOffset>()](const IdleState& now) mutable {
      const bool still = std::exchange(last, now.committed) == now.committed;
      return still || !now.awaited.empty() ? now.awaited : "clients still keep the broker busy";
    });
  }

  config::ServerOptions options;
  std::size_t clientsAtStop = 0;

 private:
  static constexpr milliseconds kBrokerPatience = std::chrono::minutes(1);

  app::Server& running() {
    if (!server_) fail("it is stopped. Call restart()");
    return *server_;
  }

  const milliseconds patience_;
  const TemporaryDirectory directory_;
  const ReservedPort port_;
  std::unique_ptr<app::Server> server_;
};

EmbeddedBroker::EmbeddedBroker(EmbeddedBrokerOptions options)
    : impl_(std::make_unique<Impl>(std::move(options))) {
  start();
}

EmbeddedBroker::~EmbeddedBroker() = default;

const std::string& EmbeddedBroker::endpoint() const { return impl_->options.listen; }

std::chrono::system_clock::time_point EmbeddedBroker::now() const {
  const std::optional<std::int64_t>& manualMs = impl_->options.manualClockMs;
  if (!manualMs) return std::chrono::system_clock::now();
  return Time(milliseconds(*manualMs));
}

void EmbeddedBroker::runFor(milliseconds duration) {
  const std::int64_t endMs = impl_->after(duration);
  for (;;) {
    const std::int64_t nextMs = std::min(impl_->awaitIdle().nextDueMs, endMs);
    const std::int64_t nowMs = impl_->after({});
    if (nowMs == endMs) return;
    impl_->advance(milliseconds(std::max<std::int64_t>(nextMs - nowMs, 0)));
  }
}

void EmbeddedBroker::advanceClock(milliseconds by) {
  impl_->advance(milliseconds(impl_->after(by) - impl_->after({})));
}

void EmbeddedBroker::waitUntilIdle() { impl_->awaitIdle(); }

void EmbeddedBroker::waitForProducerGroup(std::string_view group) {
  impl_->await([group](const IdleState& idleState) {
    return idleState.checkedGroups.contains(group)
               ? ""
               : fmt::format("no TransactionMQProducer of group {} has connected",
                             wire::quoted(group));
  });
}

void EmbeddedBroker::restart() {
  if (!impl_->stopped()) stop();
  start();
  impl_->await([clients = impl_->clientsAtStop](const IdleState& idleState) {
    return idleState.clients >= clients
               ? ""
               : fmt::format("only {} of {} clients have reconnected", idleState.clients, clients);
  });
}

void EmbeddedBroker::stop() { impl_->stop(); }
void EmbeddedBroker::start() { impl_->start(); }

void EmbeddedBroker::refuseSends(ErrorCode code) {
  // A producer takes these for its own mistake, and sends again without a pause.
  if (code == ErrorCode::kOutOfSequence || code == ErrorCode::kStaleRoute ||
      code == ErrorCode::kTopicNotFound) {
    fail(fmt::format("sends cannot be refused with {}", toString(code)));
  }
  impl_->refuseSends(Error(code, "the test has told the broker to refuse sends"));
}

void EmbeddedBroker::acceptSends() { impl_->refuseSends(std::nullopt); }

}  // namespace gantry::testing
