#include "server/broker/admin/query.h"

#include <memory>

#include "server/broker/admin/search.h"
#include "server/broker/dead_letters.h"
#include "server/broker/response_limits.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

class Querying : public std::enable_shared_from_this<Querying> {
 public:
  Querying(const BrokerContext& context, PageRequest page, std::uint32_t topic,
           Reply<v1::QueryResponse> reply)
      : context_(context), page_(std::move(page)), topic_(topic), reply_(std::move(reply)) {}

  void start() {
    const auto self = shared_from_this();
    if (!page_.indexed()) {
      return findByTime(context_, topic_, page_, page_.max() + 1, [self](auto found) {
        self->candidates_ = std::move(found);
        self->fetch();
      });
    }
    KeyIndex::Scope scope{
        .segments = segmentsFrom(context_.state, page_.from(), page_.sinceMs(), page_.untilMs()),
        .from = page_.from(),
        .topicsBelow = topic_ + 1,
        .wants = [topic = topic_](const auto& hit) { return hit.topic == topic && !hit.held; },
        .max = page_.max() + 1};
    KeyIndex::Search search = context_.state.keyIndex().search(page_.hash(), std::move(scope));
    context_.background.compute(std::move(search), [self](const auto& hits) {
      if (!hits) return self->finish(hits.error());
      for (const KeyIndex::Hit& hit : *hits) self->candidates_.push_back(hit.location);
      self->fetch();
    });
  }

 private:
  void fetch() {
    const auto self = shared_from_this();
    context_.background.compute(
        [self] { return self->read(); },
        [self](Result<v1::QueryResponse> page) { self->finish(std::move(page)); });
  }

  /// Runs in the background.
  Result<v1::QueryResponse> read() {
    v1::QueryResponse page;
    std::size_t bytes = 0;
    for (std::size_t i = 0; i < candidates_.size(); ++i) {
      const store::Location location = candidates_[i];
      bytes += location.size;
      if (i == page_.max() || (i > 0 && bytes > kResponseBytes)) {
        page.set_next_page_token(PageRequest::tokenAt(location.offset));
        break;
      }
      Result<std::optional<v1::StoredMessage>> stored = readStored(context_, location);
      if (!stored && matched_.empty()) return stored.error();
      if (!stored) {
        page.set_next_page_token(PageRequest::tokenAt(location.offset));  // That page fails.
        break;
      }
      if (!*stored || !page_.matches(**stored, location)) continue;
      *page.add_messages()->mutable_stored() = std::move(**stored);
      matched_.push_back(location);
    }
    return page;
  }

  void finish(Result<v1::QueryResponse> page) {
    if (!page) return context_.answer(std::move(reply_), page.error());
    const Topic* topic = context_.state.topic(topic_);
    const bool deadLetters = page_.topic().starts_with(wire::kDeadLetterPrefix);
    auto found = std::move(*page->mutable_messages());
    page->clear_messages();
    TopicMembership membership(topic);
    for (int i = 0; i < found.size(); ++i) {
      const v1::StoredMessage& stored = found[i].stored();
      if (!membership.has(stored, matched_[i])) continue;
      const Handling handling =
          deadLetters ? handlingOf(context_.state, *topic, stored.offset()) : Handling::kAwaiting;
      if (handling == Handling::kCarried) continue;
      if (page_.awaitingOnly() && handling != Handling::kAwaiting) continue;
      found[i].set_resent(handling == Handling::kResent);
      found[i].set_dismissed(handling == Handling::kDismissed);
      found[i].set_consumed(handling == Handling::kConsumed);
      *page->add_messages() = std::move(found[i]);
    }
    context_.answer(std::move(reply_), std::move(page));
  }

  const BrokerContext& context_;
  const PageRequest page_;
  const std::uint32_t topic_;
  Reply<v1::QueryResponse> reply_;
  std::vector<store::Location> candidates_;
  std::vector<store::Location> matched_;
};

}  // namespace

void query(const BrokerContext& context, const Catalog& catalog, const v1::QueryRequest& request,
           Reply<v1::QueryResponse> reply) {
  Result<PageRequest> page = PageRequest::of(request, context.state);
  const Result<const Topic*> topic = page ? catalog.findTopic(request.topic()) : page.error();
  if (!topic) return context.answer(std::move(reply), topic.error());
  std::make_shared<Querying>(context, std::move(*page), (*topic)->def.id(), std::move(reply))
      ->start();
}

}  // namespace gantry::broker
