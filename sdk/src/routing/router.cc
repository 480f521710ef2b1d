#include "sdk/src/routing/router.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <cstdlib>

#include "sdk/src/routing/caching_router.h"
#include "sdk/src/runtime/runtime.h"
#include "wire/address.h"
#include "wire/rules.h"

namespace gantry {

std::string defaultEndpoint() {
  const char* const configured = std::getenv("NAMESRV_ADDR");
  return configured != nullptr && *configured != '\0' ? configured : "127.0.0.1:8081";
}

namespace sdk {

using namespace std::chrono_literals;

Result<std::shared_ptr<Router>> Router::create(const ClientOptions& options) {
  if (Status usable = checkNotForked(); !usable) return usable.error();
  if (options.requestTimeout <= 0ms) {
    return Error(ErrorCode::kInvalidArgument,
                 fmt::format("requestTimeout is {}, and must be positive.",
                             describe(options.requestTimeout)));
  }
  ClientOptions settled = options;
  if (settled.endpoint.empty()) settled.endpoint = defaultEndpoint();
  std::vector<std::string> addresses =
      absl::StrSplit(settled.endpoint, ';', absl::SkipWhitespace());
  for (std::string& address : addresses) absl::StripAsciiWhitespace(&address);
  if (addresses.empty() || !std::ranges::all_of(addresses, wire::isHostAndPort)) {
    return Error(ErrorCode::kInvalidArgument,
                 fmt::format("the endpoint {} is not HOST:PORT, or several of those joined by ';'.",
                             wire::quoted(settled.endpoint)));
  }
  const Result<ChannelPtr> first = Runtime::of(options).channelTo(addresses.front(), settled);
  if (!first) return first.error();
  std::vector<ChannelPtr> endpoints;
  endpoints.reserve(addresses.size());
  for (const std::string& address : addresses) endpoints.push_back((*first)->sibling(address));
  return std::make_shared<CachingRouter>(std::move(settled), std::move(endpoints));
}

}  // namespace sdk
}  // namespace gantry
