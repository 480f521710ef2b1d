#include <stdexcept>

#include "server/broker/journal/journal.h"
#include "server/broker/state/view_key.h"
#include "server/store/extent.h"
#include "test/support/group/wire.h"

namespace gantry::testing {
namespace {
constexpr std::int64_t kSwapTimeoutMs = 1000;
constexpr int kMaxExitsForViews = 2;
}  // namespace

class SimulatedGroup::Replica::OwnLink : public Link {
 public:
  explicit OwnLink(std::shared_ptr<Wire> wire) : wire_(std::move(wire)) {}
  ~OwnLink() override { wire_->slave = nullptr; }
  void write(v1::FollowRequest request) override { wire_->requests.push_back(std::move(request)); }

 private:
  std::shared_ptr<Wire> wire_;
};

SimulatedGroup::Replica::Replica(SimulatedGroup& group, std::string name, ha::Role role)
    : address(std::move(name)), group_(group) {
  brokerOptions.dataDirectory = "/data";
  brokerOptions.diskReservedBytes = 0;
  brokerOptions.defaultQueues = 1;
  brokerOptions.segmentBytes = 4096;
  brokerOptions.checkpointBytes = 6000;
  options.role = role;
  wipe();
}

void SimulatedGroup::Replica::wipe() {
  disk_ = std::make_unique<Disk>(group_.random_());
  disk_->files.duringSync([this] { letOthersRun(); });
  // The id of a log decides its checksums, so it too must come from the seed.
  const Status made =
      store::CommitLog::startOver(disk_->files, logDirectory(), group_.random_() | 1, {});
  if (!made) fail(made.error());
}

void SimulatedGroup::Replica::flipBit(const std::string& file, std::uint64_t position) {
  disk_->files.flipBit(logDirectory() / file, position);
  disk_->logDamaged = true;
}

void SimulatedGroup::Replica::damageViews(bool sparesCheckpoint) {
  disk_->views.setDamaged(true, sparesCheckpoint ? broker::viewKey(broker::View::kCheckpoint) : "");
  disk_->viewsWereDamaged = true;
  disk_->exitsForViews = 0;
}

void SimulatedGroup::Replica::deleteViews() {
  store::ExtentFile extent(disk_->files, store::extentPath(brokerOptions.dataDirectory));
  if (const Status removed = extent.remove(); !removed) return fail(removed.error());
  if (const Status cleared = disk_->views.clear(); !cleared) fail(cleared.error());
}

void SimulatedGroup::Replica::start() {
  auto opened = broker::Broker::openReplica(
      brokerOptions, {disk_->files, disk_->views, *this, *this, group_.random_()});
  if (!opened) return fail(opened.error());
  disk_->viewsWereDamaged = viewsDamaged();
  broker_ = std::move(*opened);
  broker_->replica().whenInterrupted([this] { group_.dropCalls(*this); });
  auto started = ha::Node::start(
      options, {.broker = *broker_,
                .files = disk_->files,
                .background = *this,
                .network = *this,
                .coordinator = group_.elects_ ? static_cast<Coordinator*>(this) : nullptr,
                .hasNameServers = true,
                .address = address,
                .seed = group_.random_()});
  if (!started) return fail(started.error());
  node_ = std::move(*started);
  poll();
}

void SimulatedGroup::Replica::fail(const Error& cause) {
  const bool corrupt = cause.code() == ErrorCode::kCorruption;
  // Damaged views may end a process, but must not end each one after it.
  const bool explained =
      disk_->files.failed() || (corrupt && disk_->logDamaged) ||
      (corrupt && disk_->viewsWereDamaged && ++disk_->exitsForViews <= kMaxExitsForViews);
  if (!explained) {
    const bool repeated = disk_->exitsForViews > kMaxExitsForViews;
    throw std::runtime_error(address + (repeated ? " keeps failing: " : " has failed: ") +
                             cause.message());
  }
  group_.below(2) == 0 && mayLosePower ? cutPower() : kill();
}

void SimulatedGroup::Replica::kill() {
  group_.dropCalls(*this);
  for (const auto& wire : group_.wires_) {
    if (wire->master != this || !wire->handler) continue;
    wire->handler.reset();
    wire->responses.resize(group_.random_() % (wire->responses.size() + 1));
    wire->closed = true;
  }
  tasks_.clear();
  node_.reset();
  broker_.reset();
  disk_->files.restartProcess();
  presence_.reset();
  swapDone_ = nullptr;
  seenRevision_ = -1;
  news_.reset();
  seenReplicas_.clear();
  excursion = {};
  frozen = failing_ = false;
}

void SimulatedGroup::Replica::cutPower() {
  kill();
  disk_->files.powerCycle();
  ++bootId_;
}

void SimulatedGroup::Replica::stop() {
  frozen = false;
  node_->leave();
  poll();
  if (!group_.runUntil([&] { return !up() || (node_->left() && tasks_.empty()); })) {
    throw std::runtime_error("the replica does not stop");
  }
  if (!up()) return;
  if (presence_ && group_.leases_.erase(presence_->id()) > 0) ++group_.etcdRevision_;
  group_.dropCalls(*this);
  const Status closed = node_->close();
  closed ? kill() : fail(closed.error());
}

void SimulatedGroup::Replica::poll() {
  if (!up()) return;
  pollDueMs_ = group_.steadyMs_ + std::min<std::int64_t>(node_->poll(), 1000);
  group_.onPoll(*this);
  failing_ = !node_->health();
  if (failing_ && !working_) fail(Error(node_->health().error()));
}

void SimulatedGroup::Replica::listEvents(std::vector<Event>& events) {
  const auto add = [&](auto event) {
    events.emplace_back([this, event] {
      event();
      poll();
    });
  };
  if (!tasks_.empty() && !diskHung && !working_) {
    for (std::size_t i = 0; i < tasks_.size(); ++i) {
      if (tasks_[i].readyMs <= steadyMs()) add([this, i] { stepTask(i); });
    }
  }
  if (pollDueMs_ <= steadyMs()) add([] {});
  if (!group_.elects_ || node_->left()) return;
  const std::int64_t revision = reachesEtcd ? group_.etcdRevision_ : 0;
  if (!news_ && seenRevision_ != revision) {
    news_ = {revision, reachesEtcd ? std::optional(group_.view()) : std::nullopt,
             steadyMs() + upTo(packetDelay)};
  }
  if (news_ && news_->arrivalMs <= steadyMs()) {
    add([this] {
      seenRevision_ = news_->revision;
      node_->sawView(std::exchange(news_, std::nullopt)->view);
    });
  } else if (!news_ && swapDone_ && swapDoneMs_ <= steadyMs()) {
    add([this] { std::exchange(swapDone_, nullptr)(); });
  }
}

std::int64_t SimulatedGroup::Replica::upTo(Milliseconds limit) const {
  return static_cast<std::int64_t>(group_.below(limit.count() + 1));
}

void SimulatedGroup::Replica::run(Urgency /*urgency*/, std::function<void()> work,
                                  std::function<void()> then) {
  tasks_.push_back({std::move(work), std::move(then), steadyMs() + upTo(diskDelay)});
}

void SimulatedGroup::Replica::stepTask(std::size_t index) {
  const auto task = tasks_.begin() + static_cast<std::ptrdiff_t>(index);
  if (task->work) {
    working_ = true;
    std::exchange(task->work, nullptr)();
    working_ = false;
    return;
  }
  const std::function<void()> then = std::move(task->then);
  tasks_.erase(task);
  then();
}

// A real sync runs beside the broker's thread, which sees what is written and not yet durable.
void SimulatedGroup::Replica::letOthersRun() {
  if (!working_ || std::exchange(syncing_, true)) return;
  if (group_.below(4) == 0) {
    poll();
    for (auto steps = group_.below(24); steps > 0; --steps) group_.step();
  }
  syncing_ = false;
}

std::unique_ptr<ha::Network::Link> SimulatedGroup::Replica::dial(const std::string& to,
                                                                 Handlers handlers) {
  const auto wire = group_.wires_.emplace_back(std::make_shared<Wire>());
  wire->slave = this;
  wire->handlers = std::move(handlers);
  for (const auto& replica : group_.replicas_) {
    if (replica->address == to) wire->master = replica.get();
  }
  return std::make_unique<OwnLink>(wire);
}

void SimulatedGroup::Replica::announce(const v1::Presence& presence) { presence_ = presence; }

void SimulatedGroup::Replica::swap(std::int64_t revision, const v1::Roster& roster,
                                   std::function<void()> done) {
  const std::int64_t delayMs = upTo(swapDelay);
  if (reachesEtcd) group_.swaps_.insert({steadyMs() + delayMs, {revision, roster}});
  if (reachesEtcd && packetDelay > Milliseconds()) {
    group_.swaps_.insert({steadyMs() + delayMs + upTo(packetDelay), {revision, roster}});
  }
  swapDone_ = std::move(done);
  swapDoneMs_ = group_.steadyMs_ + std::min(delayMs + kStrideMs, kSwapTimeoutMs);
}

v1::DescribeReplicaResponse SimulatedGroup::Replica::describe() {
  v1::DescribeReplicaResponse description;
  node_->describeReplica({}, [&](auto given) { description = std::move(given); });
  return description;
}

std::vector<std::string> SimulatedGroup::Replica::visible() {
  std::vector<std::string> ids;
  v1::ReadRequest request;
  request.set_topic("t");
  request.set_max_messages(1024);
  request.add_from();
  while (up()) {
    const auto response = std::make_shared<std::optional<v1::ReadResponse>>();
    broker_->read(
        request, [] { return false; }, [response](auto given) { *response = std::move(given); });
    poll();
    const std::int64_t endMs = group_.steadyMs_ + 200;
    group_.runUntil([&] { return response->has_value() || group_.steadyMs_ >= endMs; });
    v1::StoredBatch batch;
    if (!*response || !batch.ParseFromString((*response)->batch()) || batch.messages().empty())
      break;
    for (const v1::StoredMessage& stored : batch.messages()) ids.push_back(stored.message().id());
    *request.mutable_from() = (*response)->next();
  }
  return ids;
}

}  // namespace gantry::testing
