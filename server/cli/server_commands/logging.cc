#include "server/cli/server_commands/logging.h"

#include <gantry/log.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <array>
#include <nlohmann/json.hpp>

#include "server/grpc/library_logs.h"
#include "wire/rules.h"

namespace gantry::cli {
namespace {

/// In the order of both LogOptions::Level and the SDK's LogLevel.
constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                spdlog::level::err, spdlog::level::off};

/// The text as a JSON string, in ASCII. Bytes that are not UTF-8 become U+FFFD.
class JsonText final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& line, const std::tm& /*time*/,
              spdlog::memory_buf_t& out) override {
    out.append(nlohmann::json(std::string_view(line.payload.data(), line.payload.size()))
                   .dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace));
  }
  [[nodiscard]] std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<JsonText>();
  }
};

}  // namespace

void startLogging(const LogOptions& options) {
  auto formatter = std::make_unique<spdlog::pattern_formatter>(spdlog::pattern_time_type::utc);
  formatter->add_flag<JsonText>('*').set_pattern(
      options.format == LogOptions::Format::kJson
          ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":%*})"
          : "%Y-%m-%dT%H:%M:%S.%eZ %^%l%$ %v");
  const std::shared_ptr<spdlog::logger> logger = spdlog::stderr_color_mt("gantry");
  logger->set_formatter(std::move(formatter));
  logger->set_level(kLevels.at(static_cast<std::size_t>(options.level)));
  spdlog::set_default_logger(logger);

  setLogSink(
      [logger](LogLevel level, std::string_view line) {
        logger->log(kLevels.at(static_cast<std::size_t>(level)), "SDK: {}", wire::escaped(line));
      },
      static_cast<LogLevel>(options.level));
  rpc::adoptLibraryLogs();
}

}  // namespace gantry::cli
