#pragma once

#include <gantry/result.h>

#include "server/store/commit_log.h"
#include "server/store/log_format.h"
#include "server/store/quarantine.h"
#include "server/store/record_reader.h"
#include "server/store/segment_set.h"

namespace gantry::store {

/// An empty file in the log's directory, made before a torn tail is cut. Whoever knows that the cut
/// has lost nothing removes it.
inline constexpr const char* kTornMark = "torn";

struct RecoveredTail {
  LogOffset end{};
  LogOffset vouched{};        ///< What the log itself shows to have been synced.
  LogOffset lastRecordEnd{};  ///< Only markers follow it.
};

/// Does the work of CommitLog::recover(), for a log that is known to have reached `synced`.
Result<RecoveredTail> recoverLog(SegmentSet& segments, const RecordCodec& codec,
                                 Quarantine& quarantine, LogOffset from, LogOffset synced,
                                 const CommitLog::Visitor& visit);

/// Does the work of CommitLog::scan(), for a log that is whole up to `written`.
Result<LogOffset> scanLog(SegmentSet& segments, const RecordCodec& codec, LogOffset from,
                          LogOffset until, LogOffset written, const CommitLog::Visitor& visit,
                          RecordReader::Demand demand = RecordReader::Demand::kWhole);

/// Does the work of CommitLog::copyRecords(), for a log that is written up to `until`.
Result<Stretch> copyWrittenRecords(SegmentSet& segments, const RecordCodec& codec, LogOffset from,
                                   LogOffset until, bool mayWait);

}  // namespace gantry::store
