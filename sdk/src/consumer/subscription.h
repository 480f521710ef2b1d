#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "sdk/src/consumer/session.h"

namespace gantry::sdk {

/// One member's subscription to one topic. It finds the topic's broker groups and starts a session
/// with each, also with those that the topic gains later. It lives on the event loop.
class Subscription : public std::enable_shared_from_this<Subscription> {
 public:
  /// Called on the event loop. May return null once the consumer is shutting down.
  using MakeSession = std::function<std::shared_ptr<Session>(Session::Setup)>;

  /// Any thread may call this.
  static std::shared_ptr<Subscription> start(v1::Membership membership,
                                             std::shared_ptr<Router> router,
                                             std::shared_ptr<SessionBoard> board,
                                             MakeSession makeSession);
  /// Starts no more sessions, and returns the present ones for the caller to end.
  std::vector<std::shared_ptr<Session>> stop();
  /// Any thread may call this.
  [[nodiscard]] const v1::Membership& membership() const { return membership_; }

 private:
  Subscription(v1::Membership membership, std::shared_ptr<Router> router,
               std::shared_ptr<SessionBoard> board, MakeSession makeSession);
  void lookUp();
  void onLookedUp(const Result<Routes>& routes);
  void follow(StartRule rule, const Routes& routes);
  void cover(const Routes& routes);

  const v1::Membership membership_;
  const std::shared_ptr<Router> router_;
  Runtime& runtime_ = router_->runtime();
  const Deadline started_ = runtime_.now();
  const std::shared_ptr<SessionBoard> board_;
  const SessionBoard::Seat seat_;  ///< Stands for the sessions until they have their own.
  MakeSession makeSession_;        ///< Null once stopped.
  bool warned_ = false;
  bool denied_ = false;
  StartRule rule_;
  Router::Watch watch_;
  std::map<std::string, std::shared_ptr<Session>> sessions_;  ///< By broker group.
};

}  // namespace gantry::sdk
