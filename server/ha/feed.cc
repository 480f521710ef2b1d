#include "server/ha/feed.h"

#include <fmt/core.h>

#include "server/base/logging.h"
#include "wire/errors.h"

namespace gantry::ha {
namespace {

/// Bounds what a slave holds in memory ahead of its disk.
constexpr std::uint64_t kMaxUnconfirmedBytes = 32 << 20;
/// Records that are copied only as the transport can take them are still in the cache when sent.
constexpr std::size_t kMaxQueuedBytes = 1 << 20;
/// This long after a silent slave has fallen out of sync, its stream and its buffers are given up.
constexpr std::int64_t kSilenceMs = 30'000;

}  // namespace

v1::FollowResponse welcomeOf(const Context& context) {
  const broker::State& state = context.journal().state();
  v1::FollowResponse response;
  v1::FollowResponse::Welcome& welcome = *response.mutable_welcome();
  welcome.set_log_id(context.log().id());
  welcome.mutable_epochs()->Add(state.epochs().begin(), state.epochs().end());
  welcome.set_log_begin(state.segments().front().log_offset());
  welcome.set_log_end(raw(context.log().end()));
  welcome.set_damaged(context.healing.damage() != nullptr);
  welcome.set_replica(context.identity.id());
  return response;
}

void Feed::poll(bool inSync) {
  inSync_ = inSync;
  if (open() && context_.nowMs() - heardMs_ > context_.options.lagLimit.count() + kSilenceMs) {
    return fail({ErrorCode::kUnavailable, "the slave has been silent for too long"});
  }
  const std::optional<LogOffset> until = context_.replicatedLog().shippable();
  if (!open() || !until) return;
  if (!welcomed_) welcome(*until);
  if (!confirmed_) return;
  while (open() && !copying_ && shipped_ < *until && peer_->queuedBytes() < kMaxQueuedBytes &&
         shipped_ - *confirmed_ < kMaxUnconfirmedBytes) {
    Result<store::Stretch> stretch = context_.log().copyRecords(shipped_, *until, false);
    if (stretch && stretch->bytes.empty()) {
      copyInBackground(*until);
    } else {
      ship(std::move(stretch));
    }
  }
  // When no more records follow to say so, the last commit goes out at once. A slave that loses
  // this master shows only what it knows to be committed.
  const bool lastCommit = toldCommitted_ < shipped_ && context_.journal().committed() >= shipped_;
  if (open() && !peer_->backlogged() &&
      (lastCommit || context_.nowMs() - wroteMs_ >= kHeartbeatMs)) {
    ship(store::Stretch());
  }
}

void Feed::welcome(LogOffset shippable) {
  welcomed_ = true;
  target_ = shippable;
  targetMs_ = context_.nowMs();
  peer_->write(welcomeOf(context_));
}

void Feed::copyInBackground(LogOffset until) {
  copying_ = true;
  context_.background.compute([&log = context_.log(), from = shipped_,
                               until] { return log.copyRecords(from, until, true); },
                              [self = shared_from_this()](Result<store::Stretch> stretch) {
                                self->copying_ = false;
                                if (self->open()) self->ship(std::move(stretch));
                              });
}

void Feed::ship(Result<store::Stretch> stretch) {
  if (!stretch) return fail(stretch.error());
  v1::FollowResponse response;
  v1::FollowResponse::Records& records = *response.mutable_records();
  records.set_log_offset(raw(shipped_));
  records.set_segment(raw(stretch->segment));
  records.set_out_of_sync(!inSync_);
  records.set_time_ms(context_.broker.nowMs());
  records.set_committed(raw(toldCommitted_ = context_.journal().committed()));
  shipped_ = shipped_ + stretch->bytes.size();
  records.set_bytes(std::move(stretch->bytes));
  wroteMs_ = context_.nowMs();
  peer_->write(std::move(response));
}

void Feed::confirm(LogOffset offset) {
  if (!open()) return;
  const LogOffset shippable = context_.replicatedLog().shippable().value_or(LogOffset());
  if (!welcomed_ || offset > (confirmed_ ? shipped_ : shippable) ||
      offset < confirmed_.value_or(offset)) {
    return fail({ErrorCode::kInvalidArgument,
                 fmt::format("a slave confirms log offset {}, out of turn", raw(offset))});
  }
  if (!confirmed_) shipped_ = offset;
  confirmed_ = offset;
  heardMs_ = context_.nowMs();
  if (offset < target_) return;
  caughtUpMs_ = offset >= shippable ? context_.nowMs() : targetMs_;
  target_ = shippable;
  targetMs_ = context_.nowMs();
}

void Feed::fail(const Error& cause) {
  logWarning("a slave cannot be sent the log: " + cause.message());
  end(wire::refusal<v1::FollowResponse>(cause));
}

void Feed::end(v1::FollowResponse lastFrame) {
  if (!open()) return;
  peer_->write(std::move(lastFrame));
  std::exchange(peer_, nullptr)->close();
}

}  // namespace gantry::ha
