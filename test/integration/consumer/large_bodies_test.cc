// Bodies that are small on the wire can be large once expanded, so each call gets only so many
// bytes.

#include <gantry/pull_consumer.h>
#include <gantry/simple_consumer.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "test/integration/consumer/fixture.h"

namespace gantry::testing {
namespace {

class LargeBodiesTest : public ConsumerTest {
 protected:
  static constexpr std::size_t kBodies = 10;
  static constexpr std::size_t kMostAtOnce = 4;

  void SetUp() override {
    createTopic(1);
    ProducerOptions compressing = producerOptions(broker);
    compressing.compression = Compression::kZstd;
    producer = startProducer(compressing);
    send(Bodies(kBodies, std::string(4 << 20, 'x')));
  }

  /// Calls `take` until it has returned all, and returns the most that came at once.
  template <typename Take>
  static std::size_t largestOf(const Take& take) {
    std::size_t total = 0;
    std::size_t largest = 0;
    while (total < kBodies) {
      const Result<std::vector<ReceivedMessage>> messages = take();
      if (!messages || messages->empty()) return 0;
      for (const ReceivedMessage& message : *messages) {
        EXPECT_EQ(message.offset(), total++);
        EXPECT_EQ(message.attempt(), 1);
      }
      largest = std::max(largest, messages->size());
    }
    return largest;
  }
};

TEST_F(LargeBodiesTest, AListenersBatchIsBoundedInBytes) {
  std::mutex mutex;
  std::size_t largest = 0;
  const auto consumer = start(
      options(),
      concurrentlyInBatches(256, [&](const std::vector<ReceivedMessage>& batch, ConsumeContext&) {
        const std::lock_guard lock(mutex);
        largest = std::max(largest, batch.size());
        return ConsumeStatus::kSuccess;
      }));
  awaitNoLag();
  const std::lock_guard lock(mutex);
  EXPECT_EQ(largest, kMostAtOnce);
}

TEST_F(LargeBodiesTest, APollIsBoundedInBytes) {
  DefaultLitePullConsumer subscribed(options<PullConsumerOptions>());
  subscribed.subscribe("orders");
  ASSERT_OK(subscribed.start());
  EXPECT_EQ(largestOf([&] { return subscribed.poll(kPatience); }), kMostAtOnce);

  DefaultLitePullConsumer assigned(options<PullConsumerOptions>("audit"));
  ASSERT_OK(assigned.start());
  ASSERT_OK(assigned.assign({MessageQueue{"orders", 0}}));
  EXPECT_EQ(largestOf([&] { return assigned.poll(kPatience); }), kMostAtOnce);
}

TEST_F(LargeBodiesTest, AReceiveIsBoundedInBytes) {
  SimpleConsumer consumer(options<SimpleConsumerOptions>());
  consumer.subscribe("orders");
  ASSERT_OK(consumer.start());
  EXPECT_EQ(largestOf([&] { return consumer.receive(32, kPatience); }), kMostAtOnce);
}

}  // namespace
}  // namespace gantry::testing
