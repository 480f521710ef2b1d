#include "server/broker/known_brokers.h"

#include <fmt/core.h>

#include <set>

#include "server/base/logging.h"
#include "server/model/broker_name.h"
#include "server/model/placement.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

constexpr std::size_t kMaxKnownBrokers = 1024;

void logKnownBrokers(const BrokerContext& context, const std::set<std::string>& names) {
  RecordBuilder builder(context.state);
  builder.change.mutable_known_brokers()->mutable_names()->Add(names.begin(), names.end());
  context.journal.write(builder);
}

void addPlacedBrokers(const BrokerContext& context, std::set<std::string>& names) {
  for (const auto& [id, topic] : context.state.topics()) {
    const v1::Placement& placement = topic.def.settings().placement();
    if (!lists(placement, context.options.brokerName)) continue;
    for (const std::string& name : placement.brokers()) {
      if (names.size() < kMaxKnownBrokers) names.insert(name);
    }
  }
}

}  // namespace

v1::BrokerNames knownBrokers(const State& state) {
  v1::BrokerNames known;
  known.mutable_names()->Add(state.knownBrokers().begin(), state.knownBrokers().end());
  return known;
}

bool rememberBrokers(const BrokerContext& context, const v1::BrokerNames& met) {
  if (context.state.formatLevel() < kFormatLevel2) return false;
  std::set<std::string> names = context.state.knownBrokers();
  for (const std::string& name : met.names()) {
    if (name != context.options.brokerName && checkBrokerName(name) &&
        names.size() < kMaxKnownBrokers) {
      names.insert(name);
    }
  }
  if (names.size() > context.state.knownBrokers().size()) logKnownBrokers(context, names);
  return true;
}

Status forgetBroker(const BrokerContext& context, const std::string& name) {
  std::set<std::string> names = context.state.knownBrokers();
  const std::string& own = context.options.brokerName;
  if (context.state.formatLevel() >= kFormatLevel2 && names.insert(own).second) {
    addPlacedBrokers(context, names);
  }
  if (name == own || names.erase(name) == 0) {
    return Error(ErrorCode::kNotFound,
                 fmt::format("no broker group {} is known", wire::quoted(name)));
  }
  logInfo(fmt::format("broker group {} is forgotten", name));
  logKnownBrokers(context, names);
  return {};
}

}  // namespace gantry::broker
