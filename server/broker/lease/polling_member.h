#pragma once

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/broker/lease/dispatcher.h"

namespace gantry::broker {

/// A member that calls Receive. It stays one between its calls, until it falls silent.
class PollingMember : public Member {
 public:
  /// `drop` destroys the member. With a loss it must leave its dispatcher first.
  using Drop = std::function<void(std::optional<LeaseTable::Loss>)>;

  PollingMember(Commons& commons, Dispatcher& dispatcher, Drop drop);

  void receive(const v1::ReceiveRequest& request, CallerGone gone,
               Reply<v1::ReceiveResponse> reply);
  void heard();
  /// Answers the waiting calls with no messages.
  void endCalls();

  std::optional<Demand> demand() override;
  void deliver(v1::Delivery delivery) override;
  void delivered() override;
  void expelled(const Error& why) override;
  [[nodiscard]] bool streams() const override { return false; }

 private:
  struct Call {
    std::size_t maxMessages;
    std::int64_t invisibleMs;
    bool onePerKey;
    std::int64_t deadlineMs;
    std::string requestId;
    CallerGone gone;
    Reply<v1::ReceiveResponse> reply;
    v1::ReceiveResponse response;
    std::size_t bytes = 0;
  };

  void noteResponse(const std::string& requestId, std::uint64_t lease);
  void forgetSettledResponses();
  /// While memory is short, a member gets one call or response at a time.
  Status checkRoomForCall();
  void countMemory();
  void releaseLostResponse(const std::string& requestId);
  void answer(const std::function<bool(const Call&)>& ready);
  void checkTime();

  const Commons& commons_;
  const BrokerContext& context_;
  Dispatcher& dispatcher_;
  Drop drop_;
  std::list<Call> calls_;
  /// By request id: the leases of its response. Some may have ended.
  absl::flat_hash_map<std::string, std::vector<std::uint64_t>> responses_;
  Call* filling_ = nullptr;  ///< The call whose demand was stated last.
  std::int64_t heardMs_ = 0;
  Charge memory_;
  Alarm alarm_;
};

/// The text that names one leased message in plain calls.
std::string formatReceipt(std::int32_t lane, std::uint64_t offset, std::uint64_t lease);
/// Fills in which message the settlement is for.
[[nodiscard]] bool parseReceipt(std::string_view receipt, v1::Settlement& settlement);

}  // namespace gantry::broker
