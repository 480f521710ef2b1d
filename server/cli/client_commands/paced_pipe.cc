#include "server/cli/client_commands/paced_pipe.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>

namespace gantry::cli {
namespace {

Error writeFailure(int error) {
  return {ErrorCode::kIoError, error == EPIPE ? "the reader of standard output has closed it"
                                              : "cannot write to standard output: " +
                                                    std::generic_category().message(error)};
}

/// Waits until the pipe has room, or no reader. Returns whether it has a reader.
bool awaitRoom(int descriptor) {
  pollfd polled{.fd = descriptor, .events = POLLOUT};
  poll(&polled, 1, -1);
  return (polled.revents & POLLERR) == 0;
}

}  // namespace

bool PacedPipe::isPipe(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 && S_ISFIFO(status.st_mode);
}

PacedPipe::PacedPipe(int descriptor)
    : descriptor_(descriptor), capacity_(fcntl(descriptor, F_GETPIPE_SZ)) {
  shrink();
}

PacedPipe::~PacedPipe() { fcntl(descriptor_, F_SETPIPE_SZ, capacity_); }

Status PacedPipe::hand(std::string_view text) {
  // The last line goes alone, or a reader that wants only the first would seem to have taken all.
  const std::size_t lastLine = text.substr(0, text.size() - 1).rfind('\n') + 1;
  for (const std::string_view part : {text.substr(0, lastLine), text.substr(lastLine)}) {
    if (part.empty()) continue;
    if (Status written = writeAll(part); !written) return written;
    if (Status taken = awaitEmpty(); !taken) return taken;
  }
  return {};
}

bool PacedPipe::hasReader() const {
  pollfd polled{.fd = descriptor_};
  poll(&polled, 1, 0);
  return (polled.revents & POLLERR) == 0;
}

Status PacedPipe::writeAll(std::string_view text) const {
  while (!text.empty()) {
    const ssize_t written = write(descriptor_, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {
      awaitRoom(descriptor_);
    } else if (errno != EINTR) {
      return writeFailure(errno);
    }
  }
  return {};
}

Status PacedPipe::awaitEmpty() const {
  while (true) {
    const bool hasReader = awaitRoom(descriptor_);
    int unread = 0;
    if (ioctl(descriptor_, FIONREAD, &unread) != 0) return writeFailure(errno);
    if (unread == 0) return {};
    if (!hasReader) return writeFailure(EPIPE);
    // The pipe is larger than one buffer, or another process writes to it too.
    shrink();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

/// A pipe of one buffer has room only when it is empty, so poll() can wait for that.
void PacedPipe::shrink() const { fcntl(descriptor_, F_SETPIPE_SZ, 1); }

}  // namespace gantry::cli
