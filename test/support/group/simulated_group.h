#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "server/ha/node.h"
#include "test/support/store/faulty_file_system.h"
#include "test/support/store/memory_view_disk.h"

namespace gantry::testing {

/// A broker group of real nodes in one thread, with a simulated clock, disks, network, name service
/// and etcd. A seed decides the order of all that can happen at one time.
class SimulatedGroup {
 public:
  class Replica;
  using Milliseconds = std::chrono::milliseconds;
  using Event = std::function<void()>;

  /// With no roles, `electors` replicas elect their master. None is started.
  explicit SimulatedGroup(std::uint64_t seed, const std::vector<ha::Role>& roles = {},
                          std::size_t electors = 3);
  ~SimulatedGroup();

  Replica& operator[](std::size_t index) { return *replicas_[index]; }
  [[nodiscard]] std::size_t size() const { return replicas_.size(); }
  void startAll();

  /// One event, or a few milliseconds if there is none.
  void step();
  void run(Milliseconds length);
  /// Returns whether it came true within a simulated minute.
  bool runUntil(const std::function<bool()>& condition);
  /// Makes `event` one of those that can happen once `delayMs` have passed.
  void after(std::int64_t delayMs, Event event);
  /// Time passes that steady clocks do not count, as when machines are suspended.
  void skipCalendar(Milliseconds by) { skipped_ += by; }
  [[nodiscard]] Milliseconds skipped() const { return skipped_; }
  /// What a calendar shows that is right.
  [[nodiscard]] std::int64_t trueTimeMs() const {
    return 1'800'000'000'000 + steadyMs_ + skipped_.count();
  }
  [[nodiscard]] std::int64_t steadyMs() const { return steadyMs_; }
  /// From 0 to `bound` - 1, by the seed.
  std::uint64_t below(std::uint64_t bound) { return random_() % bound; }

  /// The running master with the highest epoch, or null.
  Replica* master();
  /// Waits for a master that has this many slaves in sync. Throws if there is none.
  Replica& awaitMaster(std::size_t slavesInSync);

  /// Nothing passes between the two, and neither is told.
  void cut(const Replica& one, const Replica& other);
  void heal();
  void wipeEtcd();
  void backUpEtcd();
  /// Puts back the roster and the presences of the last backUpEtcd(), or none.
  void restoreEtcd();
  [[nodiscard]] std::uint64_t backedUpEpoch() const {
    return backup_.roster ? backup_.roster->epoch() : 0;
  }
  /// Whether etcd has each replica as in sync, and no swap is on its way that would change that.
  /// All must be up.
  [[nodiscard]] bool etcdHasAllInSync() const;

  /// Runs after each event in a replica.
  std::function<void(Replica&)> onPoll = [](Replica&) {};
  /// Must end all of the clients' calls to the replica, which is interrupted or dies.
  std::function<void(Replica&)> dropCalls = [](Replica&) {};

 private:
  struct Wire;
  struct Lease {
    v1::Presence presence;
    std::int64_t expiryMs = 0;
  };
  struct EtcdBackup {
    std::optional<v1::Roster> roster;
    std::int64_t rosterRevision = 0;
    std::map<std::uint64_t, Lease> leases;
  };

  void listEvents(Wire& wire, std::vector<Event>& events);
  /// The next of a wire's frames, which a bad network may repeat or follow with a pause.
  template <typename Frame>
  Frame transmit(Wire& wire, std::deque<Frame>& frames);
  void passTime();
  void keepLeases();
  void tellOfReplicas();
  [[nodiscard]] ha::Coordinator::View view() const;

  std::mt19937_64 random_;
  const bool elects_;
  std::int64_t steadyMs_ = 1;
  Milliseconds skipped_{0};
  std::multimap<std::int64_t, Event> planned_;
  std::list<std::shared_ptr<Wire>> wires_;
  std::set<std::pair<const Replica*, const Replica*>> cuts_;

  std::optional<v1::Roster> roster_;
  std::int64_t rosterRevision_ = 0;
  std::int64_t etcdRevision_ = 1;
  std::map<std::uint64_t, Lease> leases_;
  /// Swaps on their way to etcd, with the times at which they arrive. They outlive their senders.
  std::multimap<std::int64_t, std::pair<std::int64_t, v1::Roster>> swaps_;
  EtcdBackup backup_;

