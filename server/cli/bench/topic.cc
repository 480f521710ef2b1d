#include "server/cli/bench/topic.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <string>

namespace gantry::cli::bench {

MessageSource::MessageSource(const Job& job, std::size_t thread) : amounts_(job.amounts) {
  constexpr std::size_t kDistinctBytes = 1 << 20;
  const std::size_t bytesEach = std::max<std::size_t>(job.bodyBytes, 1024) * job.threads;
  std::mt19937 random(thread);
  messages_.resize(std::max<std::size_t>(1, kDistinctBytes / bytesEach));
  for (Message& message : messages_) {
    std::string body(job.bodyBytes, '\0');
    for (char& byte : body) byte = static_cast<char>(random());
    message.setTopic(job.topic).setBody(std::move(body)).setTag("bench");
  }
}

Message& MessageSource::numbered(std::uint64_t number) {
  Message& message = messages_[number % messages_.size()];
  if (amounts_) message.setProperty("amount", std::to_string(number % kAmounts));
  return message.setKey(std::to_string(number));
}

ProducerOptions producerOptions(const Job& job) {
  ProducerOptions options{job.connection, "gantry-bench"};
  options.requestTimeout = kPatience;
  options.sendTimeout = kPatience;
  return options;
}

AdminClient adminClient(const Job& job) {
  AdminOptions options{job.connection};
  options.requestTimeout = std::chrono::seconds(10);  // Also how soon a wrong address shows.
  return AdminClient(options);
}

Result<TopicInfo> openTopic(AdminClient& admin, const Job& job) {
  const auto created = admin.createTopic(job.topic, {.queues = job.queues});
  // Only an admin may create a topic, but it may exist already.
  if (!created && created.error().code() != ErrorCode::kPermissionDenied) return created.error();
  return admin.describeTopic(job.topic);
}

std::uint64_t storedEver(const TopicInfo& topic) {
  std::uint64_t count = 0;
  for (const TopicInfo::Queue& queue : topic.queues) count += queue.end;
  return count;
}

Status expectCount(std::string_view what, std::uint64_t expected, std::uint64_t found) {
  if (found == expected) return {};
  return Error(ErrorCode::kConflict,
               fmt::format("the run is void: expected {} {}, and the broker reports {}. Use a "
                           "topic that nothing else uses.",
                           expected, what, found));
}

}  // namespace gantry::cli::bench
