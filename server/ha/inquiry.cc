#include "server/ha/inquiry.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "server/base/logging.h"
#include "server/ha/history.h"

namespace gantry::ha {
namespace {

constexpr std::size_t kMaxAsked = 64;

}  // namespace

void Inquiry::ask(const std::string& address) {
  if (peers_.size() < kMaxAsked && address != context_.address) peers_.try_emplace(address);
}

void Inquiry::poll() {
  if (source_ != nullptr && context_.replicatedLog().flushed() > confirmed_) confirm();
  const std::string* const best = ahead();
  for (auto& [address, peer] : peers_) {
    if (context_.nowMs() < peer.deadlineMs) continue;
    if (peer.link) {
      hangUp(peer);
    } else if (!peer.answer || !peer.answer->hasLog || (source_ == nullptr && &address == best)) {
      dial(address, peer);
    }
  }
}

void Inquiry::dial(const std::string& address, Peer& peer) {
  peer.deadlineMs = context_.nowMs() + context_.options.lagLimit.count();
  peer.link = context_.network.dial(
      address, {.onMessage = [this, &peer](const auto& response) { hear(peer, response); },
                .onClosed = [this, &peer](const std::string& /*why*/) { hangUp(peer); }});
  v1::FollowRequest request;
  *request.mutable_hello() = helloOf(context_, context_.epoch().number());
  request.mutable_hello()->set_inquiry(true);
  peer.link->write(std::move(request));
}

void Inquiry::hear(Peer& peer, const v1::FollowResponse& response) {
  peer.deadlineMs = context_.nowMs() + context_.options.lagLimit.count();
  if (&peer == source_ && response.has_records()) {
    if (!append(response.records()) || context_.log().end() >= peer.answer->lostEnd) hangUp(peer);
    return;
  }
  if (&peer != source_ && response.welcome().epochs_size() > 0) {
    peer.answer = judge(response.welcome());
    const LogOffset end = context_.log().end();
    if (source_ == nullptr && peer.answer->lostEnd > end &&
        context_.replicatedLog().flushed() == end) {
      logWarning(fmt::format("a slave has {} more bytes of this master's log; copying them",
                             peer.answer->lostEnd - end));
      source_ = &peer;
      return confirm();
    }
  } else if (!peer.answer && response.error().code() == v1::CODE_UNAVAILABLE) {
    peer.answer = Answer{.hasLog = false};
  }
  hangUp(peer);
}

Inquiry::Answer Inquiry::judge(const v1::FollowResponse::Welcome& welcome) const {
  Answer answer{.epoch = welcome.epochs().rbegin()->number()};
  if (welcome.log_id() != context_.log().id()) return answer;
  answer.replica = welcome.replica();
  const LogOffset end = context_.log().end();
  const bool anothers = std::ranges::any_of(welcome.epochs(), [&](const v1::Epoch& epoch) {
    return epoch.log_offset() >= raw(end) && epoch.master() != context_.identity.id();
  });
  if (anothers || findFork(context_.journal().state().epochs(), end, welcome) != end) return answer;
  return {.replica = welcome.replica(), .lostEnd = LogOffset{welcome.log_end()}};
}

Status Inquiry::append(const v1::FollowResponse::Records& records) const {
  broker::Journal& journal = context_.journal();
  if (records.log_offset() != raw(journal.log().end())) {
    return Error(ErrorCode::kInvalidArgument, "the records leave a gap");
  }
  if (records.bytes().empty()) return {};
  broker::ReplicatedLog& replicated = context_.replicatedLog();
  Status done = journal.checkRoom(broker::Claim::kFollow, records.bytes().size());
  if (done) done = replicated.appendCopies(LogOffset{records.segment()}, records.bytes());
  if (done) replicated.limitCommits(std::min(LogOffset{records.committed()}, journal.log().end()));
  return done;
}

void Inquiry::confirm() {
  v1::FollowRequest request;
  request.set_confirmed(raw(confirmed_ = context_.replicatedLog().flushed()));
  source_->link->write(std::move(request));
}

void Inquiry::hangUp(Peer& peer) {
  if (source_ == &peer) source_ = nullptr;
  peer.deadlineMs = context_.nowMs() + 2 * kHeartbeatMs;
  peer.link.reset();
}

const Inquiry::Answer* Inquiry::answerOf(const std::string& address) const {
  const auto found = peers_.find(address);
  return found != peers_.end() && found->second.answer ? &*found->second.answer : nullptr;
}

bool Inquiry::answered() const {
  return std::ranges::any_of(peers_, [](auto& entry) { return entry.second.answer.has_value(); });
}

bool Inquiry::shownBy(std::uint64_t replica) const {
  return std::ranges::any_of(peers_, [replica](const auto& entry) {
    const std::optional<Answer>& answer = entry.second.answer;
    return answer && answer->replica == replica;
  });
}

template <typename Value>
const std::string* Inquiry::highest(Value Answer::*field, Value floor) const {
  const std::string* best = nullptr;
  for (const auto& [address, peer] : peers_) {
    if (!peer.answer || (*peer.answer).*field <= floor) continue;
    best = &address;
    floor = (*peer.answer).*field;
  }
  return best;
}

const std::string* Inquiry::ahead() const {
  return highest(&Answer::lostEnd, context_.log().end());
}

const std::string* Inquiry::later() const {
  return highest(&Answer::epoch, context_.epoch().number());
}

}  // namespace gantry::ha
