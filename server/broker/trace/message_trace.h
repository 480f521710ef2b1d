#pragma once

#include <map>
#include <optional>
#include <vector>

#include "server/broker/trace/group_trace.h"
#include "server/broker/trace/history.h"

namespace gantry::broker {

/// An entry of the log that a trace may show as a message.
struct Subject {
  enum class Kind {
    kStored,
    kHeld,
    kRemnant,  ///< A retry or a dead letter of a message that retention has removed.
  };

  Kind kind = Kind::kStored;
  std::uint32_t topic = 0;  ///< The topic that the message was sent to.
  store::Location location;
  record::TraceIndexEntry traced;  ///< Unless kStored.
  v1::StoredMessage stored;
};

/// Nothing once the message has joined its queue, or its outcome is forgotten.
std::optional<v1::MessageTrace::State> stateOfHeld(const State& state, const record::Hold& hold);

/// Writes the traces of one page, from the state of the moment.
class TraceWriter {
 public:
  /// `consumers` is null on a slave.
  TraceWriter(const BrokerContext& context, const Consumers* consumers)
      : context_(context), consumers_(consumers) {}

  /// Nothing if the subject is gone, or another entry stands for the same message.
  std::optional<v1::MessageTrace> write(Subject& subject, const History& history,
                                        const TopicHistory& ofTopic);
  /// Whether filters have taken so long that the page should end.
  [[nodiscard]] bool spent() const { return filters_.spent(); }

 private:
  bool addHeld(const Subject& subject, const History& history, v1::MessageTrace& out) const;
  void addWait(const Subject& subject, const History& history, v1::MessageTrace& out) const;
  void addGroups(const Subject& subject, const std::vector<const Copy*>& copies,
                 const TopicHistory& ofTopic, v1::MessageTrace& out);
  const std::vector<const Group*>& subscribersOf(std::uint32_t topic);

  const BrokerContext& context_;
  const Consumers* consumers_;
  LoggedFilters filters_;
  std::map<std::uint32_t, std::vector<const Group*>> subscribers_;
};

}  // namespace gantry::broker
