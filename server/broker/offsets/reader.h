#pragma once

#include <absl/container/btree_set.h>

#include <cstdint>
#include <map>
#include <memory>
#include <tuple>

#include "server/broker/catalog.h"
#include "server/broker/context.h"
#include "server/broker/offsets/start_seek.h"

namespace gantry::broker {

/// Serves reads by offset, which leave no trace in the log.
class Reader {
 public:
  Reader(const BrokerContext& context, Catalog& catalog);
  ~Reader();

  void read(const v1::ReadRequest& request, CallerGone gone, Reply<v1::ReadResponse> reply);
  void getOffsets(const v1::GetOffsetsRequest& request, Reply<v1::GetOffsetsResponse> reply);
  /// The queue has new messages.
  void wake(std::uint32_t topic, std::uint32_t queue);
  /// The topic has been deleted.
  void wake(std::uint32_t topic);

 private:
  struct Call;
  using Key = std::pair<std::uint32_t, std::uint64_t>;  ///< Topic, then order of arrival.

  Status start(const v1::ReadRequest& request, CallerGone gone, Reply<v1::ReadResponse>& reply);
  Result<v1::GetOffsetsResponse> offsets(const v1::GetOffsetsRequest& request,
                                         const StartSeek& seek);
  /// Whether calls of this much more memory may wait.
  bool hasRoom(std::size_t bytes);
  void attempt(Key key, Slice& slice);
  /// Answers with `outcome` if it is a failure, and otherwise with what the call has found.
  void finish(Key key, const Status& outcome = {});

  const BrokerContext& context_;
  Catalog& catalog_;
  std::map<Key, std::unique_ptr<Call>> calls_;
  /// Topic, queue and order of arrival, for each queue of the calls that have had to wait.
  absl::btree_set<std::tuple<std::uint32_t, std::uint32_t, std::uint64_t>> watches_;
  std::uint64_t arrivals_ = 0;
  std::size_t callBytes_ = 0;
  std::int64_t nextSweepMs_ = 0;
  SeekQueue seeks_;
};

}  // namespace gantry::broker
