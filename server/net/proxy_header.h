#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace gantry::net {

/// Reads the header of HAProxy's PROXY protocol, version 1 or 2, in which a load balancer names
/// the client of a connection. It does no I/O.
class ProxyHeader {
 public:
  enum class State {
    kIncomplete,
    kComplete,
    kAbsent,  ///< The connection begins with something else.
    kInvalid,
  };

  /// Version 2 allows 64 KiB of extensions. Those that balancers send are far shorter.
  static constexpr std::size_t kMaxBytes = 4096;
  /// HTTP/2 begins with "PRI", and version 1 with "PRO".
  static constexpr std::size_t kTellingBytes = 3;

  /// Whether a connection's first kTellingBytes are those of a header.
  static bool begins(std::string_view first);

  /// Takes the connection's next bytes, while the state is kIncomplete. Returns how many of them
  /// belong to the header.
  std::size_t take(std::string_view bytes);

  [[nodiscard]] State state() const { return state_; }
  /// The client's numeric address. Empty if the header names none, as in a health check.
  [[nodiscard]] const std::string& source() const { return source_; }
  /// For kInvalid: the rest of a sentence about the header.
  [[nodiscard]] std::string_view fault() const { return fault_; }

 private:
  /// These two return the header's length once it is complete, and else 0.
  std::size_t parseText();
  std::size_t parseBinary();
  std::size_t reject(std::string_view fault);

  State state_ = State::kIncomplete;
  std::string received_;
  std::string source_;
  std::string_view fault_;
};

}  // namespace gantry::net
