#include "server/protocol/rocketmq/telemetry.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <array>
#include <cmath>

#include "server/namesrv/directory.h"
#include "server/protocol/rocketmq/groups.h"
#include "server/protocol/rocketmq/last_deliveries.h"
#include "server/protocol/rocketmq/names.h"
#include "server/protocol/rocketmq/receiving.h"
#include "server/protocol/rocketmq/times.h"
#include "server/protocol/rocketmq/validation.h"

namespace gantry::rpc::rocketmq {
namespace {

/// Node.js waits forever for Settings that came before its last start-up route, so it gets them
/// again after each of these pauses.
constexpr std::array<std::int64_t, 3> kRepeatPausesMs = {200, 800, 2000};

/// Up to 1.0.8, Node.js takes a back-off's `seconds` for milliseconds.
bool misreadsBackoff(const mq::UA& agent) {
  return agent.language() == mq::NODE_JS && isEarlyNodeVersion(agent.version());
}

void setExponential(const mq::UA& agent, std::int64_t firstMs, std::int64_t lastMs, double factor,
                    mq::RetryPolicy& policy) {
  const std::int64_t scale = misreadsBackoff(agent) ? 1000 : 1;
  mq::ExponentialBackoff& backoff = *policy.mutable_exponential_backoff();
  setMilliseconds(*backoff.mutable_initial(), firstMs * scale);
  setMilliseconds(*backoff.mutable_max(), lastMs * scale);
  backoff.set_multiplier(static_cast<float>(factor));
}

/// No one strategy suits all: Python reads only a list, and Node.js only a curve.
mq::RetryPolicy retryPolicy(const mq::UA& agent, const v1::GroupSettings& group) {
  constexpr std::int64_t kLongestMs = 12 * 3'600'000L;  // A delay returns as an invisible time.
  std::vector<std::int64_t> delays;
  for (const std::int64_t ms : group.retry_delays_ms()) delays.push_back(std::min(ms, kLongestMs));
  mq::RetryPolicy policy;
  // A FIFO consumer would retry in memory and then give up, whatever the group says. With one
  // attempt it reports each failure, and the broker decides.
  policy.set_max_attempts(group.orderly() ? 1 : group.max_retries() + 1);
  if (agent.language() != mq::NODE_JS) {
    for (const std::int64_t ms : delays) {
      setMilliseconds(*policy.mutable_customized_backoff()->add_next(), ms);
    }
    return policy;
  }
  const std::int64_t firstMs = std::max<std::int64_t>(delays.front(), 1);
  const std::int64_t lastMs = std::max(delays.back(), firstMs);
  const double steps = std::max<double>(delays.size() - 1, 1);
  setExponential(agent, firstMs, lastMs, std::pow(static_cast<double>(lastMs) / firstMs, 1 / steps),
                 policy);
  return policy;
}

Refusal checkSettings(const Caller& caller, const mq::Settings& settings) {
  if (Refusal refusal = checkCaller(caller)) return refusal;
  if (settings.client_type() == mq::LITE_PUSH_CONSUMER ||
      settings.client_type() == mq::LITE_SIMPLE_CONSUMER) {
    return liteTopicsRefusal();
  }
  if (settings.has_publishing() || settings.has_subscription()) return {};
  return statusOf(mq::UNRECOGNIZED_CLIENT_TYPE,
                  "the settings hold neither `publishing` nor `subscription`");
}

void completeProducer(std::uint32_t maxBodyBytes, mq::Settings& settings) {
  mq::Publishing& publishing = *settings.mutable_publishing();
  publishing.set_max_body_size(maxBodyBytes);
  // The broker checks: a route cannot tell whether a topic still to be created has priorities.
  publishing.set_validate_message_type(false);
  mq::RetryPolicy& policy = *settings.mutable_backoff_policy();
  policy.set_max_attempts(3);
  setExponential(settings.user_agent(), 10, 1000, 2, policy);
}

void completeConsumer(const v1::GroupSettings& group, mq::Settings& settings) {
  mq::Subscription& subscription = *settings.mutable_subscription();
  subscription.set_fifo(group.orderly());
  *settings.mutable_backoff_policy() = retryPolicy(settings.user_agent(), group);
  if (settings.client_type() == mq::PUSH_CONSUMER) {
    subscription.set_receive_batch_size(kPushBatchSize);
    setMilliseconds(*subscription.mutable_long_polling_timeout(), 20'000);
  }
}

/// Answers each of a client's Settings with the completed ones.
class Telemetry : public StreamHandler<mq::TelemetryCommand> {
 public:
  using Fail = std::function<void(const std::string&)>;

  Telemetry(AlarmQueue& alarms, Caller caller, Producers::Stream stream, Fail fail)
      : caller_(std::move(caller)),
        stream_(std::move(stream)),
        fail_(std::move(fail)),
        repeater_(alarms, Timeline::kSteady, [this] { repeat(); }) {}

  void read(const mq::TelemetryCommand& command) final {
    if (!command.has_settings()) return;  // The broker asks nothing that is answered this way.
    mq::Settings settings = command.settings();
    std::string group;
    Refusal refusal = checkSettings(caller_, settings);
    if (!refusal && settings.has_subscription()) {
      refusal = resolveGroup(caller_, settings.subscription().group(), group);
    }
    if (refusal) return reject(*refusal);
    settings.mutable_metric()->Clear();
    if (settings.has_publishing()) return greetProducer(std::move(settings));
    std::vector<std::string> topics;
    for (const mq::SubscriptionEntry& entry : settings.subscription().subscriptions()) {
      if (resolveTopic(caller_, entry.topic(), topics.emplace_back())) topics.pop_back();
    }
    greetConsumer(std::move(settings), group, topics);
  }

 protected:
  /// These end in answer() or reject(), perhaps later.
  virtual void greetProducer(mq::Settings settings) = 0;
  virtual void greetConsumer(mq::Settings settings, const std::string& group,
                             const std::vector<std::string>& topics) = 0;
  virtual void write(const mq::TelemetryCommand& command) = 0;
  [[nodiscard]] virtual std::int64_t steadyMs() const = 0;

  void answer(mq::Settings settings) {
    answer_ = responseOf<mq::TelemetryCommand>(okStatus());
    *answer_.mutable_settings() = std::move(settings);
    repeat();
  }
  virtual void reject(const mq::Status& status) {
    // Some clients give up only on the status, and others only on the error.
    stream_->write(responseOf<mq::TelemetryCommand>(status));
    fail_(status.message());
  }
  [[nodiscard]] const Caller& caller() const { return caller_; }
  [[nodiscard]] const Producers::Stream& stream() const { return stream_; }

 private:
  void repeat() {
    write(answer_);
    if (answer_.settings().user_agent().language() == mq::NODE_JS &&
        repeats_ < kRepeatPausesMs.size()) {
      repeater_.armNoLaterThan(steadyMs() + kRepeatPausesMs[repeats_++]);
    }
  }

  Caller caller_;
  Producers::Stream stream_;
  Fail fail_;
  mq::TelemetryCommand answer_;
  std::size_t repeats_ = 0;
  Alarm repeater_;
};

class BrokerTelemetry final : public Telemetry {
 public:
  BrokerTelemetry(const Context& context, Producers::Stream stream, Fail fail)
      : Telemetry(context.broker.alarms(), context.caller, std::move(stream), std::move(fail)),
        broker_(context.broker),
        producers_(context.producers),
        lastDeliveries_(context.lastDeliveries) {
    lastDeliveries_.noteStreamChange(caller().key());
    replaced_ = lastDeliveries_.watchStream(caller().key(), broker_.steadyMs());
  }
  ~BrokerTelemetry() override {
    producers_.detach(caller(), stream());
    // The late end of a stream that was replaced casts no doubt on the polls since.
    if (!*replaced_) lastDeliveries_.noteStreamChange(caller().key());
  }

  void drained() override {
    producers_.detach(caller(), stream());
    broker_.afterAnswers([stream = stream()] { stream->close(); });
  }

 private:
  /// A Java client whose stream has just broken reopens it while it shuts down, and then waits for
  /// its end forever. A Node.js client may be started again under the same id.
  [[nodiscard]] bool isStopping(const mq::Settings& settings) const {
    return settings.user_agent().language() == mq::JAVA && producers_.hasLeft(caller());
  }
  void greetProducer(mq::Settings settings) override {
    if (isStopping(settings)) return drained();
    producers_.attach(caller(), stream());
    for (const mq::Resource& topic : settings.publishing().topics()) {
      std::string name;
      // A client lists topics that it has merely tried, and is told of a bad one when it uses it.
      if (!resolveTopic(caller(), topic, name)) producers_.publishes(caller(), topic, name);
    }
    completeProducer(broker_.options().maxBodyBytes, settings);
    answer(std::move(settings));
  }
  void greetConsumer(mq::Settings settings, const std::string& group,
                     const std::vector<std::string>& topics) override {
    if (isStopping(settings)) return drained();
    // A push consumer reads `fifo` only once, so its group is settled now. A simple consumer may
    // name its topics later, and its first receive creates the group.
    if (settings.client_type() == mq::PUSH_CONSUMER || broker_.groupSettings(group) != nullptr ||
        !topics.empty()) {
      completeConsumer(useGroup(broker_, group, topics), settings);
    }
    for (const std::string& topic : topics) subscribeIfNew(broker_, group, topic);
    answer(std::move(settings));
  }
  void write(const mq::TelemetryCommand& command) override {
    // Wait for the commit of any group that the handshake has created.
    broker_.afterAnswers([stream = stream(), command] { stream->write(command); });
  }
  void reject(const mq::Status& status) override {
    Telemetry::reject(status);
    producers_.detach(caller(), stream());
  }
  [[nodiscard]] std::int64_t steadyMs() const override { return broker_.steadyMs(); }

  broker::Broker& broker_;
  Producers& producers_;
  LastDeliveries& lastDeliveries_;
  LastDeliveries::StreamChanged replaced_;
};

class NameTelemetry final : public Telemetry {
 public:
  NameTelemetry(namesrv::Directory& directory, const Caller& caller, Producers::Stream stream,
                Fail fail)
      : Telemetry(directory.alarms(), caller, std::move(stream), std::move(fail)),
        directory_(directory) {}

  void drained() override { stream()->close(); }

 private:
  void greetProducer(mq::Settings settings) override {
    directory_.getRoute({}, [this, latest = supersede(), settings = std::move(settings)](
                                const v1::GetRouteResponse& found) mutable {
      if (latest.expired()) return;
      if (found.has_error()) return reject(statusOf(found.error()));
      completeProducer(
          std::ranges::max(found.routes(), {}, &v1::Route::max_body_bytes).max_body_bytes(),
          settings);
      answer(std::move(settings));
    });
  }
  void greetConsumer(mq::Settings settings, const std::string& group,
                     const std::vector<std::string>& topics) override {
    directory_.describeGroup(group, [this, latest = supersede(), settings = std::move(settings),
                                     topics](const v1::GroupResponse& found) mutable {
      if (latest.expired()) return;
      if (!found.has_error()) {
        completeConsumer(found.group().settings(), settings);
      } else if (found.error().code() == v1::CODE_GROUP_NOT_FOUND) {
        const auto ordered = [&](const std::string& topic) { return directory_.isOrdered(topic); };
        completeConsumer(newGroupSettings(std::ranges::any_of(topics, ordered)), settings);
      } else {
        return reject(statusOf(found.error()));
      }
      answer(std::move(settings));
    });
  }
  void write(const mq::TelemetryCommand& command) override { stream()->write(command); }
  [[nodiscard]] std::int64_t steadyMs() const override { return directory_.steadyMs(); }

  /// Expires with the next Settings, and with this object.
  std::weak_ptr<bool> supersede() { return latest_ = std::make_shared<bool>(); }

  namesrv::Directory& directory_;
  std::shared_ptr<bool> latest_;
};

/// A producer has no group, or one with an empty name.
template <typename Response>
void tellGroup(const Context& context, const mq::Resource& group, bool leave,
               Reply<Response> reply) {
  if (group.name().empty()) return reply(responseOf<Response>(okStatus()));
  v1::HeartbeatRequest request;
  if (const Refusal refusal = resolveGroup(context.caller, group, *request.mutable_group())) {
    return refuse(reply, *refusal);
  }
  request.set_member(context.caller.member);
  request.set_leave(leave);
  context.broker.heartbeat(request, [reply = std::move(reply)](const v1::Done& done) {
    reply(responseOf<Response>(statusOf(done.error())));
  });
}

}  // namespace

bool isEarlyNodeVersion(const std::string& text) {
  std::vector<int> version;
  for (const absl::string_view part : absl::StrSplit(text, absl::MaxSplits('.', 2))) {
    if (!absl::SimpleAtoi(part, &version.emplace_back())) version.back() = 0;
  }
  return version <= std::vector{1, 0, 8};
}

std::unique_ptr<StreamHandler<mq::TelemetryCommand>> openTelemetry(
    const Context& context, Producers::Stream stream,
    std::function<void(const std::string&)> fail) {
  return std::make_unique<BrokerTelemetry>(context, std::move(stream), std::move(fail));
}

std::unique_ptr<StreamHandler<mq::TelemetryCommand>> openTelemetry(
    namesrv::Directory& directory, const Caller& caller, Producers::Stream stream,
    std::function<void(const std::string&)> fail) {
  return std::make_unique<NameTelemetry>(directory, caller, std::move(stream), std::move(fail));
}

void heartbeat(const Context& context, const mq::HeartbeatRequest& request,
               Reply<mq::HeartbeatResponse> reply) {
  context.producers.heard(context.caller);
  tellGroup(context, request.group(), /*leave=*/false, std::move(reply));
}

void notifyClientTermination(const Context& context,
                             const mq::NotifyClientTerminationRequest& request,
                             Reply<mq::NotifyClientTerminationResponse> reply) {
  context.producers.forget(context.caller);
  tellGroup(context, request.group(), /*leave=*/true, std::move(reply));
}

}  // namespace gantry::rpc::rocketmq
