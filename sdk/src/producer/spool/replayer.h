#pragma once

#include <deque>
#include <map>
#include <string>

#include "sdk/src/producer/spool/drain.h"
#include "sdk/src/runtime/runtime.h"

namespace gantry::sdk {

/// Has the brokers store each batch of one backlog, once.
///
/// A batch is sent only under a ticket that is on disk. So whatever is sent again after a crash
/// goes to the same broker group under the same number, and that group knows whether it has it.
class Replayer final : public Drain {
 public:
  using Drain::Drain;

  Result<bool> step() override;

 private:
  /// The tickets of one epoch, while they are handed out.
  struct Plan {
    struct Topic {
      TopicLayout layout;
      std::optional<std::uint32_t> anyGroup;  ///< For the messages that may go anywhere.
      /// By group: the newest request, and the size of its messages.
      std::map<std::uint32_t, std::pair<SpooledBatch*, std::size_t>> newest;
    };
    std::deque<SpooledBatch> requests;
    std::map<std::string, Topic> topics;
    std::map<std::string, std::uint64_t> numbers;  ///< By broker.
  };

  Status plan();
  /// Fails if the batch has to wait.
  Status addToPlan(SpooledBatch& batch, Plan& plan);
  Result<std::uint32_t> findAnsweringGroup(const TopicLayout& layout);
  void addRequest(SpooledBatch piece, std::uint32_t group, Plan& plan);
  Result<bool> deliver();
  Error onTrouble(const Error& error);
  Result<bool> onRefusal(const v1::SendResponse& response);
  /// Drops the tickets of the first batch, which is known not to be stored, and of later batches
  /// with its producer id.
  void voidTickets();

  const std::uint64_t producerId_ = setup.router.runtime().randomNumber() | 1;
  std::uint32_t epoch_ = 0;

  bool firstInDoubt_ = false;  ///< A try of the first batch has gone unanswered.
  std::uint32_t turn_ = setup.router.runtime().randomNumber();
};

}  // namespace gantry::sdk
