#pragma once

#include <gantry/admin.h>

#include "gantry/v1/admin.pb.h"
#include "sdk/src/runtime/clock.h"

/// Translates between the admin client's plain structs and the protocol's messages.
namespace gantry::sdk {

/// Leaves out `settings.brokers`.
void toProto(const TopicSettings& settings, v1::TopicSettings& out);
void toProto(const GroupSettings& settings, v1::GroupSettings& out);

inline std::optional<std::chrono::system_clock::time_point> timeIfSet(std::int64_t ms) {
  return ms == 0 ? std::nullopt : std::optional(fromEpochMs(ms));
}

inline v1::NameRequest named(const std::string& name) {
  v1::NameRequest request;
  request.set_name(name);
  return request;
}

/// Adds what one broker group reports to the whole. A topic's placement is left to the caller.
void addPart(const std::string& broker, const v1::Topic& part, TopicInfo& topic);
void addPart(const std::string& broker, const v1::Group& part, GroupInfo& group);
void addPart(const std::string& broker, const v1::ResetGroupResponse& part, ResetPlan& plan);

/// If `bodyError` is not null, a body that cannot be decompressed is left out and is no failure.
Result<ReceivedMessage> fromProto(const std::string& broker, const std::string& topic,
                                  const v1::StoredMessage& stored, std::string* bodyError);
Result<HeldMessage> fromProto(const std::string& broker, const v1::HeldMessage& held);

}  // namespace gantry::sdk
