#pragma once

#include <gantry/admin.h>

#include <map>
#include <optional>
#include <string>

#include "server/reports/json.h"
#include "server/text/values.h"

/// Pages the console's lists of messages, whose rows come and go, by the keys of their rows.
namespace gantry::console {

/// A row's key starts with the time by which its list is ordered, and compares as text.
std::string rowKeyOf(const MessageTrace& trace);
std::string rowKeyOf(const FoundMessage& letter);
std::string timerKeyOf(const HeldMessage& timer);
std::string transactionKeyOf(const HeldMessage& transaction);

/// Collects the rows that follow a key, from a listing that comes in order of time.
class KeyedPage {
 public:
  /// How a listing orders the rows of one millisecond.
  enum class Ties { kByKey, kAnyhow };

  /// `after` is empty for the first page. Throws UsageError if it is not a key.
  KeyedPage(std::string after, std::size_t limit, Ties ties);

  /// The time at which the listing may start.
  [[nodiscard]] std::optional<Time> since() const { return since_; }
  /// Returns whether the listing must go on.
  bool offer(std::string key, JsonObject row);
  /// `items`, and `next` if more follow. Fails if the page lay too deep in the listing.
  [[nodiscard]] Result<JsonObject> finish() const;

 private:
  std::string after_;
  std::optional<Time> since_;
  std::size_t limit_;
  Ties ties_;
  std::size_t offered_ = 0;
  /// Holds up to one row more than the page, which shows that another page follows.
  std::multimap<std::string, JsonObject> rows_;
};

}  // namespace gantry::console
