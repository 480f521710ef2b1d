#pragma once

#include <memory>

#include "server/broker/context.h"
#include "server/broker/produce/transactions.h"

namespace gantry::broker {

/// The broker's end of `TransactionService.Checks`.
class CheckStream : public StreamHandler<v1::ChecksRequest> {
 public:
  CheckStream(const BrokerContext& context, Transactions& transactions,
              std::shared_ptr<StreamWriter<v1::ChecksResponse>> peer, Actor actor);

  void read(const v1::ChecksRequest& request) override;
  void drained() override { peer_->close(); }

 private:
  Status enlist(const v1::ChecksRequest::Register& request);
  void end(const Error& error);

  const BrokerContext& context_;
  Transactions& transactions_;
  std::shared_ptr<StreamWriter<v1::ChecksResponse>> peer_;
  Actor actor_;
  Enlistment enlistment_;
  Alarm silence_;
  bool ended_ = false;
};

}  // namespace gantry::broker
