#include "server/console/api/api.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <gantry/producer.h>

#include <algorithm>
#include <ranges>

#include "server/console/api/paging.h"
#include "server/reports/coverage.h"
#include "server/reports/dead_letters.h"
#include "server/reports/objects.h"
#include "server/reports/overview.h"
#include "server/reports/trace.h"
#include "server/text/values.h"
#include "wire/rules.h"

namespace gantry::console {
namespace {

constexpr std::size_t kMaxPage = 200;
constexpr std::size_t kPreviewBytes = 1024;

/// One API call's parameters and its admin client. The getters throw UsageError for a bad value.
class ApiRequest {
 public:
  ApiRequest(const ClientOptions& connection, const ApiCall& call)
      : options(connection), admin(AdminOptions{connection}), call_(call) {}

  [[nodiscard]] std::string text(const std::string& name) const {
    const auto found = call_.parameters.find(name);
    return found == call_.parameters.end() ? "" : found->second;
  }
  [[nodiscard]] std::string required(const std::string& name) const {
    if (text(name).empty()) throw UsageError(name + " is missing");
    return text(name);
  }
  [[nodiscard]] bool flag(const std::string& name) const {
    return !text(name).empty() && about(name, [&] { return parseBoolean(text(name)); });
  }
  [[nodiscard]] std::uint64_t number(const std::string& name) const {
    return about(name, [&] { return parseInteger(text(name), 0, INT64_MAX); });
  }
  /// What a time such as "15m" counts back from. When paging, the browser repeats the first
  /// answer's `now`.
  [[nodiscard]] Time now() const {
    if (text("now").empty()) return began_;
    return about("now", [&] { return parseTime(text("now"), began_); });
  }
  [[nodiscard]] std::optional<Time> time(const std::string& name) const {
    if (text(name).empty()) return std::nullopt;
    return about(name, [&] { return parseTime(text(name), now()); });
  }
  /// Whether `name` contains the text of `q`, in any case.
  [[nodiscard]] bool matches(const std::string& name) const {
    return absl::AsciiStrToLower(name).find(absl::AsciiStrToLower(text("q"))) != std::string::npos;
  }
  [[nodiscard]] const std::string& body() const { return call_.body; }
  /// The body's lines, each "QUEUE OFFSET BROKER". There is at least one.
  [[nodiscard]] std::vector<QueueOffset> places() const {
    std::vector<QueueOffset> places;
    for (const absl::string_view line : absl::StrSplit(body(), '\n', absl::SkipEmpty())) {
      const std::vector<std::string> words = absl::StrSplit(line, absl::MaxSplits(' ', 2));
      if (words.size() != 3) throw UsageError("a line of the body is not QUEUE OFFSET BROKER");
      places.push_back({static_cast<std::uint32_t>(parseInteger(words[0], 0, UINT32_MAX)),
                        static_cast<std::uint64_t>(parseInteger(words[1], 0, INT64_MAX)),
                        words[2]});
    }
    if (places.empty()) throw UsageError("the body has no line of QUEUE OFFSET BROKER");
    return places;
  }

  [[nodiscard]] std::size_t offset() const { return count("offset", 0, 0, INT32_MAX); }
  [[nodiscard]] std::size_t limit() const { return count("limit", 50, 1, kMaxPage); }
  /// Cuts `all` to the page, and returns how many there were.
  template <typename Item>
  std::size_t page(std::vector<Item>& all) const {
    const std::size_t total = all.size();
    all.erase(all.begin() + std::min(total, offset() + limit()), all.end());
    all.erase(all.begin(), all.begin() + std::min(all.size(), offset()));
    return total;
  }
  [[nodiscard]] KeyedPage keyedPage(KeyedPage::Ties ties = KeyedPage::Ties::kByKey) const {
    return {text("after"), limit(), ties};
  }

  const ClientOptions& options;
  AdminClient admin;
  Coverage coverage;

 private:
  [[nodiscard]] std::size_t count(const std::string& name, std::size_t byDefault, std::int64_t min,
                                  std::int64_t max) const {
    if (text(name).empty()) return byDefault;
    return about(name, [&] { return parseInteger(text(name), min, max); });
  }

