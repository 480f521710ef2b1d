#include "sdk/src/consumer/start_rule.h"

#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "sdk/src/consumer/membership.h"
#include "sdk/src/runtime/logging.h"
#include "sdk/src/runtime/runtime.h"
#include "wire/rules.h"

namespace gantry::sdk {
namespace {

/// The timeout of GetOffsets, so that a frozen broker group does not hold up the others for long.
constexpr std::chrono::seconds kSurveyTimeout(2);

bool isLast(const v1::StartPosition& position) {
  return !position.has_first() && !position.has_time_ms();
}

/// Calls `done(Result<v1::GetOffsetsResponse>)` with what `broker` has stored for the member.
template <typename Done>
void askForStoredStart(Router& router, const v1::Membership& membership, const std::string& broker,
                       Done done) {
  v1::GetOffsetsRequest request;
  request.set_topic(membership.topic());
  request.set_group(progressGroup(membership));
  router.callGroupAsync<v1::GetOffsetsResponse>(
      broker, kGetOffsets, request,
      {.call = {std::min(router.requestDeadline(), router.runtime().deadlineAfter(kSurveyTimeout)),
                CallKind::kReadOnly, /*waitForConnection=*/false},
       .orSlaves = true},
      [done = std::move(done)](const Result<v1::GetOffsetsResponse>& found,
                               const ChannelPtr& /*slave*/) { done(found); });
}

}  // namespace

void StartRule::make(Router& router, const v1::Membership& membership, const Routes& routes,
                     Deadline started, absl::AnyInvocable<void(StartRule)> done) {
  struct Survey {
    StartRule rule;
    std::size_t awaited;
    absl::AnyInvocable<void(StartRule)> done;
  };
  const auto survey = std::make_shared<Survey>(Survey{{}, routes->size(), std::move(done)});
  StartRule& rule = survey->rule;
  rule.asked_ = membership.start();
  rule.started_ = started;
  const bool waited = std::ranges::any_of(router.endpoints(), [&](const ChannelPtr& server) {
    return server->missedAt.load() >= started;
  });
  rule.promptUntil_ =
      waited ? started : started + (router.requestDeadline() - router.runtime().now()) / 2;
  for (const Route& route : *routes) rule.known_.insert(route.broker);

  if (!isLast(membership.start()) && !membership.broadcast().temporary()) {
    askForStoredStart(router, membership, routes->front().broker,
                      [membership](const Result<v1::GetOffsetsResponse>& found) {
                        if (!found) return;
                        reportStoredStart(progressGroup(membership), membership.topic(),
                                          membership.start(), *found);
                      });
  }
  if (!isLast(membership.start()) || routes->size() == 1) {
    return router.runtime().post([survey] { survey->done(std::move(survey->rule)); });
  }
  for (const Route& route : *routes) {
    askForStoredStart(router, membership, route.broker,
                      [survey](const Result<v1::GetOffsetsResponse>& found) {
                        std::optional<std::int64_t>& began = survey->rule.beganMs_;
                        if (found && found->from_group()) {
                          began = std::min(began.value_or(INT64_MAX), found->start_time_ms());
                        }
                        if (--survey->awaited == 0) survey->done(std::move(survey->rule));
                      });
  }
}

v1::StartPosition StartRule::at(const std::string& broker, bool late, Deadline now) const {
  v1::StartPosition position = asked_;
  if (!isLast(asked_)) return position;
  if (!known_.contains(broker)) {
    position.set_first(true);
  } else if (beganMs_) {
    position.set_time_ms(*beganMs_);
  } else if (late || now >= promptUntil_) {
    position.set_ago_ms(std::chrono::ceil<std::chrono::milliseconds>(now - started_).count());
  }
  return position;
}

void reportStoredStart(const std::string& group, const std::string& topic,
                       const v1::StartPosition& asked, const v1::GetOffsetsResponse& found) {
  if (!found.from_group() || isLast(asked)) return;
  // A group that began where it is asked to has only been restarted. "First" is stored as time 0.
  log(found.start_time_ms() == asked.time_ms() ? LogLevel::kInfo : LogLevel::kWarning,
      fmt::format("group {0} in topic {1} resumes from its stored position, so its start position "
                  "({2}) is ignored. To move it, run `gantry group reset`, or use a new group.",
                  wire::quoted(group), wire::quoted(topic),
                  asked.has_first() ? "the first message" : "a time"));
}

}  // namespace gantry::sdk
