#pragma once

#include <gantry/group_options.h>
#include <gantry/message.h>
#include <gantry/message_selector.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "server/cli/arguments.h"

namespace gantry::cli {

/// What `consume` is asked to read and print, with or without --peek.
struct Reading {
  /// How often the main thread wakes to show progress or to notice a lost broker.
  static constexpr std::chrono::milliseconds kGlance{100};

  /// Throws UsageError.
  explicit Reading(const Arguments& arguments);

  [[nodiscard]] std::string lineOf(const ReceivedMessage& message) const;
  /// Prints a notice if --from was given, and the group's stored position will override it.
  void warnIfResuming() const;

  GroupOptions options;
  std::string topic;
  MessageSelector selector;
  std::string from;  ///< As it was typed, or empty.
  bool json;
  std::optional<std::uint64_t> max;
  std::optional<std::chrono::milliseconds> idle;
  std::chrono::milliseconds timeout;
};

}  // namespace gantry::cli
