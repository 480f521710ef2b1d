#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "server/broker/broker.h"
#include "server/namesrv/registrant.h"

namespace gantry::namesrv {

/// A broker's side of registration, free of any transport: it reports topics once they are
/// committed, and carries out the orders of name servers.
class Reporter {
 public:
  /// Gets each change of the topics, for every name server that has had the earlier ones.
  using Publish = std::function<void(const v1::RegisterRequest&)>;

  Reporter(broker::Broker& broker, Publish publish);

  /// Looks for changes. Returns how many milliseconds may pass before the next call, which is 0 if
  /// it has given the broker something to do.
  std::int64_t poll();
  /// Passes all topics to `publish`, for a name server that has none of them.
  void recite(const Publish& publish) const;
  [[nodiscard]] v1::RegisterRequest::Terms terms() const;
  /// A name server has listed its broker groups. The broker remembers them as soon as it can.
  void meet(v1::BrokerNames brokers);
  /// `done` is dropped if the broker drops its replies.
  void carryOut(const Order& order, std::function<void(const Outcome&)> done);

 private:
  struct Delta;

  void scan();
  void commit(const Delta& delta);
  void create(const Definition& topic, const std::shared_ptr<Outcome>& outcome);
  void report(const std::string& name, const std::function<void()>& then);
  [[nodiscard]] Definition definitionOf(const std::string& name, const v1::TopicSettings& settings,
                                        std::uint32_t initialQueues) const;

  broker::Broker& broker_;
  Publish publish_;
  Definitions topics_;  ///< As published.
  bool complete_ = false;
  v1::BrokerNames knownBrokers_;  ///< As published.
  std::optional<v1::BrokerNames> met_;
  /// The broker's topicsVersion() that `topics_` reflects, if any.
  std::optional<std::uint64_t> version_;
  /// Lives while a scan awaits its commit, and dies with it if the broker drops that.
  std::weak_ptr<Delta> scanned_;
  std::uint64_t singleReports_ = 0;
  std::int64_t nextScanMs_ = 0;
  /// The broker may run a callback after this object is gone.
  std::shared_ptr<Reporter*> self_ = std::make_shared<Reporter*>(this);
};

}  // namespace gantry::namesrv
