#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "server/model/defaults.h"
#include "server/model/quota.h"
#include "wire/rules.h"

namespace gantry::broker {

enum class FlushMode {
  kSync,   ///< Acknowledge once the disk has the record.
  kAsync,  ///< Acknowledge once the kernel has it: a power cut can lose the last flushInterval.
};

struct Options {
  std::filesystem::path dataDirectory = "gantry-data";
  /// Letters, digits, `_`, `-` and `.`. Recall handles and transaction ids end in it.
  std::string brokerName = "broker-a";

  FlushMode flushMode = FlushMode::kSync;
  std::chrono::milliseconds flushInterval{500};
  std::uint64_t segmentBytes = 1 << 30;  ///< 4 KiB to 2 GiB.
  std::chrono::milliseconds retention = std::chrono::hours(72);
  /// For each topic that does not say: whether retention drops what groups have not finished.
  bool expireUnfinished = false;
  /// Sends are refused while the disk has less free. The rest keeps consumers going.
  std::uint64_t diskReservedBytes = 256 << 20;
  /// How much log a restart has to replay. With many thousands of queues, up to four times this.
  std::uint64_t checkpointBytes = 256 << 20;
  /// Readers that are this far from the log's end are sent to a slave, if there is one for that.
  std::uint64_t slaveReadBehindBytes = std::uint64_t{4} << 30;
  /// How many threads may share the copying of large deliveries with the broker's own.
  std::uint32_t readThreads = 0;

  bool autoCreateTopics = true;
  bool autoCreateGroups = true;
  bool traceTopic = false;                                ///< Store the events that clients report.
  std::uint32_t defaultQueues = 8;                        ///< 1 to 65,536.
  std::size_t maxBodyBytes = wire::kDefaultMaxBodyBytes;  ///< Up to wire::kLargestBodyBytes.
  /// Not empty, and none over wire::kMaxDelay.
  std::vector<std::chrono::milliseconds> delayLevels = defaultDelayLevels();

  std::chrono::milliseconds transactionTimeout{6000};  ///< Before the first check.
  std::chrono::milliseconds transactionCheckInterval{30000};
  std::uint32_t transactionCheckMax = 15;

  Quota topicQuota;  ///< For each topic that has none of its own.

  std::uint32_t maxTopics = 100'000;  ///< Not counting the groups' retries and dead letters.
  std::uint32_t maxGroups = 100'000;
  std::uint64_t maxQueues = 1'000'000;  ///< Of all topics together.
  std::uint64_t maxOpenTransactions = 1'000'000;
  /// Pairs of a group and a topic that it consumes, and the queues of all those pairs.
  std::uint64_t maxSubscriptions = 250'000;
  std::uint64_t maxSubscribedQueues = 5'000'000;
  /// Members that call Receive. They outlast their calls, so no limit of a protocol covers them.
  std::uint64_t maxPollingMembers = 200'000;
  std::uint64_t maxWaitingReadBytes = 256 << 20;  ///< The memory of Read calls that wait.
  /// The memory for all groups' leases, and for the messages that they have looked at and not lent.
  std::uint64_t maxWindowBytes = 256 << 20;
  std::uint64_t maxFilterBytes = 128 << 20;  ///< The memory for all groups' compiled filters.
  std::uint64_t maxMemberBytes = 256 << 20;  ///< The memory for all groups' members.
  /// The memory for producers that can be asked about transactions, and for the lines in which due
  /// transactions wait for them.
  std::uint64_t maxProducerGroupBytes = 512 << 20;
  /// The memory for the views that a replay builds while the disk has no room for them.
  std::uint64_t maxUnsavedReplayBytes = 256 << 20;
};

}  // namespace gantry::broker
