#pragma once

#include <string_view>

#include "server/model/actor.h"

namespace gantry::broker {

inline bool mayPublish(const Actor& actor, std::string_view topic) {
  return !actor.mayPublish || actor.mayPublish(topic);
}

/// Whether the actor may touch what an account has left behind. An empty `owner` is nobody.
inline bool mayActFor(const Actor& actor, std::string_view owner) {
  return actor.admin || owner.empty() || owner == actor.account;
}

}  // namespace gantry::broker
