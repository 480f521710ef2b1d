#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "server/broker/lease/consumers.h"
#include "server/broker/lease/dispatcher.h"

namespace gantry::broker {

/// The broker's end of `ConsumerService.Subscribe`.
class StreamMember : public StreamHandler<v1::SubscribeRequest>, private Member {
 public:
  StreamMember(const BrokerContext& context, Consumers& consumers,
               std::shared_ptr<StreamWriter<v1::SubscribeResponse>> peer);
  ~StreamMember() override;

  void read(const v1::SubscribeRequest& request) override;
  void progressed() override;
  void drained() override;

 private:
  std::optional<Demand> demand() override;
  void deliver(v1::Delivery delivery) override;
  void delivered() override;
  void expelled(const Error& why) override;
  [[nodiscard]] bool streams() const override { return true; }
  [[nodiscard]] bool paused() const override { return credit_.messages() == 0; }

  Status handle(const v1::SubscribeRequest& request);
  void conclude(const Status& handled);
  Status join(const v1::SubscribeRequest::Join& request);
  Status joinAfterSeek(const v1::SubscribeRequest::Join& request);
  void announce();
  /// Confirms the settlements with `id` once they are committed, unless that is 0.
  Status settle(Dispatcher& dispatcher, const SettlementQueue::Settlements& settlements,
                std::uint64_t id);
  void settled(const Result<SettlementQueue::Stale>& stale, std::uint64_t id);
  void leaveOnceSettled();
  void leave(LeaseTable::Loss loss);
  void checkSilence();
  void writeAfterCommit(v1::SubscribeResponse response,
                        Journal::FlushUrgency urgency = Journal::FlushUrgency::kNow);

  const BrokerContext& context_;
  Consumers& consumers_;
  std::shared_ptr<StreamWriter<v1::SubscribeResponse>> peer_;
  Dispatcher* dispatcher_ = nullptr;
  std::optional<Charge> memory_;  ///< While it has a dispatcher.
  v1::Credit credit_;
  std::vector<v1::Delivery> unsent_;
  std::size_t unsentBytes_ = 0;
  /// Shared, so that the commit of the join can tell whether the member is still there.
  std::shared_ptr<bool> announced_ = std::make_shared<bool>(false);
  bool ended_ = false;
  std::size_t settling_ = 0;  ///< How many of its requests wait in the dispatcher.
  std::optional<Error> settleFailure_;
  bool seeking_ = false;  ///< The join waits until its group's start has been found.
  bool joining_ = false;  ///< The answer to `join` waits for the settlements that came with it.
  bool leaving_ = false;  ///< The consumer has asked to leave.
  std::int64_t heardMs_;
  Alarm silence_;
  Alarm departure_;
};

}  // namespace gantry::broker
