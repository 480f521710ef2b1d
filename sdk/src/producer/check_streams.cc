#include "sdk/src/producer/check_streams.h"

#include <fmt/format.h>

#include <vector>

#include "sdk/src/runtime/logging.h"
#include "wire/rules.h"

namespace gantry::sdk {
namespace {

using namespace std::chrono_literals;

constexpr auto kPingInterval = 1s;
constexpr int kMaxUnansweredPings = 10;
constexpr auto kReconnectPause = 100ms;
constexpr auto kLeavePatience = 1s;

}  // namespace

CheckStreams::CheckStreams(std::shared_ptr<Router> router, std::string group, std::string producer,
                           OnCheck onCheck)
    : router_(std::move(router)),
      group_(std::move(group)),
      producer_(std::move(producer)),
      onCheck_(std::move(onCheck)) {}

void CheckStreams::start() {
  runtime_.post([this, self = shared_from_this()] {
    watch_ = router_->watch([this](const std::string& topic, const Routes&) {
      if (topic.empty()) followMasters();
    });
    findMasters();
    ping();
  });
}

void CheckStreams::stop() {
  std::promise<void> stopping;
  const std::future<void> left = stopping.get_future();
  runtime_.post([this, self = shared_from_this(), stopping = std::move(stopping)]() mutable {
    if (!std::exchange(onCheck_, nullptr)) return;
    watch_.reset();
    runtime_.cancel(pinging_);
    if (!connections_.empty()) stopping_ = std::move(stopping);
    v1::ChecksRequest request;
    request.set_leave(true);
    for (const auto& [broker, connection] : std::map(connections_)) {
      if (connection.open) {
        connection.stream->write(request);
      } else {
        drop(broker);
      }
    }
  });
  runtime_.waitUntil(left, runtime_.deadlineAfter(kLeavePatience));
  runtime_.post([this, self = shared_from_this()] {
    while (!connections_.empty()) drop(connections_.begin()->first);
  });
}

void CheckStreams::drop(const std::string& broker) {
  connections_.extract(broker).mapped().stream->cancel();
  if (connections_.empty()) stopping_.reset();
}

void CheckStreams::findMasters() {
  finding_ = true;
  router_->lookupAsync({}, router_->requestDeadline(),
                       [this, self = shared_from_this()](const Result<Routes>& routes) {
                         finding_ = false;
                         if (!onCheck_) return;
                         if (routes) return followMasters();
                         warn({}, routes.error());
                         findMastersLater();
                       });
}

void CheckStreams::findMastersLater() {
  if (std::exchange(finding_, true)) return;
  runtime_.runAfter(kReconnectPause, [this, self = shared_from_this()] {
    router_->forget({});
    findMasters();
  });
}

// A master that has left the routes may only have lost its name server, so its stream stays.
void CheckStreams::followMasters() {
  const Routes routes = router_->cached({});
  if (!routes) return;
  for (const Route& route : *routes) {
    const auto known = connections_.find(route.broker);
    if (route.channel && (known == connections_.end() || known->second.channel != route.channel)) {
      open(route.broker, route.channel);
    }
  }
}

void CheckStreams::open(const std::string& broker, const ChannelPtr& channel) {
  Connection& connection = connections_[broker];
  if (connection.stream) connection.stream->cancel();
  const auto self = shared_from_this();
  connection = {
      channel,
      channel->openStream<v1::ChecksResponse>(
          "/gantry.v1.TransactionService/Checks",
          {.onOpen = [self, broker] { self->connections_.at(broker).open = true; },
           .onMessage = [self,
                         broker](v1::ChecksResponse& answer) { self->onResponse(broker, answer); },
           .onClose = [self, broker](const Status& end) { self->reconnectLater(broker, end); }})};
  v1::ChecksRequest request;
  request.mutable_register_()->set_producer_group(group_);
  request.mutable_register_()->set_producer(producer_);
  connection.stream->write(request);
}

void CheckStreams::onResponse(const std::string& broker, v1::ChecksResponse& response) {
  connections_.at(broker).unansweredPings = 0;
  if (response.has_error()) return reconnectLater(broker, wire::fromProto(response.error()));
  if (response.has_registered()) warned_.erase(broker);
  if (response.has_check() && onCheck_) onCheck_(std::move(*response.mutable_check()), broker);
}

void CheckStreams::ping() {
  std::vector<std::string> silent;
  for (auto& [broker, connection] : connections_) {
    if (connection.unansweredPings > 0) router_->checkMaster(broker);
    if (++connection.unansweredPings > kMaxUnansweredPings) silent.push_back(broker);
    v1::ChecksRequest request;
    request.set_ping(connection.unansweredPings);
    connection.stream->write(request);
  }
  for (const std::string& broker : silent) {
    reconnectLater(broker, Error(ErrorCode::kDeadlineExceeded, "the broker has fallen silent."));
  }
  pinging_ = runtime_.runAfter(kPingInterval, [self = shared_from_this()] { self->ping(); });
}

void CheckStreams::reconnectLater(const std::string& broker, const Status& cause) {
  if (onCheck_) {
    if (!cause) warn(broker, cause.error());
    router_->suspect(broker);
    findMastersLater();
  }
  drop(broker);
}

void CheckStreams::warn(const std::string& broker, const Error& cause) {
  if (!warned_.insert(broker).second) return;
  log(LogLevel::kWarning,
      fmt::format("producer group {} gets no transaction checks{} until it has reconnected: {}",
                  wire::quoted(group_), broker.empty() ? "" : " from " + wire::quoted(broker),
                  cause.message()));
}

}  // namespace gantry::sdk
