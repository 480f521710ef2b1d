#pragma once

#include "server/base/alarm.h"
#include "server/broker/broker.h"
#include "server/store/file_system.h"

namespace gantry::ha {

/// Looks at the data directory each second. It lets the log notice a segment that has been deleted,
/// and makes the quarantine give way to a disk that runs short.
class FileWatch {
 public:
  /// No task of `background` may finish after the watch is destroyed.
  FileWatch(broker::Broker& broker, store::FileSystem& files, Background& background);

 private:
  void look();

  broker::Broker& broker_;
  store::FileSystem& files_;
  Background& background_;
  Alarm alarm_;
};

}  // namespace gantry::ha
