#include "sdk/src/consumer/subscription.h"

#include <fmt/core.h>

#include <utility>

#include "sdk/src/consumer/membership.h"
#include "sdk/src/runtime/logging.h"

namespace gantry::sdk {
namespace {

constexpr std::chrono::milliseconds kPauseBetweenLookups(100);

}  // namespace

Subscription::Subscription(v1::Membership membership, std::shared_ptr<Router> router,
                           std::shared_ptr<SessionBoard> board, MakeSession makeSession)
    : membership_(std::move(membership)),
      router_(std::move(router)),
      board_(std::move(board)),
      seat_(board_->addSeat()),
      makeSession_(std::move(makeSession)) {}

std::shared_ptr<Subscription> Subscription::start(v1::Membership membership,
                                                  std::shared_ptr<Router> router,
                                                  std::shared_ptr<SessionBoard> board,
                                                  MakeSession makeSession) {
  std::shared_ptr<Subscription> subscription(new Subscription(
      std::move(membership), std::move(router), std::move(board), std::move(makeSession)));
  subscription->runtime_.post([subscription] { subscription->lookUp(); });
  return subscription;
}

std::vector<std::shared_ptr<Session>> Subscription::stop() {
  makeSession_ = nullptr;
  watch_.reset();
  board_->noteEnded(seat_);
  std::vector<std::shared_ptr<Session>> sessions;
  sessions.reserve(sessions_.size());
  for (auto& [broker, session] : std::exchange(sessions_, {})) {
    sessions.push_back(std::move(session));
  }
  return sessions;
}

void Subscription::lookUp() {
  if (!makeSession_) return;
  router_->lookupAsync(
      {.topic = membership_.topic(), .create = true}, router_->requestDeadline(),
      [self = shared_from_this()](const Result<Routes>& routes) { self->onLookedUp(routes); });
}

void Subscription::onLookedUp(const Result<Routes>& routes) {
  if (!makeSession_) return;
  const auto self = shared_from_this();
  if (routes) {
    return StartRule::make(
        *router_, membership_, *routes, started_,
        [self, found = *routes](StartRule rule) { self->follow(std::move(rule), found); });
  }
  const Error& error = routes.error();
  if (isDenial(error) && board_->running()) {
    if (!std::exchange(denied_, true)) logDenial(membership_, error);
    board_->noteUnreachable(seat_, error);
    runtime_.runAfter(kPauseAfterDenial, [self] { self->lookUp(); });
    return;
  }
  if (isRefusal(error)) {
    // At the first try, start() returns the error, so it is logged only as info.
    log(warned_ ? LogLevel::kError : LogLevel::kInfo,
        fmt::format("{} was refused: {}", describe(membership_), error.message()));
    board_->noteRefused(membership_.topic(), error);
    return board_->noteEnded(seat_);
  }
  log(std::exchange(warned_, true) ? LogLevel::kDebug : LogLevel::kWarning,
      fmt::format("{} is reconnecting: {}", describe(membership_), error.message()));
  board_->noteUnreachable(seat_, error);
  runtime_.runAfter(kPauseBetweenLookups, [self] { self->lookUp(); });
}

void Subscription::follow(StartRule rule, const Routes& routes) {
  if (!makeSession_) return;
  rule_ = std::move(rule);
  watch_ = router_->watch([self = shared_from_this()](const std::string& topic, const Routes& now) {
    if (now && topic == self->membership_.topic()) self->cover(now);
  });
  const Routes latest = router_->cached(membership_.topic());
  cover(latest ? latest : routes);
  board_->noteEnded(seat_);
}

void Subscription::cover(const Routes& routes) {
  for (const Route& route : *routes) {
    const auto known = sessions_.find(route.broker);
    if (known != sessions_.end() && !known->second->unrouted()) continue;
    const auto session = makeSession_({membership_, route.broker, rule_, router_, board_});
    if (!session) return;
    sessions_[route.broker] = session;
    session->start();
  }
}

}  // namespace gantry::sdk
