#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "sdk/src/routing/route_lookup.h"
#include "sdk/src/routing/router.h"
#include "sdk/src/runtime/runtime.h"
#include "wire/rules.h"

namespace gantry::sdk {

using google::protobuf::MessageLite;
using namespace std::chrono_literals;

/// One Router::callGroupAsync(), as rounds of single tries. It lives on the event loop.
class GroupCall : public std::enable_shared_from_this<GroupCall> {
 public:
  struct Setup {
    std::shared_ptr<Router> router;
    std::string broker;
    const char* method;
    std::unique_ptr<MessageLite> request;
    GroupCallOptions options;
    MessageLite* response;
    absl::AnyInvocable<const v1::Error*()> refusal;
    absl::AnyInvocable<void(const Status&, ChannelPtr slave)> done;
  };

  explicit GroupCall(Setup setup)
      : setup_(std::move(setup)),
        router_(*setup_.router),
        caller_(setup_.options.caller ? *setup_.options.caller : router_.caller()),
        options_(setup_.options.call) {}

  void beginRound() {
    if (router_.caller().cancelled() || caller_.cancelled()) {
      return fail(Error(ErrorCode::kCancelled, "the client was shut down."));
    }
    const std::optional<Route> route = router_.group(setup_.broker);
    if (!route) return findGroup();
    master_ = route->channel;
    round_.clear();
    if (setup_.options.orSlaves) {
      round_ = router_.replicasToTry(setup_.broker, /*silentToo=*/options_.waitForConnection);
    } else if (master_) {
      round_.push_back(master_);
    }
    if (ChannelPtr first = std::move(setup_.options.first)) {
      std::erase(round_, first);
      round_.insert(round_.begin(), std::move(first));
    }
    turn_ = 0;
    if (!round_.empty()) return tryReplica();
    retry(Error(ErrorCode::kUnavailable,
                master_ ? master_->doesNotAnswer() : hasNoMaster(setup_.broker)));
  }

 private:
  static constexpr auto kPause = 20ms;
  static constexpr auto kLookupPause = 200ms;
  static constexpr auto kSilence = 1s;
  static constexpr auto kPingTimeout = 2s;

  [[nodiscard]] const ChannelPtr& target() const { return round_[turn_]; }

  void findGroup() {
    router_.forget({});
    router_.lookupAsync(
        {}, options_.deadline, [this, self = shared_from_this()](const Result<Routes>& all) {
          if (!all) return fail(all.error());
          if (router_.group(setup_.broker)) return beginRound();
          const std::string text = fmt::format("{} knows no broker group {}.", router_.endpoint(),
                                               wire::quoted(setup_.broker));
          if (!router_.hasNameServer()) return fail(Error(ErrorCode::kNotFound, text));
          retry(Error(ErrorCode::kUnavailable, text), kLookupPause);
        });
  }

  void tryReplica() {
    const CallKind kind = options_.kind == CallKind::kReadOnly ? options_.kind : CallKind::kOnce;
    try_ = caller_.start(
        target(), setup_.method, *setup_.request,
        {options_.deadline, kind, /*waitForConnection=*/false}, *setup_.response,
        [self = shared_from_this()](const Status& status, bool) { self->onTried(status); });
    watch_ = router_.watch([this](const std::string&, const Routes&) { leaveIfReplaced(); });
    checkLater();
  }

  void checkLater() {
    timer_ = runtime_.runAfter(kSilence, [this] {
      router_.checkMaster(setup_.broker);
      const bool hasOtherWork =
          round_.size() > 1 || (!options_.waitForConnection && router_.hasNameServer());
      if (setup_.options.orSlaves && hasOtherWork) leaveIfSilent();
      checkLater();
    });
  }

