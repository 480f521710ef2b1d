#pragma once

#include <gantry/hooks.h>

#include <algorithm>
#include <any>
#include <atomic>
#include <memory>
#include <string_view>
#include <vector>

#include "sdk/src/runtime/logging.h"
#include "sdk/src/runtime/runtime.h"

namespace gantry::sdk {

/// What lasts from the hooks' "before" to their "after".
struct HookState {
  std::chrono::system_clock::time_point startTime = std::chrono::system_clock::now();
  Deadline began = Clock::now();
  std::vector<std::any> spans;  ///< By hook. Empty until one has left a span.

  [[nodiscard]] std::chrono::microseconds elapsed() const {
    return std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - began);
  }
};

/// Counts a hook's failure in `failures`, and logs the 1st, the 10th, the 100th and so on.
void noteHookFailure(std::atomic<std::uint64_t>& failures, std::string_view call,
                     std::string_view cause);

/// Fails if one of the hooks that `option` lists is null.
template <typename Hook>
Status checkHooks(const std::string& option, const std::vector<std::shared_ptr<Hook>>& hooks) {
  if (std::ranges::count(hooks, nullptr) == 0) return {};
  return Error(ErrorCode::kInvalidArgument, option + " holds a null hook.");
}

/// One client's hooks of one kind. Any thread may call them, and the event loop may destroy it.
template <typename Hook>
class HookChain {
 public:
  /// `tracer` is the SDK's own hook, or null.
  HookChain(std::vector<std::shared_ptr<Hook>> hooks, std::shared_ptr<Hook> tracer)
      : hooks_(std::move(hooks)), holdsApplicationCode_(!hooks_.empty()) {
    if (tracer) hooks_.push_back(std::move(tracer));
  }
  HookChain(const HookChain&) = delete;
  HookChain& operator=(const HookChain&) = delete;
  ~HookChain() {
    if (holdsApplicationCode_ && onEventLoop()) {
      Runtime::system().postToPool([hooks = std::move(hooks_)] {});
    }
  }

  [[nodiscard]] bool empty() const { return hooks_.empty(); }
  [[nodiscard]] bool holdsApplicationCode() const { return holdsApplicationCode_; }
  [[nodiscard]] std::uint64_t failures() const { return failures_; }

  /// Calls `call(hook)` for each, and keeps the span that it leaves in `context`. `name` is for
  /// the log.
  template <typename Call>
  void before(std::string_view name, HookState& state, HookContext& context, const Call& call) {
    context.startTime = state.startTime;
    for (std::size_t i = 0; i < hooks_.size(); ++i) {
      guard(name, *hooks_[i], call);
      if (!context.span.has_value()) continue;
      state.spans.resize(hooks_.size());
      state.spans[i].swap(context.span);
    }
  }

  template <typename Call>
  void after(std::string_view name, HookState& state, HookContext& context, const Call& call) {
    context.startTime = state.startTime;
    for (std::size_t i = hooks_.size(); i-- > 0;) {
      if (i < state.spans.size()) context.span.swap(state.spans[i]);
      guard(name, *hooks_[i], call);
      context.span.reset();
    }
  }

 private:
  template <typename Call>
  void guard(std::string_view name, Hook& hook, const Call& call) {
    try {
      call(hook);
    } catch (...) {
      noteHookFailure(failures_, name, describeCurrentException());
    }
  }

  std::vector<std::shared_ptr<Hook>> hooks_;
  const bool holdsApplicationCode_;
  std::atomic<std::uint64_t> failures_ = 0;
};

}  // namespace gantry::sdk
