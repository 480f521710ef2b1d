#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "test/support/process/loopback.h"

namespace gantry::testing {

/// A network link that a test can break: loopback ports that lead to other loopback ports, for any
/// number of connections. Each fault replaces the one before, and holds once its call returns.
class Proxy {
 public:
  /// Whose connections a fault hits.
  enum class Callers {
    kAll,
    kThisProcess,     ///< The test's own clients.
    kOtherProcesses,  ///< Slaves, name servers and programs that the test runs.
  };

  /// `targets` is "127.0.0.1:PORT", or several joined by `;`.
  explicit Proxy(const std::string& targets);
  ~Proxy();

  /// What to dial in place of `targets`: a port for each, joined in the same way.
  [[nodiscard]] const std::string& endpoint() const { return endpoint_; }

  /// New connections of that process count as this one's.
  void adopt(pid_t client);

  /// Resets the connections, and each new one.
  void cut(Callers callers = Callers::kAll);
  /// Passes nothing on, not even the end of a connection. As with TCP over a dead cable, what was
  /// written meanwhile arrives after heal().
  void blackhole(Callers callers = Callers::kAll);
  /// The same in one direction: requests arrive, and their answers do not.
  void blackholeAnswers(Callers callers = Callers::kAll);
  void heal();

  /// From now on it keeps what callers write, as someone on the path could.
  void record();
  [[nodiscard]] std::string recorded();

 private:
  enum class Fault { kNone, kCut, kSilent, kNoAnswers };
  struct Entrance;
  struct Connection;

  void impose(Fault fault, Callers callers);
  [[nodiscard]] Fault faultOf(const Connection& connection) const;
  void accept(const Entrance& entrance);
  void serve();

  std::list<Entrance> entrances_;
  std::string endpoint_;
  const int wakeup_;

  std::mutex mutex_;
  std::list<Connection> connections_;
  Fault fault_ = Fault::kNone;
  Callers callers_ = Callers::kAll;
  std::vector<pid_t> adopted_;
  bool stopping_ = false;
  std::optional<std::string> recording_;
  std::thread thread_;
};

}  // namespace gantry::testing
