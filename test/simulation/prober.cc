#include "test/simulation/prober.h"

#include "test/simulation/verdict.h"

namespace gantry::simulation {
namespace {

v1::SendRequest probeOf(std::string id, std::size_t bodyBytes) {
  v1::SendRequest request;
  request.set_topic(kProbeTopic);
  v1::Message& message = *request.add_messages();
  message.set_id(std::move(id));
  message.set_body(std::string(bodyBytes, 'p'));
  return request;
}

}  // namespace

void DedupProber::probe() {
  world_.group.after(200 + world_.below(600), [this] { probe(); });
  const auto answer = std::exchange(answer_, nullptr);
  if (answer && *answer && !(*answer)->has_error()) judge((*answer)->receipts(0));
  Replica* master = world_.group.master();
  if (master == nullptr || world_.calm) return;
  // A master that finds the log ahead cannot tell how long ago its last record was written.
  const std::uint64_t epoch = master->node().replica().epoch();
  if (std::exchange(epoch_, epoch) != epoch && world_.calendars.steppedBack()) storedByMs_.clear();
  v1::SendRequest request = probeOf(std::to_string(++probes_), 10);
  request.mutable_messages(0)->set_dedup_key("probe");
  sentMs_ = world_.group.trueTimeMs();
  answer_ = master->begin(&broker::Broker::send, request);
}

void DedupProber::judge(const v1::Receipt& receipt) {
  const auto first = storedByMs_.try_emplace(receipt.message_id(), world_.group.trueTimeMs()).first;
  if (!receipt.duplicate()) return;
  count("duplicates within their window");
  require(sentMs_ - first->second <= kWindowMs + world_.calendars.spreadMs(),
          "a send was taken for a duplicate {} ms into a dedup window of {} ms",
          sentMs_ - first->second, kWindowMs);
}

std::string sendProbe(World& world, std::size_t bodyBytes) {
  Replica* master = world.group.master();
  if (master == nullptr) return "there is no master";
  const auto answer = master->begin(&broker::Broker::send, probeOf("probe", bodyBytes));
  const std::int64_t deadlineMs = world.group.steadyMs() + Network::kTimeoutMs;
  world.group.runUntil([&] { return *answer || world.group.steadyMs() >= deadlineMs; });
  return *answer ? (*answer)->error().message() : "the master does not answer a send";
}

}  // namespace gantry::simulation
