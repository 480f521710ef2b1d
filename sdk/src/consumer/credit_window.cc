#include "sdk/src/consumer/credit_window.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace gantry::sdk {
namespace {

/// How much work is prefetched: enough to cover a disk flush or a lost time slice on the broker.
constexpr std::chrono::milliseconds kHorizon(50);
/// Longer round trips come from stalls, not from network latency, and are capped.
constexpr Clock::duration kLongestRoundTrip = std::chrono::milliseconds(500);

}  // namespace

CreditWindow::CreditWindow(std::size_t atOnce, std::size_t limit)
    : floor_(atOnce + atOnce / 4 + 1), limit_(limit) {}

void CreditWindow::advance(Deadline now, std::size_t finished) {
  using Seconds = std::chrono::duration<double>;
  const Seconds horizon = kHorizon + 2 * std::min(roundTrip_, kLongestRoundTrip);
  const Seconds elapsed = now - std::exchange(updated_, now);
  recent_ = recent_ * std::exp(-elapsed / horizon) + static_cast<double>(finished);
}

std::size_t CreditWindow::credit(std::size_t unstartable) const {
  return std::min(limit_, floor_ + static_cast<std::size_t>(recent_) + unstartable);
}

bool CreditWindow::checkHoarding(std::size_t waiting) {
  const bool before = std::exchange(overstocked_, waiting > 2 * credit());
  return before && overstocked_;
}

bool CreditWindow::worthSending(std::size_t sent, std::size_t wanted) {
  return wanted > sent + sent / 4 || wanted < sent - sent / 4;
}

}  // namespace gantry::sdk
