#include "sdk/src/runtime/gate.h"

#include <utility>

namespace gantry::sdk {
namespace {

thread_local const Gate::Pass* innermostPass = nullptr;

}  // namespace

Gate::Pass::Pass(Gate& gate) {
  const std::lock_guard lock(gate.mutex_);
  if (gate.closed_) return;
  ++gate.running_;
  gate_ = &gate;
  outer_ = std::exchange(innermostPass, this);
}

Gate::Pass::~Pass() {
  if (gate_ == nullptr) return;
  innermostPass = outer_;
  const std::lock_guard lock(gate_->mutex_);
  --gate_->running_;
  gate_->changed_.notify_all();
}

void Gate::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
}

bool Gate::waitUntilIdle(Runtime& runtime, Deadline deadline) {
  const int own = passesOfThisThread();
  std::unique_lock lock(mutex_);
  waiting_ += own;
  const bool idle = runtime.waitUntil(changed_, lock, deadline,
                                      [&] { return running_ == (own > 0 ? waiting_ : 0); });
  waiting_ -= own;
  return idle;
}

int Gate::passesOfThisThread() const {
  int count = 0;
  for (const Pass* pass = innermostPass; pass != nullptr; pass = pass->outer_) {
    if (pass->gate_ == this) ++count;
  }
  return count;
}

}  // namespace gantry::sdk
