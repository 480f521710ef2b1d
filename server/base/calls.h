#pragma once

#include <cstddef>
#include <functional>

/// How a protocol hands calls to the broker. All of it happens on the broker's thread, and none
/// of the protocol's functions may call back into the broker before it returns.
namespace gantry::inline base {

/// Delivers a call's response. Called at most once, perhaps before the call that took it returns. A
/// broker that stops or fails first just destroys it.
template <typename Response>
using Reply = std::function<void(Response)>;

/// Whether the caller of a call that waits has gone away.
using CallerGone = std::function<bool()>;

/// The client's end of a stream. Writing and closing do nothing once the stream has ended.
template <typename Response>
class StreamWriter {
 public:
  virtual ~StreamWriter() = default;
  virtual void write(Response response) = 0;
  /// Whether so much is waiting for the client to read it that more should not be offered.
  [[nodiscard]] virtual bool backlogged() const = 0;
  /// How many bytes are written and not yet handed to the transport.
  [[nodiscard]] virtual std::size_t queuedBytes() const { return 0; }
  /// Ends the stream after what has been written.
  virtual void close() = 0;
};

/// The broker's end of a stream. Destroying it tells the broker that the stream has ended.
template <typename Request>
class StreamHandler {
 public:
  virtual ~StreamHandler() = default;
  virtual void read(const Request& request) = 0;
  /// The peer's queuedBytes() have fallen.
  virtual void progressed() {}
  /// No more requests will come. Close the peer once they are answered.
  virtual void drained() = 0;
};

/// The handler of a stream that was closed as soon as it opened.
template <typename Request>
class EndedStream final : public StreamHandler<Request> {
 public:
  void read(const Request& /*request*/) override {}
  void drained() override {}
};

}  // namespace gantry::inline base
