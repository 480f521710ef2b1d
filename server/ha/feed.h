#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "server/ha/context.h"

namespace gantry::ha {

/// Describes this replica's log, which must not be empty.
v1::FollowResponse welcomeOf(const Context& context);

/// The master's end of one Follow stream: it ships the log, and knows how far the slave is.
class Feed : public std::enable_shared_from_this<Feed> {
 public:
  using Writer = StreamWriter<v1::FollowResponse>;

  Feed(const Context& context, std::shared_ptr<Writer> peer)
      : context_(context), peer_(std::move(peer)) {}

  /// Writes what is due, and tells the slave whether it is `inSync`. Call it after every event.
  void poll(bool inSync);
  void confirm(LogOffset offset);
  void noteRoom(broker::Room room) { room_ = room; }
  void end(v1::FollowResponse lastFrame);
  /// The stream has ended at the slave's end.
  void lose() { peer_.reset(); }

  [[nodiscard]] bool open() const { return peer_ != nullptr; }
  /// Whether the slave has spoken lately.
  [[nodiscard]] bool heard() const {
    return context_.nowMs() - heardMs_ <= context_.options.lagLimit.count();
  }
  [[nodiscard]] std::int64_t heardMs() const { return heardMs_; }
  /// How far the slave has confirmed the log. Absent until it has cut its own log to fit.
  [[nodiscard]] std::optional<LogOffset> confirmed() const { return confirmed_; }
  /// What the slave's disk will have left once it has the master's whole log.
  [[nodiscard]] broker::Room room() const {
    return room_.after(confirmed_ ? context_.log().end() - *confirmed_ : 0);
  }
  /// The latest time at which the master had no more than the slave has now.
  [[nodiscard]] std::int64_t caughtUpMs() const { return caughtUpMs_; }

 private:
  void welcome(LogOffset shippable);
  void copyInBackground(LogOffset until);
  void ship(Result<store::Stretch> stretch);
  void fail(const Error& cause);

  const Context& context_;
  std::shared_ptr<Writer> peer_;
  bool welcomed_ = false;
  bool copying_ = false;
  bool inSync_ = false;
  std::optional<LogOffset> confirmed_;
  broker::Room room_{UINT64_MAX, UINT64_MAX};  ///< No limit, until the slave says.
  LogOffset shipped_{};
  LogOffset toldCommitted_{};
  std::int64_t wroteMs_ = 0;
  std::int64_t heardMs_ = context_.nowMs();
  /// What the master had at `targetMs_`.
  LogOffset target_{};
  std::int64_t targetMs_ = 0;
  std::int64_t caughtUpMs_ = kLongAgo;
};

}  // namespace gantry::ha
