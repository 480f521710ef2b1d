#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/protocol/protocols.h"
#include "server/protocol/rocketmq/producers.h"

/// A client's life: its handshake, its heartbeats and its end. No other call needs the handshake,
/// because some clients take minutes to repeat it after the broker has restarted.
namespace gantry::rpc::rocketmq {

/// Whether a Node.js client's version is at most 1.0.8. Some workarounds for its bugs would break a
/// later version.
bool isEarlyNodeVersion(const std::string& text);

/// `fail` ends the stream with a gRPC error.
std::unique_ptr<StreamHandler<mq::TelemetryCommand>> openTelemetry(
    const Context& context, Producers::Stream stream, std::function<void(const std::string&)> fail);
/// Opens a Telemetry stream at a name server, which passes on the settings that the brokers would
/// give.
std::unique_ptr<StreamHandler<mq::TelemetryCommand>> openTelemetry(
    namesrv::Directory& directory, const Caller& caller, Producers::Stream stream,
    std::function<void(const std::string&)> fail);

void heartbeat(const Context& context, const mq::HeartbeatRequest& request,
               Reply<mq::HeartbeatResponse> reply);
void notifyClientTermination(const Context& context,
                             const mq::NotifyClientTerminationRequest& request,
                             Reply<mq::NotifyClientTerminationResponse> reply);

}  // namespace gantry::rpc::rocketmq
