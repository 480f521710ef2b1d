#pragma once

#include <gantry/admin.h>
#include <gantry/message.h>
#include <gantry/producer.h>
#include <gantry/result.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "server/cli/bench/workloads.h"

/// What the workloads share.
namespace gantry::cli::bench {

using Clock = std::chrono::steady_clock;

/// How long a broker under full load may leave a request unanswered.
inline constexpr std::chrono::seconds kPatience{60};

/// With Job::amounts, the property `amount` counts from 0 to just below this, over and over.
inline constexpr std::uint64_t kAmounts = 100;

/// Hands out a job's messages, with random bodies, a tag and a key, reusing a few buffers.
class MessageSource {
 public:
  /// Each of a job's threads has a source, and passes its own number.
  explicit MessageSource(const Job& job, std::size_t thread = 0);

  /// The message whose key is `number`. A later call may change it.
  Message& numbered(std::uint64_t number);

 private:
  bool amounts_;
  std::vector<Message> messages_;
};

ProducerOptions producerOptions(const Job& job);
AdminClient adminClient(const Job& job);

/// Creates the job's topic unless it exists, and describes it.
Result<TopicInfo> openTopic(AdminClient& admin, const Job& job);
/// How many messages have ever been put in the topic's queues.
std::uint64_t storedEver(const TopicInfo& topic);

/// `what` is a plural, such as "messages stored".
Status expectCount(std::string_view what, std::uint64_t expected, std::uint64_t found);

}  // namespace gantry::cli::bench
