#include "server/store/descriptor_wait.h"

#include <fmt/core.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>

namespace gantry::store {
namespace {

constexpr std::chrono::milliseconds kDescriptorRetry{20};

std::atomic<int> descriptorWaits = 0;
std::atomic<int> threadsWithoutDescriptor = 0;
std::atomic<void (*)(std::string_view)> reportDescriptorWait = nullptr;

bool waitsAfter(int error) { return (error == EMFILE || error == ENFILE) && descriptorWaits > 0; }

}  // namespace

DescriptorWait::DescriptorWait(void (*report)(std::string_view line)) {
  reportDescriptorWait = report;
  ++descriptorWaits;
}

DescriptorWait::~DescriptorWait() { --descriptorWaits; }

int withDescriptor(std::string_view path, const std::function<int()>& open) {
  int error = open();
  if (!waitsAfter(error)) return errno = error;
  const auto report = reportDescriptorWait.load();
  if (threadsWithoutDescriptor++ == 0) {
    report(fmt::format(
        "cannot open {}: {}. The store waits for a file descriptor. Raise the limit on open files",
        path, std::generic_category().message(error)));
  }
  do {
    std::this_thread::sleep_for(kDescriptorRetry);
    error = open();
  } while (waitsAfter(error));
  if (--threadsWithoutDescriptor == 0) report("the store no longer waits for a file descriptor");
  return errno = error;
}

}  // namespace gantry::store