  std::vector<std::unique_ptr<Replica>> replicas_;
};

class SimulatedGroup::Replica : public Clock,
                                private Background,
                                private ha::Network,
                                private ha::Coordinator {
 public:
  Replica(SimulatedGroup& group, std::string name, ha::Role role);

  /// It stays down if a failing disk or damage keeps it from starting. Any other failure of a
  /// replica, now or later, is thrown, and so is one for a full disk.
  void start();
  void kill();
  void cutPower();
  /// SIGTERM. Returns once it has stopped.
  void stop();
  /// Gives a replica that is down an empty disk.
  void wipe();
  /// Damages the byte at `position` of a file in `commitlog/`.
  void flipBit(const std::string& file, std::uint64_t position);
  /// Says that its log has been damaged through files(), or has been put right.
  void setLogDamaged(bool damaged) { disk_->logDamaged = damaged; }
  /// Reads fail until the views are cleared. With a sound checkpoint, a start may not notice.
  void damageViews(bool sparesCheckpoint = false);
  /// For a replica that is down.
  void deleteViews();

  [[nodiscard]] std::chrono::microseconds calendar() const override {
    return Milliseconds(group_.trueTimeMs()) + calendarLead + excursion;
  }
  [[nodiscard]] std::int64_t steadyMs() const override { return group_.steadyMs_; }
  [[nodiscard]] std::optional<std::chrono::microseconds> sinceBoot() const override {
    return Milliseconds(steadyMs()) + group_.skipped_;
  }
  [[nodiscard]] std::uint64_t bootId() const override { return bootId_; }

  [[nodiscard]] bool up() const { return node_ != nullptr; }
  [[nodiscard]] bool running() const { return up() && !frozen && !hung && !failing_; }
  [[nodiscard]] bool leads() const { return up() && node_->replica().master(); }
  /// Whether a log on this disk has been damaged. It may have healed since.
  [[nodiscard]] bool logDamaged() const { return disk_->logDamaged; }
  [[nodiscard]] bool viewsDamaged() const { return disk_->views.damaged(); }
  [[nodiscard]] store::Path logDirectory() const {
    return brokerOptions.dataDirectory / "commitlog";
  }
  [[nodiscard]] broker::Broker& broker() { return *broker_; }
  [[nodiscard]] ha::Node& node() { return *node_; }
  [[nodiscard]] FaultyFileSystem& files() { return disk_->files; }
  [[nodiscard]] MemoryViewDisk& views() { return disk_->views; }
  v1::DescribeReplicaResponse describe();
  /// The ids of the messages that readers see in queue 0 of topic "t".
  std::vector<std::string> visible();

  /// Call it after anything is done to the broker.
  void poll();
  /// Makes a call. The result is filled in when it is answered.
  template <typename Target, typename Request, typename Response, typename... Actor>
  std::shared_ptr<std::optional<Response>> begin(void (Target::*method)(const Request&,
                                                                        Reply<Response>,
                                                                        const Actor&...),
                                                 const std::type_identity_t<Request>& request) {
    auto response = std::make_shared<std::optional<Response>>();
    const auto reply = [response](Response given) { *response = std::move(given); };
    if constexpr (std::is_same_v<Target, ha::Node>) {
      (*node_.*method)(request, reply);
    } else {
      (*broker_.*method)(request, reply, Actor()...);
    }
    poll();
    return response;
  }
  /// Throws if it is not answered.
  template <typename Target, typename Request, typename Response, typename... Actor>
  Response call(void (Target::*method)(const Request&, Reply<Response>, const Actor&...),
                const std::type_identity_t<Request>& request) {
    const auto response = begin(method, request);
    group_.runUntil([&] { return response->has_value(); });
    return response->value();
  }

  std::string address;  ///< It may change while the replica is down.
  broker::Options brokerOptions;
  ha::Options options;
  bool frozen = false;
  bool hung = false;  ///< Its thread is stuck, and its presence is renewed.
  bool diskHung = false;
  bool reachesEtcd = true;
  bool reachesNameServer = true;
  /// Whether a power cut may follow when a failure ends its process.
  bool mayLosePower = true;
  /// Each swap takes up to this long to reach etcd, which may be after it has timed out.
  Milliseconds swapDelay{0};
  /// Each task of its disk takes up to this long.
  Milliseconds diskDelay{0};
  /// Its packets, and the news from etcd, are held up for as long as this. Some arrive twice.
  Milliseconds packetDelay{0};
  Milliseconds calendarLead{0};
  /// A further lead, which ends with the process.
  Milliseconds excursion{0};

 private:
  friend class SimulatedGroup;
  class OwnLink;
  struct Disk {
    explicit Disk(std::uint64_t seed) : files(seed) {}
    FaultyFileSystem files;
    MemoryViewDisk views{files};
    bool logDamaged = false;
    bool viewsWereDamaged = false;  ///< At any time since the process started.
    int exitsForViews = 0;          ///< Since they were last damaged.
  };
  struct Task {
    std::function<void()> work;
    std::function<void()> then;
    std::int64_t readyMs = 0;
  };
  /// What etcd showed, on its way here.
  struct News {
    std::int64_t revision = 0;
    std::optional<View> view;
    std::int64_t arrivalMs = 0;
  };

  void run(Urgency urgency, std::function<void()> work, std::function<void()> then) override;
  [[nodiscard]] bool busy() const override { return !tasks_.empty(); }
  std::unique_ptr<Link> dial(const std::string& to, Handlers handlers) override;
  void announce(const v1::Presence& presence) override;
  void swap(std::int64_t revision, const v1::Roster& roster, std::function<void()> done) override;

  void listEvents(std::vector<Event>& events);
  void stepTask(std::size_t index);
  void letOthersRun();
  /// Ends the process, if one of its faults explains the failure.
  void fail(const Error& cause);
  [[nodiscard]] std::int64_t upTo(Milliseconds limit) const;

  SimulatedGroup& group_;
  std::unique_ptr<Disk> disk_;
  std::deque<Task> tasks_;
  bool working_ = false;  ///< A task is on the stack.
  bool syncing_ = false;  ///< So is a sync of that task.
  bool failing_ = false;  ///< It is to die once the task has returned.
  std::uint64_t bootId_ = std::hash<std::string>()(address);  ///< A power cut changes it.
  std::int64_t pollDueMs_ = 0;
  std::optional<v1::Presence> presence_;
  std::int64_t seenRevision_ = -1;  ///< Of etcd, or 0 if it was last seen to be out of reach.
  std::optional<News> news_;
  std::function<void()> swapDone_;
  std::int64_t swapDoneMs_ = 0;
  std::string seenReplicas_;
  std::unique_ptr<broker::Broker> broker_;
  std::unique_ptr<ha::Node> node_;
};

}  // namespace gantry::testing