  const ApiCall& call_;
  const Time began_ = currentTime();
};

using Answer = Result<JsonObject>;

JsonObject groupSummary(const GroupInfo& group) { return groupJson(group, /*detailed=*/false); }

Answer overview(ApiRequest& asked) {
  const Result<Overview> found = readOverview(asked.admin, asked.coverage);
  if (!found) return found.error();
  return overviewJson(*found);
}

Answer topics(ApiRequest& asked) {
  auto all = asked.admin.listTopics(&asked.coverage);
  if (!all) return all.error();
  const bool ofGroups = asked.text("q").starts_with('%');
  std::erase_if(*all, [&](const TopicInfo& topic) {
    return !asked.matches(topic.name) || (wire::isGroupTopic(topic.name) && !ofGroups);
  });
  const std::size_t total = asked.page(*all);
  return JsonObject().add("total", total).add("items", jsonArray(*all, topicJson));
}

/// Adds the topic's groups with the most lag and how many it has, or why they are not known.
void addConsumers(ApiRequest& asked, const TopicInfo& topic, JsonObject& object) {
  Coverage listed;
  const auto groups = asked.admin.listGroups(&listed);
  if (!groups) {
    object.add("groups_error", groups.error().message());
    return;
  }
  std::vector<Coverage::Gap>& missing = asked.coverage.missing;
  for (const Coverage::Gap& gap : listed.missing) {
    if (std::ranges::count(topic.settings.brokers, gap.broker) > 0 &&
        std::ranges::count(missing, gap.broker, &Coverage::Gap::broker) == 0) {
      missing.push_back(gap);
    }
  }
  using Consumer = std::pair<std::string_view, const SubscriptionInfo*>;
  std::vector<Consumer> consumers;
  for (const GroupInfo& group : *groups) {
    const auto own = std::ranges::find(group.subscriptions, topic.name, &SubscriptionInfo::topic);
    if (own != group.subscriptions.end()) consumers.emplace_back(group.name, &*own);
  }
  std::ranges::stable_sort(consumers, std::greater(),
                           [](const Consumer& consumer) { return consumer.second->lag; });
  object.add("group_total", consumers.size());
  consumers.resize(std::min(consumers.size(), kMaxPage));
  object.add("groups", jsonArray(consumers, [](const Consumer& consumer) {
               const auto& [name, own] = consumer;
               JsonObject counts;
               counts.add("name", name).add("lag", own->lag).add("retrying", own->retrying);
               return counts.add("member_count", own->memberCount);
             }));
}

Answer topic(ApiRequest& asked) {
  auto found = asked.admin.describeTopic(asked.required("name"), &asked.coverage);
  if (!found) return found.error();
  const std::size_t total = asked.page(found->queues);
  JsonObject object = topicJson(*found);
  object.add("queue_total", total).add("offsets", jsonArray(found->queues, queueJson));
  addConsumers(asked, *found, object);
  return object;
}

Answer groups(ApiRequest& asked) {
  auto all = asked.admin.listGroups(&asked.coverage);
  if (!all) return all.error();
  std::erase_if(*all, [&, dead = asked.flag("dead")](const GroupInfo& group) {
    return !asked.matches(group.name) || (dead && group.deadLetters == 0);
  });
  const std::size_t total = asked.page(*all);
  return JsonObject().add("total", total).add("items", jsonArray(*all, groupSummary));
}

Answer group(ApiRequest& asked) {
  auto found = asked.admin.describeGroup(asked.required("name"), &asked.coverage);
  if (!found) return found.error();
  const auto cut = [&](SubscriptionInfo subscription) {
    const std::size_t total = asked.page(subscription.queues);
    subscription.members.resize(std::min(subscription.members.size(), kMaxPage));
    return subscriptionJson(subscription, /*detailed=*/true).add("queue_total", total);
  };
  return groupJson(*found, jsonArray(found->subscriptions, cut))
      .add("time_ms", currentTime().time_since_epoch().count());
}

Answer trace(ApiRequest& asked) {
  MessageQuery query{.topic = asked.text("topic"),
                     .id = asked.text("id"),
                     .key = asked.text("key"),
                     .since = asked.time("since"),
                     .until = asked.time("until")};
  if (query.id.empty() && query.key.empty() && (!query.since || query.topic.empty())) {
    throw UsageError("give a key, an id, or a topic and a time");
  }
  KeyedPage page = asked.keyedPage(KeyedPage::Ties::kAnyhow);
  if (page.since()) query.since = page.since();
  const std::size_t bodyBytes = query.id.empty() ? kPreviewBytes : SIZE_MAX;
  const auto offer = [&](const MessageTrace& found) {
    return page.offer(rowKeyOf(found), traceJson(found, bodyBytes));
  };
  if (Status listed = asked.admin.traceMessages(query, offer, &asked.coverage); !listed) {
    return listed.error();
  }
  Answer answer = page.finish();
  if (!answer) return answer;
  if (const auto since = asked.time("since")) answer->add("since_ms", epochMs(*since));
  if (query.until) answer->add("until_ms", epochMs(*query.until));
  return answer->add("now_ms", epochMs(asked.now()));
}

/// Adds how many of the group's dead letters await handling, and where they end. It adds neither if
/// no master answers, or the group has been deleted.
void addLetterCount(ApiRequest& asked, const std::string& group, JsonObject& page) {
  Coverage partial;
  const auto counted = asked.admin.describeGroup(group, &partial);
  if (!counted) return;
  // The ends are read second, so that every letter that was counted is before them.
  const auto letters = asked.admin.describeTopic(deadLetterTopic(group), &partial);
  if (!letters) return;
  page.add("total", counted->deadLetters);
  page.add("ends", jsonArray(letters->queues, [](const TopicInfo::Queue& queue) {
             JsonObject end;
             return end.add("broker", queue.broker).add("queue", queue.id).add("offset", queue.end);
           }));
}

Answer deadLetters(ApiRequest& asked) {
  const std::string group = asked.required("group");
  KeyedPage page = asked.keyedPage();
  const auto offer = [&](const FoundMessage& found) {
    return page.offer(rowKeyOf(found), deadLetterJson(found, /*maxBodyBytes=*/0));
  };
  const Status listed = visitDeadLetters(asked.admin, group, asked.text("id"), offer,
                                         asked.coverage, /*awaitingOnly=*/true, page.since());
  if (!listed) return listed.error();
  Answer answer = page.finish();
  if (answer && asked.flag("count")) addLetterCount(asked, group, *answer);
  return answer;
}

Answer handledJson(const Result<DeadLetterCounts>& counts) {
  if (!counts) return counts.error();
  return JsonObject()
      .add("handled", counts->handled)
      .add("passed_over", counts->passedOver)
      .add("stranded", counts->stranded);
}

Answer resend(ApiRequest& asked) {
  return handledJson(asked.admin.resendDeadLetters(asked.required("group"), asked.places()));
}

Answer dismiss(ApiRequest& asked) {
  return handledJson(asked.admin.dismissDeadLetters(asked.required("group"), asked.places()));
}

Answer skip(ApiRequest& asked) {
  const auto skipped = asked.admin.skipMessage(asked.required("group"), asked.required("topic"),
                                               asked.required("id"), asked.places().front());
  if (!skipped) return skipped.error();
  return JsonObject();
}

Answer timers(ApiRequest& asked) {
  KeyedPage page = asked.keyedPage();
  const auto offer = [&](const auto& held) { return page.offer(timerKeyOf(held), heldJson(held)); };
  const Status listed = asked.admin.listTimers(asked.text("topic"), offer, &asked.coverage);
  if (!listed) return listed.error();
  return page.finish();
}

Answer transactions(ApiRequest& asked) {
  KeyedPage page = asked.keyedPage();
  const auto offer = [&](const auto& held) {
    return page.offer(transactionKeyOf(held), transactionJson(held));
  };
  const Status listed = asked.admin.listTransactions(asked.text("topic"), offer, &asked.coverage);
  if (!listed) return listed.error();
  return page.finish();
}

Answer recall(ApiRequest& asked) {
  const auto outcome = asked.admin.recall(asked.required("topic"), asked.required("handle"));
  if (!outcome) return outcome.error();
  return recallJson(asked.text("handle"), *outcome);
}

Answer decide(ApiRequest& asked) {
  const std::string id = asked.required("id");
  const bool commit = about("commit", [&] { return parseBoolean(asked.text("commit")); });
  const Status decided =
      commit ? asked.admin.commitTransaction(id) : asked.admin.rollbackTransaction(id);
  if (!decided) return decided.error();
  return decisionJson(id, commit);
}

Answer send(ApiRequest& asked) {
  const auto message = parseMessageJson(asked.body(), Message(asked.required("topic"), ""));
  if (!message) return message.error();
  DefaultMQProducer producer(ProducerOptions{asked.options, "gantry-console"});
  if (Status started = producer.start(); !started) return started.error();
  const auto sent = producer.send(*message);
  if (!sent) return sent.error();
  return JsonObject().add("id", sent->messageId);
}

Answer previewReset(ApiRequest& asked) {
  const std::string to = asked.required("to");
  const StartPosition position = about("to", [&] { return parsePosition(to, asked.now()); });
  const auto plan = asked.admin.planReset(asked.required("group"), asked.required("topic"),
                                          {.position = position});
  if (!plan) return plan.error();
  JsonObject object = resetJson(*plan);
  if (to != "first" && to != "last") object.add("time_ms", epochMs(parseTime(to, asked.now())));
  object.add("now_ms", epochMs(asked.now()));
  return object.add("moves", jsonArray(plan->moves, [](const ResetPlan::Move& move) {
                      return moveJson(move, /*dryRun=*/true);
                    }));
}

/// Moves the group to the offsets of a preview, unless that would now lose more than it showed.
Answer reset(ApiRequest& asked) {
  constexpr std::uint64_t kMaxShownFilters = 4096;
  const std::string group = asked.required("group");
  const std::string topic = asked.required("topic");
  ResetPlan shown;
  for (QueueOffset& place : asked.places()) {
    shown.moves.push_back(
        {.queue = place.queue, .to = place.offset, .broker = std::move(place.broker)});
  }
  shown.skipped = asked.number("loss");
  shown.dropsRetries = asked.flag("drops_retries");
  shown.droppedFilters.resize(std::min(asked.number("dropped_filters"), kMaxShownFilters));
  const auto done = asked.admin.applyReset(group, topic, shown);
  if (!done) return done.error();
  return resetJson(*done);
}

}  // namespace

Result<std::string> answerApiCall(const ClientOptions& connection, const ApiCall& call) {
  using Calls = std::map<std::string_view, Answer (*)(ApiRequest&)>;
  static const Calls kReports = {{"overview", overview},
                                 {"topics", topics},
                                 {"topic", topic},
                                 {"groups", groups},
                                 {"group", group},
                                 {"trace", trace},
                                 {"timers", timers},
                                 {"transactions", transactions},
                                 {"dead-letters", deadLetters},
                                 {"reset-preview", previewReset}};
  static const Calls kChanges = {{"resend", resend}, {"dismiss", dismiss}, {"skip", skip},
                                 {"recall", recall}, {"decide", decide},   {"send", send},
                                 {"reset", reset}};
  const Calls& calls = call.changes ? kChanges : kReports;
  const auto found = calls.find(call.name);
  if (found == calls.end()) {
    return Error(ErrorCode::kNotFound,
                 fmt::format("there is no {} of {}", call.changes ? "POST" : "GET",
                             wire::quoted(call.name)));
  }
  ClientOptions options = connection;
  options.credentials = call.credentials;
  options.credentials.strict = true;  // The ACL may trust this machine, but not the browser.
  try {
    ApiRequest asked(options, call);
    Answer answer = found->second(asked);
    if (!answer) return answer.error();
    if (!asked.coverage.fromSlaves.empty()) answer->add("from_slaves", asked.coverage.fromSlaves);
    return addMissing(asked.coverage, *answer).text();
  } catch (const UsageError& error) {
    return Error(ErrorCode::kInvalidArgument, error.what());
  }
}

}  // namespace gantry::console
