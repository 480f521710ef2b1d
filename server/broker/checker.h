#pragma once

#include <functional>
#include <memory>
#include <string>

#include "gantry/v1/transaction.pb.h"
#include "server/base/calls.h"
#include "server/model/actor.h"

namespace gantry::broker {

/// A live producer that can be asked what became of a transaction.
struct Checker {
  std::string group;
  std::string producer;
  /// The producer says nothing when it does not know, so its silence may use up a check: see
  /// CheckPacer.
  bool silentWhenUnsure = false;
  /// Whether to ask the producer now. A producer that has not read its earlier checks should say
  /// no.
  std::function<bool()> ready;
  Reply<v1::Check> ask;
  /// The producer is asked only about transactions that it may decide.
  Actor actor;
};

/// A checker is asked for as long as this lives.
using Enlistment = std::shared_ptr<void>;

}  // namespace gantry::broker
