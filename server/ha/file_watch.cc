#include "server/ha/file_watch.h"

#include <cstdint>

#include "server/broker/journal/replicated_log.h"
#include "server/store/quarantine.h"

namespace gantry::ha {
namespace {
constexpr std::int64_t kFileWatchMs = 1000;
}  // namespace

FileWatch::FileWatch(broker::Broker& broker, store::FileSystem& files, Background& background)
    : broker_(broker),
      files_(files),
      background_(background),
      alarm_(broker.alarms(), Timeline::kSteady, [this] { look(); }) {
  alarm_.armNoLaterThan(broker.steadyMs() + kFileWatchMs);
}

void FileWatch::look() {
  const broker::Storage& storage = broker_.replica().log().storage();
  background_.run(
      Background::Urgency::kNormal,
      [&log = *storage.log, &files = files_, terms = storage.quarantineTerms(),
       directory = storage.logDirectory()] {
        log.checkFiles();
        store::Quarantine(files, directory, terms).makeRoom();
      },
      [this] { alarm_.armNoLaterThan(broker_.steadyMs() + kFileWatchMs); });
}

}  // namespace gantry::ha