  void leaveIfSilent() {
    askForRoutes(caller_.shared_from_this(),
                 {.servers = {target()},
                  .deadline = runtime_.deadlineAfter(kPingTimeout),
                  .persistent = false},
                 [call = try_, target = target()](const Result<RouteTable::Answer>& answer) {
                   if (!answer && isUnanswered(answer.error())) {
                     Caller::abandon(call, target->address + " has fallen silent");
                   }
                 });
  }

  void leaveIfReplaced() {
    const ChannelPtr current = router_.masterOf(setup_.broker);
    if (current && current != master_ && current != target()) {
      Caller::abandon(try_, target()->address + " had not answered when " + current->address +
                                " became master");
    }
  }

  void onTried(const Status& status) {
    runtime_.cancel(timer_);
    watch_.reset();
    const bool slave = target() != master_;
    if (status) {
      const v1::Error* const refusal = setup_.refusal();
      if (refusal == nullptr) return setup_.done({}, slave ? target() : nullptr);
      const Error error = wire::fromProto(*refusal);
      // A slave may lack what the master has.
      const bool final = slave ? error.code() == ErrorCode::kInvalidFilter || isDenial(error)
                               : error.code() != ErrorCode::kUnavailable;
      if (final) return fail(error);
      const Error passing(ErrorCode::kUnavailable, error.message());
      if (!slave || !refused_) refused_ = passing;
      return retry(passing);
    }
    const Error& error = status.error();
    if (error.code() == ErrorCode::kUnavailable &&
        !(error.outcomeUnknown() && options_.kind == CallKind::kOnce)) {
      unknown_ = unknown_ || error.outcomeUnknown();
      return retry(error);
    }
    if (error.retryable()) router_.suspect(setup_.broker);
    fail(error);
  }

  void retry(const Error& error, std::chrono::milliseconds pause = kPause) {
    router_.suspect(setup_.broker);
    if (++turn_ < round_.size()) return tryReplica();
    if (!options_.waitForConnection) return fail(error);
    const auto self = shared_from_this();
    // A try with no time to be answered would only make the outcome unknown.
    if (runtime_.deadlineAfter(pause + kPause) >= options_.deadline) {
      runtime_.runAt(options_.deadline, [self, error] { self->fail(error); });
    } else {
      runtime_.runAfter(pause, [self] { self->beginRound(); });
    }
  }

  void fail(const Error& error) {
    std::string text = error.message();
    if (refused_ && error.retryable() && refused_->message() != text) {
      text += " Before that it was refused: " + refused_->message();
    }
    if (unknown_ && !error.outcomeUnknown()) {
      text += " An earlier try went unanswered, and may have taken effect.";
    }
    const bool unknown = unknown_ || error.outcomeUnknown();
    setup_.done(Error(error.code(), std::move(text),
                      unknown ? Error::Effect::kUnknown : Error::Effect::kNone),
                nullptr);
  }

  Setup setup_;
  Router& router_;
  Runtime& runtime_ = router_.runtime();
  Caller& caller_;
  const CallOptions& options_;
  ChannelPtr master_;  ///< The master when the round began.
  std::vector<ChannelPtr> round_;
  std::size_t turn_ = 0;
  std::weak_ptr<UnaryCall> try_;
  Router::Watch watch_;  ///< `watch_` and `timer_` last as long as a try.
  Timer timer_;
  std::optional<Error> refused_;
  bool unknown_ = false;
};

void Router::startGroupCall(std::string broker, const char* method, const MessageLite& request,
                            GroupCallOptions options, MessageLite& response,
                            absl::AnyInvocable<const v1::Error*()> refusal,
                            absl::AnyInvocable<void(const Status&, ChannelPtr slave)> done) {
  std::unique_ptr<MessageLite> copy(request.New());
  copy->CheckTypeAndMergeFrom(request);
  runtime_.post(
      [call = std::make_shared<GroupCall>(GroupCall::Setup{
           shared_from_this(), std::move(broker), method, std::move(copy), std::move(options),
           &response, std::move(refusal), std::move(done)})] { call->beginRound(); });
}

}  // namespace gantry::sdk
