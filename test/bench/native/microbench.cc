// What the broker's thread spends on a message in each of its hot pieces. An item is a message.

#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <cstdlib>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/broker/broker.h"
#include "server/broker/journal/journal.h"
#include "server/broker/journal/replicated_log.h"
#include "server/broker/state/key_index.h"
#include "server/broker/state/queue_index.h"
#include "server/filter/filter.h"
#include "server/store/commit_log.h"
#include "test/support/store/faulty_file_system.h"
#include "test/support/store/memory_view_disk.h"
#include "testing/src/temporary_directory.h"
#include "wire/message_view.h"

namespace gantry::bench {
namespace {

constexpr std::size_t kBatchMessages = 256;
/// About as many as the indexes take between two checkpoints.
constexpr std::uint64_t kIndexedMessages = 400'000;
constexpr std::uint32_t kEntryBytes = 200;

/// Google Benchmark's own errors leave the exit status at 0.
void require(bool holds, std::string_view otherwise) {
  if (holds) return;
  fmt::print(stderr, "microbench: {}\n", otherwise);
  std::_Exit(1);
}

void require(const Status& status) { require(status.ok(), status ? "" : status.error().message()); }

template <typename Value>
Value valueOf(Result<Value> result) {
  require(result.status());
  return *std::move(result);
}

/// Like those of `gantry bench stream --amounts`, but every other one has another tag.
v1::Message numbered(std::size_t number, std::size_t bodyBytes) {
  v1::Message message;
  message.set_id(fmt::format("{:032X}", number));
  message.set_body(std::string(bodyBytes, 'x'));
  message.set_tag(number % 2 == 0 ? "paid" : "placed");
  message.add_keys(std::to_string(number));
  v1::Property& amount = *message.add_properties();
  amount.set_name("amount");
  amount.set_value(std::to_string(number % 100));
  return message;
}

std::vector<std::string> encodedMessages(std::size_t count, std::size_t bodyBytes) {
  std::vector<std::string> encoded(count);
  for (std::size_t i = 0; i < count; ++i) encoded[i] = numbered(i, bodyBytes).SerializeAsString();
  return encoded;
}

/// Frames, checksums and copies a batch into the commit log. The write is another thread's.
void append(benchmark::State& state) {
  const testing::TemporaryDirectory directory;
  const auto log =
      valueOf(store::CommitLog::open(store::posixFileSystem(), {.directory = directory.path()}));
  require(log->recover(log->begin(), [](const store::RecordView&) { return Status(); }));
  const std::vector<std::string> messages = encodedMessages(kBatchMessages, state.range(0));
  std::vector<store::Entry> entries(kBatchMessages);
  for (std::size_t i = 0; i < entries.size(); ++i) entries[i].message = messages[i];
  while (state.KeepRunning()) {
    log->append(/*timeMs=*/1, "change", entries);
    state.PauseTiming();
    require(log->write());
    state.ResumeTiming();
  }
  const std::int64_t appended = state.iterations() * kBatchMessages;
  require(std::cmp_greater(log->written() - log->begin(), appended * state.range(0)),
          "the log is too short");
  state.SetItemsProcessed(appended);
}
// A fixed count bounds what goes to the disk.
BENCHMARK(append)->ArgName("body")->Arg(128)->Arg(1024)->Iterations(1000);

/// Indexes messages that go to each queue in turn, and hands the chunks to the views.
void indexQueues(benchmark::State& state) {
  testing::MemoryViewDisk disk;
  const auto count = static_cast<std::uint32_t>(state.range(0));
  while (state.KeepRunning()) {
    store::ViewStore views(disk);
    std::vector<broker::QueueIndex> queues;
    queues.reserve(count);
    for (std::uint32_t queue = 0; queue < count; ++queue) queues.emplace_back(views, 1, queue);
    for (std::uint64_t number = 0; number < kIndexedMessages; ++number) {
      queues[number % count].append({.logOffset = number * kEntryBytes, .size = kEntryBytes});
    }
    for (broker::QueueIndex& queue : queues) queue.spill();
    require(queues[1].read(0, 1).at(0).logOffset == kEntryBytes, "a queue's entry is wrong");
  }
  state.SetItemsProcessed(state.iterations() * kIndexedMessages);
}
BENCHMARK(indexQueues)->ArgName("queues")->Arg(8)->Arg(50'000)->Unit(benchmark::kMillisecond);

/// Hashes and indexes one key of each message, and hands the runs to the views.
void indexKeys(benchmark::State& state) {
  using broker::KeyIndex;
  testing::MemoryViewDisk disk;
  std::vector<std::string> keys(kIndexedMessages);
  for (std::size_t number = 0; number < keys.size(); ++number)
    keys[number] = std::to_string(number);
  const KeyIndex::Scope all{.segments = {store::LogOffset{}},
                            .topicsBelow = 1,
                            .wants = [](const KeyIndex::Hit&) { return true; },
                            .max = 2};
  while (state.KeepRunning()) {
    store::ViewStore views(disk);
    KeyIndex index(views);
    store::Location location{.size = kEntryBytes};
    for (const std::string& key : keys) {
      index.add(KeyIndex::hash(KeyIndex::Field::kKey, key), {.location = location});
      location.offset = location.end();
    }
    index.spill();
    const auto search = index.search(KeyIndex::hash(KeyIndex::Field::kKey, keys.back()), all);
    require(valueOf(search()).size() == 1, "a key is not found once");
  }
  state.SetItemsProcessed(state.iterations() * kIndexedMessages);
}
BENCHMARK(indexKeys)->Unit(benchmark::kMillisecond);

/// Parses each message and tests it, with a filter that takes half.
void runFilter(benchmark::State& state, const v1::Filter& source) {
  const auto compiled = valueOf(filter::Filter::compile(source));
  const std::vector<std::string> messages = encodedMessages(200, 1024);
  while (state.KeepRunning()) {
    std::size_t matches = 0;
    for (const std::string& encoded : messages) {
      wire::MessageView message;
      if (wire::parseMessage(encoded, message) && compiled->matches(message)) ++matches;
    }
    require(matches == messages.size() / 2, "the filter did not take half");
  }
  state.SetItemsProcessed(state.iterations() * messages.size());
}

void filterByTag(benchmark::State& state) {
  v1::Filter source;
  source.set_tags("paid || refunded");
  runFilter(state, source);
}
BENCHMARK(filterByTag);

void filterBySql(benchmark::State& state) {
  v1::Filter source;
  source.set_sql("amount >= 50");
  runFilter(state, source);
}
BENCHMARK(filterBySql);

/// The real broker on a disk in memory, with its background work on the caller's thread.
class InlineBroker : private Background {
 public:
  InlineBroker()
      : broker_(valueOf(broker::Broker::open({.dataDirectory = "/data", .diskReservedBytes = 0},
                                             {files_, views_, clock_, *this, /*seed=*/1}))) {
    broker_->replica().log().lead(v1::Epoch());
    broker_->replica().setMode(broker::ServingMode::kMaster, "");
    rest();
  }

  broker::Broker* operator->() { return broker_.get(); }

  /// Runs until nothing is left to do without time passing.
  void rest() {
    while (broker_->poll() == 0 || !tasks_.empty()) {
      for (const std::function<void()>& task : std::exchange(tasks_, {})) task();
    }
    require(broker_->health());
  }

 private:
  void run(Urgency /*urgency*/, std::function<void()> work, std::function<void()> then) override {
    tasks_.push_back(std::move(work));
    tasks_.push_back(std::move(then));
  }
  [[nodiscard]] bool busy() const override { return !tasks_.empty(); }

  testing::FaultyFileSystem files_{/*seed=*/1};
  testing::MemoryViewDisk views_;
  SystemClock clock_;
  std::vector<std::function<void()>> tasks_;
  std::unique_ptr<broker::Broker> broker_;
};

/// The client's end of a Subscribe stream. It drafts an acknowledgement of all that it is given.
struct Acknowledger final : StreamWriter<v1::SubscribeResponse> {
  void write(v1::SubscribeResponse response) override {
    require(!response.has_error(), response.error().message());
    if (!response.has_delivery()) return;
    const v1::Delivery& delivery = response.delivery();
    const std::string_view first = wire::splitBatch(delivery.batch(), 1).value().at(0);
    v1::Settlement& settlement = *draft.mutable_settle()->add_settlements();
    settlement.set_lane(delivery.lane());
    settlement.set_lease(delivery.lease());
    settlement.set_offset(wire::parseStored(first).value().offset);
    settlement.set_count(delivery.attempts_size());
  }
  [[nodiscard]] bool backlogged() const override { return false; }
  void close() override {}

  v1::SubscribeRequest draft;
};

/// A new group's member leases, reads and acknowledges a backlog of 128 B bodies.
void lease(benchmark::State& state) {
  constexpr std::size_t kBatches = 64;
  const auto accepted = [](const auto& reply) {
    require(!reply.has_error(), reply.error().message());
  };
  InlineBroker broker;
  v1::SendRequest batch;
  batch.set_topic("topic");
  for (std::size_t i = 0; i < kBatchMessages; ++i) *batch.add_messages() = numbered(i, 128);
  for (std::size_t i = 0; i < kBatches; ++i) broker->send(batch, accepted);
  broker.rest();

  v1::NameRequest group;
  group.set_name("group");
  v1::SubscribeRequest join;
  join.mutable_join()->mutable_credit()->set_messages(state.range(0));
  v1::Membership& membership = *join.mutable_join()->mutable_membership();
  membership.set_group(group.name());
  membership.set_topic(batch.topic());
  membership.set_member("member");
  membership.mutable_start()->set_first(true);
  while (state.KeepRunning()) {
    const auto member = std::make_shared<Acknowledger>();
    auto stream = broker->subscribe(member);
    for (v1::SubscribeRequest next = join; next.ByteSizeLong() > 0;
         next = std::exchange(member->draft, {})) {
      stream->read(next);
      broker.rest();
    }
    state.PauseTiming();
    std::optional<std::uint64_t> lag;
    broker->describeGroup(group, [&](const v1::GroupResponse& reply) {
      lag = reply.group().subscriptions().at(0).lag();
    });
    stream.reset();
    broker->deleteGroup(group, accepted);
    broker.rest();
    require(lag == 0U, "the group has not finished the backlog");
    state.ResumeTiming();
  }
  state.SetItemsProcessed(state.iterations() * kBatches * kBatchMessages);
}
BENCHMARK(lease)->ArgName("credit")->Arg(1)->Arg(1024)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace gantry::bench
