#pragma once

#include <functional>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "server/access/guard.h"

namespace google::protobuf {
class Message;
}

namespace gantry::rpc {

using Needs = std::vector<acl::Need>;

/// Tells whether the caller has a right.
struct Rights {
  bool operator()(const acl::Need& need) const { return guard.authorize(identity, need).ok(); }

  const acl::Guard& guard;
  const acl::Identity& identity;
  const Needs& granted;  ///< What its request needed.
};

/// What it takes to call one method. A method without a rule cannot be called.
struct Rule {
  using Message = google::protobuf::Message;

  enum Entry : std::uint8_t {
    kNoOne,
    kAnyone,  ///< With small requests.
    kProbe,   ///< The same. It is answered at once, and counts towards no limit.
    kAccount,
    kAdmin,
    kServer,  ///< An admin, whose call counts towards no limit.
  };
  /// What a loss of rights does to a call that is under way.
  enum Revocation : std::uint8_t {
    kLetsFinish,  ///< It may have had its effect.
    kEnds,
    kRefusesRequests,  ///< A stream whose handler asks permit() about each request.
  };

  std::string_view method;  ///< `/package.Service/Method`
  Entry entry = kNoOne;
  Revocation revocation = kLetsFinish;
  const std::type_info* request = nullptr;
  /// Adds what a request needs beyond `entry`. `space` is a RocketMQ client's namespace.
  std::function<void(const Message& request, std::string_view space, Needs& needs)> needs;
  /// Takes out of a response what the caller may not know.
  std::function<void(const Rights& may, Message& response)> censor;

  acl::Claim::Scheme scheme = acl::Claim::Scheme::kGantry;
  /// Words a refusal as a response, for clients that do not understand gRPC's statuses.
  void (*word)(const Error& why, Message& response) = nullptr;
};

const std::vector<Rule>& gantryRules();
const std::vector<Rule>& rocketMqRules();

/// The rule of the method `name`, without its service, that takes `request`.
const Rule& findRule(std::string_view name, const std::type_info& request);

}  // namespace gantry::rpc
