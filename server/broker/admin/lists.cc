#include "server/broker/admin/lists.h"

#include <absl/container/btree_map.h>
#include <fmt/core.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "server/broker/admin/in_slices.h"
#include "server/broker/admin/reports.h"
#include "server/broker/state/view_key.h"

namespace gantry::broker {
namespace {

constexpr std::size_t kListPageBytes = 1 << 20;
constexpr std::size_t kMaxWholeListBytes = 32 << 20;
constexpr std::size_t kStepsPerListRow = 8;
constexpr std::size_t kListedQueuesPerStep = 64;

auto& rowsOf(v1::ListTopicsResponse& response) { return *response.mutable_topics(); }
auto& rowsOf(v1::ListGroupsResponse& response) { return *response.mutable_groups(); }

/// One call's page, or its whole list.
template <typename Row, typename Response>
class Listing {
 public:
  /// The token of a page has the id that it starts with, and the first that the list leaves out.
  Listing(const BrokerContext& context, const v1::ListRequest& request, Reply<Response> reply)
      : context_(context), reply_(std::move(reply)), paged_(request.paged()) {
    const std::string& token = request.page_token();
    if (token.empty()) return;
    validToken_ = token.size() == sizeof(std::uint64_t);
    if (!validToken_) return;
    next_ = static_cast<std::uint32_t>(numberInKey(token) >> 32);
    end_ = static_cast<std::uint32_t>(numberInKey(token));
  }

  /// The next topic or group to describe. Null once the call has been answered.
  template <typename Item>
  const Item* next(const std::map<std::uint32_t, Item>& all) {
    const auto item = all.lower_bound(next_);
    if (!validToken_) {
      answer(invalidArgument("the page token is not one that this call returned"));
    } else if (item == all.end() || item->first >= end_) {
      answer(response(""));
    } else if (paged_ && bytes_ >= kListPageBytes) {
      answer(response(keyOf(item->first, end_)));
    } else if (bytes_ >= kMaxWholeListBytes) {
      answer(
          Error(ErrorCode::kResourceExhausted,
                fmt::format("the list has over {} MiB. Ask for it with `paged`, as newer SDKs do",
                            kMaxWholeListBytes >> 20)));
    } else {
      next_ = item->first + 1;
      return &item->second;
    }
    return nullptr;
  }

  void add(Row row, Slice& slice) {
    const std::size_t bytes = row.ByteSizeLong();
    bytes_ += bytes;
    slice.spend(kStepsPerListRow, bytes);
    auto kept = std::make_unique<Row>(std::move(row));
    const std::string_view name = kept->name();
    byName_.emplace(name, std::move(kept));
  }

 private:
  Response response(std::string nextToken) {
    Response made;
    made.set_next_page_token(std::move(nextToken));
    for (auto& [name, row] : byName_) rowsOf(made).AddAllocated(row.release());
    byName_.clear();
    return made;
  }

  void answer(Result<Response> result) { context_.answer(std::move(reply_), std::move(result)); }

  const BrokerContext& context_;
  Reply<Response> reply_;
  const bool paged_;
  bool validToken_ = true;
  std::uint32_t next_ = 0;
  /// Topics and groups created during a listing are left out, or a name that is used again could
  /// get two rows.
  std::uint32_t end_ = context_.state.nextId();
  absl::btree_map<std::string_view, std::unique_ptr<Row>> byName_;
  std::size_t bytes_ = 0;
};

}  // namespace

void listTopics(const BrokerContext& context, const v1::ListRequest& request,
                Reply<v1::ListTopicsResponse> reply) {
  const auto listing = std::make_shared<Listing<v1::Topic, v1::ListTopicsResponse>>(
      context, request, std::move(reply));
  inSlices(context, [&context, listing](Slice& slice) {
    while (!slice.spent()) {
      const Topic* topic = listing->next(context.state.topics());
      if (topic == nullptr) return true;
      slice.spend(topic->queues.size() / kListedQueuesPerStep);
      listing->add(reportTopic(context, *topic, Detail::kSummary), slice);
    }
    return false;
  });
}

void listGroups(const BrokerContext& context, Consumers& consumers, const v1::ListRequest& request,
                Reply<v1::ListGroupsResponse> reply) {
  const auto listing = std::make_shared<Listing<v1::Group, v1::ListGroupsResponse>>(
      context, request, std::move(reply));
  const auto begun = std::make_shared<std::optional<GroupReport>>();
  inSlices(context, [&context, &consumers, listing, begun](Slice& slice) {
    std::optional<GroupReport>& report = *begun;
    while (!slice.spent()) {
      if (!report) {
        const Group* group = listing->next(context.state.groups());
        if (group == nullptr) return true;
        report.emplace(context, consumers, *group, Detail::kSummary);
      }
      if (!report->advance(slice)) return false;
      listing->add(report->take(), slice);
      report.reset();
    }
    return false;
  });
}

}  // namespace gantry::broker
