#include "server/grpc/library_logs.h"

#include <fmt/core.h>
#include <google/protobuf/stubs/common.h>
#include <grpc/support/log.h>
#include <grpcpp/version_info.h>

#include "server/base/logging.h"
#include "server/base/sparse_log.h"
#include "wire/rules.h"

// Both libraries had logs of their own, and now use Abseil's.
#define GANTRY_GRPC_HAS_OWN_LOG (GRPC_CPP_VERSION_MAJOR == 1 && GRPC_CPP_VERSION_MINOR < 65)
#define GANTRY_PROTOBUF_HAS_OWN_LOG (GOOGLE_PROTOBUF_VERSION < 4022000)

#if GANTRY_PROTOBUF_HAS_OWN_LOG
#include <google/protobuf/stubs/logging.h>
#endif
#if !GANTRY_GRPC_HAS_OWN_LOG || !GANTRY_PROTOBUF_HAS_OWN_LOG
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink.h>
#include <absl/log/log_sink_registry.h>
#endif

namespace gantry::rpc {
namespace {

void takeLibraryLine(std::string_view library, std::string_view file, int line,
                     std::string_view message, bool isTrouble) {
  static auto* const log = new SparseLog;           // gRPC logs while the process exits.
  const std::string text = wire::escaped(message);  // It may quote a client.
  if (text.starts_with("Handshake failed")) {
    const std::string cause = text.substr(text.rfind(':') + 1);  // One of OpenSSL's phrases.
    return log->warn(cause, "a TLS handshake failed: " + cause);
  }
  const std::string named = fmt::format("{}: {}", library, text);
  if (!isTrouble) return logDebug(named);
  log->warn(fmt::format("{}:{}", file, line), named);
}

#if !GANTRY_GRPC_HAS_OWN_LOG || !GANTRY_PROTOBUF_HAS_OWN_LOG
class AbseilSink final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    const bool protobuf = entry.source_filename().find("protobuf") != std::string_view::npos;
    takeLibraryLine(protobuf ? "Protobuf" : "gRPC", entry.source_filename(), entry.source_line(),
                    entry.text_message(), entry.log_severity() >= absl::LogSeverity::kWarning);
  }
};
#endif

}  // namespace

void adoptLibraryLogs() {
#if GANTRY_GRPC_HAS_OWN_LOG
  gpr_set_log_function([](gpr_log_func_args* entry) {
    takeLibraryLine("gRPC", entry->file, entry->line, entry->message,
                    entry->severity == GPR_LOG_SEVERITY_ERROR);
  });
#endif
#if GANTRY_PROTOBUF_HAS_OWN_LOG
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel, const char* file, int line, const std::string& text) {
        takeLibraryLine("Protobuf", file, line, text, /*isTrouble=*/true);
      });
#endif
#if !GANTRY_GRPC_HAS_OWN_LOG || !GANTRY_PROTOBUF_HAS_OWN_LOG
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(new AbseilSink);
#endif
}

}  // namespace gantry::rpc
