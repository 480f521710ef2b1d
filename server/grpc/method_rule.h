#pragma once

#include <gantry/result.h>

#include <functional>
#include <span>
#include <string_view>
#include <typeinfo>

#include "server/access/rule.h"

namespace google::protobuf {
class Message;
}

namespace gantry::rpc {

/// The access rule of a gRPC method, with the parts that look into its messages.
struct MethodRule : access::Rule {
  using Message = google::protobuf::Message;

  const std::type_info* request = nullptr;
  /// Adds what a request needs beyond `entry`. `space` is a RocketMQ client's namespace.
  std::function<void(const Message& request, std::string_view space, access::Needs& needs)> needs;
  /// Takes out of a response what the caller may not know.
  std::function<void(const access::Rights& may, Message& response)> redact;
  /// Encodes a refusal as a response, for clients that do not understand gRPC's statuses.
  void (*encodeRefusal)(const Error& why, Message& response) = nullptr;
};

/// The rule of the method `name`, without its service, that takes `request`. If `rules` has none,
/// the result lets no one in.
inline const MethodRule& findRule(std::span<const MethodRule> rules, std::string_view name,
                                  const std::type_info& request) {
  for (const MethodRule& rule : rules) {
    if (*rule.request == request && rule.method.substr(rule.method.rfind('/') + 1) == name) {
      return rule;
    }
  }
  static const MethodRule kNone;
  return kNone;
}

}  // namespace gantry::rpc
