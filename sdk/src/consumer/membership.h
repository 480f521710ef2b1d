#pragma once

#include <gantry/group_options.h>
#include <gantry/message.h>
#include <gantry/message_selector.h>
#include <gantry/result.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "gantry/v1/consumer.pb.h"
#include "sdk/src/routing/router.h"

/// What the three kinds of consumer have in common.
namespace gantry::sdk {

/// The most messages that one Read or Receive may ask for.
inline constexpr std::size_t kMaxPerCall = 1024;

inline constexpr const char* kRead = "/gantry.v1.ConsumerService/Read";
inline constexpr const char* kGetOffsets = "/gantry.v1.ConsumerService/GetOffsets";
inline constexpr const char* kResetGroup = "/gantry.v1.AdminService/ResetGroup";

/// How long readers keep to the master after a slave that they were sent to has failed.
inline constexpr std::chrono::seconds kSlaveShunTime(30);

using Selectors = std::map<std::string, MessageSelector>;

/// Checks the options, names and selectors, and returns one member's membership in each topic.
Result<std::vector<v1::Membership>> planMemberships(const GroupOptions& options,
                                                    const Selectors& selectors, v1::Order order);
/// The group under which the broker keeps this member's progress.
std::string progressGroup(const v1::Membership& membership);
Status toFilter(const MessageSelector& selector, v1::Filter& filter);
/// `group "billing" in topic "orders"`, for errors and logs.
std::string describe(const v1::Membership& membership);
void logDenial(const v1::Membership& membership, const Error& denial);

/// Whether asking again cannot help until someone changes something.
bool isRefusal(const Error& error);
/// Range checks. They fail with kInvalidArgument, naming `option` and its range. A count starts at
/// 1.
Status checkCount(std::string_view option, std::size_t value, std::size_t most);
Status checkLength(std::string_view option, std::chrono::milliseconds value,
                   std::chrono::milliseconds least, std::chrono::milliseconds most);

/// `queue` with its broker group named. Fails if the topic is not on that group, or if none is
/// named and the topic has several.
Result<MessageQueue> resolve(Router& router, MessageQueue queue);
/// Asks the master of `broker`, or failing that a slave.
Result<v1::GetOffsetsResponse> getOffsets(Router& router, const std::string& broker,
                                          const v1::GetOffsetsRequest& request);
/// Fails if the topic has no such queue.
Result<std::uint64_t> offsetOf(const v1::GetOffsetsResponse& response, const MessageQueue& queue);

Error shutDownError();

}  // namespace gantry::sdk
