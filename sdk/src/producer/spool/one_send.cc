#include "sdk/src/producer/spool/one_send.h"

#include <condition_variable>
#include <mutex>
#include <optional>

namespace gantry::sdk {
namespace {

constexpr std::chrono::milliseconds kGlance(50);
constexpr std::chrono::seconds kSuspicion(1);

/// What the stream's handlers tell the waiting thread.
struct Progress {
  template <typename Change>
  void note(const Change& change) {
    const std::lock_guard lock(mutex);
    change();
    changed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable changed;
  bool open = false;
  bool closed = false;
  std::optional<v1::SendResponse> response;
};

}  // namespace

Result<v1::SendResponse> sendOnce(Router& router, const std::string& broker,
                                  const v1::SendRequest& request, Deadline deadline) {
  Runtime& runtime = router.runtime();
  if (!router.group(broker)) {
    router.forget({});
    if (const Result<Routes> all = router.lookup({}, deadline); !all) return all.error();
  }
  const ChannelPtr channel = router.masterOf(broker);
  if (!channel) return Error(ErrorCode::kUnavailable, hasNoMaster(broker));

  const auto progress = std::make_shared<Progress>();
  const std::shared_ptr<Stream> stream = channel->openStream<v1::SendResponse>(
      "/gantry.v1.ProducerService/SendStream",
      {.onOpen = [progress] { progress->note([&] { progress->open = true; }); },
       .onMessage =
           [progress](v1::SendResponse& response) {
             progress->note([&] { progress->response = std::move(response); });
           },
       .onClose = [progress](const Status&) { progress->note([&] { progress->closed = true; }); }});

  const Deadline suspiciousAt = runtime.now() + kSuspicion;
  bool written = false;
  std::optional<v1::SendResponse> response;
  while (true) {
    std::unique_lock lock(progress->mutex);
    const bool news = runtime.waitUntil(
        progress->changed, lock, runtime.deadlineAfter(kGlance),
        [&] { return progress->response || progress->closed || progress->open != written; });
    response = std::move(progress->response);
    if (response || progress->closed) break;
    lock.unlock();
    if (news) {
      stream->write(request);
      written = true;
      continue;
    }
    const Deadline now = runtime.now();
    if (now >= suspiciousAt) router.suspect(broker);
    const ChannelPtr current = router.masterOf(broker);
    if (now >= deadline || (current && current != channel) || router.caller().cancelled() ||
        (!written && channel->isUnreachable())) {
      break;
    }
  }
  stream->cancel();
  if (response) return std::move(*response);
  return Error(ErrorCode::kUnavailable, channel->doesNotAnswer(),
               written ? Error::Effect::kUnknown : Error::Effect::kNone);
}

}  // namespace gantry::sdk
