// An operator's calls on groups: reset, skip, subscribe, update and delete.

#include "server/broker/journal/journal.h"
#include "test/unit/broker/simulated_broker.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using ::testing::UnorderedElementsAre;

class GroupAdminTest : public ::testing::Test {
 protected:
  static constexpr v1::Code kFine = v1::CODE_UNSPECIFIED;

  void SetUp() override {
    ASSERT_TRUE(sim_.start());
    sim_.createTopic(1);
  }

  void rebuild() {
    sim_.kill();
    sim_.deleteViews();
    ASSERT_TRUE(sim_.start());
  }

  /// Each is tagged with its id's first letter.
  void send(const std::vector<std::string>& ids, const std::string& key = "") {
    std::vector<v1::Message> messages;
    for (const std::string& id : ids) {
      messages.push_back(message(id, key));
      messages.back().set_tag(id.substr(0, 1));
    }
    sim_.send(messages);
  }
  std::vector<Got> take(const v1::Membership& member = membership("g")) {
    return sim_.receive(member, 1h);
  }
  void settleAll(const std::vector<Got>& all, v1::Outcome outcome = v1::OUTCOME_ACK) {
    for (const Got& got : all) EXPECT_EQ(sim_.settle("g", got, outcome), kFine);
  }
  void leave(const std::string& member = "m") {
    v1::HeartbeatRequest request;
    request.set_group("g");
    request.set_member(member);
    request.set_leave(true);
    sim_.call(&Broker::heartbeat, request);
  }
  v1::Code joinError(const v1::Membership& member) {
    v1::ReceiveRequest request;
    *request.mutable_membership() = member;
    const auto code = std::make_shared<v1::Code>(kFine);
    sim_.broker().receive(
        request, [] { return false; }, [code](const auto& got) { *code = got.error().code(); });
    sim_.advanceSteady(1ms);
    return *code;
  }

  static v1::NameRequest named(const std::string& name) {
    v1::NameRequest request;
    request.set_name(name);
    return request;
  }
  static v1::ResetGroupRequest toLast() {
    v1::ResetGroupRequest request;
    request.set_group("g");
    request.set_topic("t");
    request.set_by_operator(true);
    return request;
  }
  static v1::ResetGroupRequest toFirst() {
    v1::ResetGroupRequest request = toLast();
    request.mutable_position()->set_first(true);
    return request;
  }
  static v1::ResetGroupRequest toOffset(std::uint64_t offset) {
    v1::ResetGroupRequest request = toLast();
    request.add_offsets()->set_offset(offset);
    return request;
  }
  v1::ResetGroupResponse reset(const v1::ResetGroupRequest& request) {
    v1::ResetGroupResponse response = sim_.call(&Broker::resetGroup, request);
    EXPECT_EQ(response.error().message(), "");
    return response;
  }
  v1::ResetGroupResponse preview(v1::ResetGroupRequest request) {
    request.set_dry_run(true);
    return reset(request);
  }
  v1::ResetGroupResponse commit(std::uint64_t offset, std::optional<std::uint64_t> replaces = {}) {
    v1::ResetGroupRequest request = toOffset(offset);
    request.set_by_operator(false);
    request.set_create(true);
    if (replaces) request.add_replaces()->set_offset(*replaces);
    return sim_.call(&Broker::resetGroup, request);
  }
  std::uint64_t storedOffset() { return sim_.subscription("g").queues(0).offset(); }

  v1::SkipMessageResponse skip(const std::string& id, std::optional<std::uint64_t> offset = {}) {
    v1::SkipMessageRequest request;
    request.set_group("g");
    request.set_topic("t");
    request.set_message_id(id);
    if (offset) request.mutable_place()->set_offset(*offset);
    return sim_.call(&Broker::skipMessage, request);
  }
  v1::Code setOrderly(bool orderly) {
    v1::PutGroupRequest request;
    request.set_name("g");
    request.set_mode(v1::PUT_MODE_UPDATE);
    request.mutable_settings()->set_orderly(orderly);
    return sim_.call(&Broker::putGroup, request).error().code();
  }
  v1::Code unsubscribe() {
    v1::DeleteSubscriptionRequest request;
    request.set_group("g");
    request.set_topic("t");
    return sim_.call(&Broker::deleteSubscription, request).error().code();
  }
  bool orderly() { return sim_.broker().groupSettings("g")->orderly(); }

  SimulatedBroker sim_;
};

TEST_F(GroupAdminTest, AResetCountsWhatWasFinishedAboveAGap) {
  send({"a", "b", "c", "d"});
  const std::vector<Got> got = take();
  settleAll({got[1], got[2]});
  send({"e"});
  const auto inPlace = preview(toOffset(0)).moves(0);
  EXPECT_EQ(inPlace.from(), inPlace.to());
  EXPECT_EQ(inPlace.redelivered(), 2);
  EXPECT_EQ(preview(toLast()).moves(0).skipped(), 3);

  const auto done = reset(toOffset(2)).moves(0);
  EXPECT_EQ(done.redelivered(), 1);
  EXPECT_EQ(done.skipped(), 1);
  EXPECT_EQ(sim_.settle("g", got[3], v1::OUTCOME_ACK), v1::CODE_STALE_LEASE);
  EXPECT_THAT(idsOf(take()), ElementsAre("c", "d", "e"));
}

TEST_F(GroupAdminTest, AResetCountsOnlyWhatTheFiltersMatch) {
  v1::Membership byTag = membership("g");
  byTag.mutable_filter()->set_tags("a");
  v1::Membership bySql = membership("h");
  bySql.mutable_filter()->set_sql("TAGS = 'b'");
  send({"a1", "b1", "a2", "c1"});
  settleAll(take(byTag));
  EXPECT_THAT(take(bySql), SizeIs(1));
  send({"b2", "a3", "c2"});

  EXPECT_EQ(preview(toFirst()).moves(0).redelivered(), 2);
  EXPECT_EQ(preview(toLast()).moves(0).skipped(), 1);
  v1::ResetGroupRequest other = toLast();
  other.set_group("h");
  EXPECT_EQ(preview(other).moves(0).skipped(), 2);
  EXPECT_FALSE(preview(other).upper_bound());

  for (int i = 0; i < 5; ++i) send(std::vector<std::string>(1000, "c"));
  EXPECT_TRUE(preview(other).upper_bound());
  EXPECT_FALSE(preview(toLast()).upper_bound());
  EXPECT_EQ(preview(toLast()).moves(0).skipped(), 1);
}

TEST_F(GroupAdminTest, AResetNamesTheFilterThatItDropsAndCountsWhatWaitedForIt) {
  v1::Membership stays = membership("g");
  stays.mutable_filter()->set_tags("a");
  v1::Membership goes = membership("g", "other");
  goes.mutable_filter()->set_tags("b");
  take(stays);
  take(goes);
  leave("other");
  send({"b1", "a1", "b2", "a2", "c1"});
  settleAll(take(stays));
  send({"b3", "a3"});
  ASSERT_THAT(sim_.subscription("g").absent_filters(), SizeIs(1));
  EXPECT_EQ(preview(toLast()).moves(0).skipped(), 4);

  const v1::ResetGroupResponse done = reset(toOffset(2));
  ASSERT_THAT(done.dropped_filters(), SizeIs(1));
  EXPECT_EQ(done.dropped_filters(0).tags(), "b");
  EXPECT_EQ(done.moves(0).redelivered(), 1);
  EXPECT_EQ(done.moves(0).skipped(), 3);
  const std::vector<Got> got = take(stays);
  EXPECT_THAT(idsOf(got), ElementsAre("a2", "a3"));
  settleAll(got);
  EXPECT_EQ(sim_.subscription("g").lag(), 0);
  EXPECT_NE(sim_.subscription("g").absent_filters(0).dropped_time_ms(), 0);
}

TEST_F(GroupAdminTest, AResetOfAStoppedGroupKeepsItsFilters) {
  const auto with = [](const std::string& tag) {
    v1::Membership member = membership("g", tag);
    member.mutable_filter()->set_tags(tag);
    return member;
  };
  take(with("a"));
  take(with("b"));
  send({"b1", "a1"}, "key");
  for (const char* tag : {"a", "b"}) settleAll(take(with(tag)));
  for (const char* tag : {"a", "b"}) leave(tag);
  EXPECT_THAT(preview(toFirst()).dropped_filters(), IsEmpty());
  const v1::ResetGroupResponse done = reset(toFirst());
  EXPECT_THAT(done.dropped_filters(), IsEmpty());
  EXPECT_EQ(done.moves(0).redelivered(), 2);

  settleAll(take(with("a")));
  EXPECT_EQ(sim_.subscription("g").lag(), 1);
  EXPECT_EQ(sim_.subscription("g").passed_over(), 0);
  EXPECT_THAT(idsOf(take(with("b"))), ElementsAre("b1"));
}

TEST_F(GroupAdminTest, OnlyAResetOfEveryQueueDropsFilters) {
  sim_.createTopic(2, "wide");
  v1::Membership member = membership("g");
  member.set_topic("wide");
  for (const char* tag : {"b", "a"}) {
    member.mutable_filter()->set_tags(tag);
    take(member);
  }
  v1::ResetGroupRequest request = toOffset(0);
  request.set_topic("wide");
  EXPECT_THAT(preview(request).dropped_filters(), IsEmpty());
  EXPECT_THAT(reset(request).dropped_filters(), IsEmpty());
  EXPECT_EQ(sim_.subscription("g").absent_filters(0).dropped_time_ms(), 0);

  request.add_offsets()->set_queue(1);
  EXPECT_THAT(reset(request).dropped_filters(), SizeIs(1));
  EXPECT_NE(sim_.subscription("g").absent_filters(0).dropped_time_ms(), 0);
}

TEST_F(GroupAdminTest, AMessageThatWaitsForAnAbsentFilterCanBeSkipped) {
  v1::Membership member = membership("g", "other");
  member.mutable_filter()->set_tags("b");
  take(member);
  leave("other");
  send({"b1"});
  member.mutable_filter()->set_tags("a");
  take(member);
  EXPECT_EQ(skip("b1").error().message(), "");
  EXPECT_EQ(sim_.subscription("g").lag(), 0);
}

TEST_F(GroupAdminTest, AResetToTheEndDropsWaitingAndDueRetries) {
  send({"due"});
  settleAll(take(), v1::OUTCOME_FAIL);
  send({"waiting"});
  const std::vector<Got> waiting = take();
  sim_.advance(1min);
  settleAll(waiting, v1::OUTCOME_FAIL);
  EXPECT_TRUE(preview(toLast()).drops_retries());
  EXPECT_EQ(reset(toLast()).retries(), 2);
  rebuild();
  EXPECT_EQ(sim_.subscription("g").retrying(), 0);

  send({"later"});
  settleAll(take(), v1::OUTCOME_FAIL);
  sim_.advance(1min);
  EXPECT_THAT(idsOf(take()), ElementsAre("later"));
}

TEST_F(GroupAdminTest, DroppingRetriesAgainAndAgainReusesTheirQueues) {
  for (int round = 0; round < 6; ++round) {
    send({std::to_string(round)});
    const std::vector<Got> got = take();
    ASSERT_THAT(idsOf(got), ElementsAre(std::to_string(round)));
    settleAll(got, v1::OUTCOME_FAIL);
    reset(toLast());
    sim_.advance(1min);
  }
  EXPECT_EQ(sim_.broker().topicSettings("%RETRY%g")->queues(), 2);
}

TEST_F(GroupAdminTest, ARewindAResetOfOneQueueAndACommitKeepRetries) {
  send({"failed", "done"});
  const std::vector<Got> got = take();
  settleAll({got[0]}, v1::OUTCOME_FAIL);
  settleAll({got[1]});
  v1::ResetGroupRequest rewind = toLast();
  rewind.mutable_position()->set_ago_ms(1000);
  EXPECT_FALSE(reset(rewind).drops_retries());
  EXPECT_FALSE(reset(toOffset(2)).drops_retries());
  EXPECT_FALSE(commit(2).has_error());
  sim_.advance(1min);
  EXPECT_THAT(idsOf(take()), ElementsAre("failed"));
}

TEST_F(GroupAdminTest, APreviewedSkipLeavesAloneWhatHasHappenedSince) {
  send({"old"});
  settleAll(take(), v1::OUTCOME_FAIL);
  const v1::ResetGroupResponse previewed = preview(toLast());
  send({"done", "failed", "leased"});
  const std::vector<Got> got = take();
  settleAll({got[0]});
  settleAll({got[1]}, v1::OUTCOME_FAIL);
  send({"unread"});

  v1::ResetGroupRequest confirmed = toOffset(previewed.moves(0).to());
  confirmed.set_drop_retries(previewed.drops_retries());
  const auto done = reset(confirmed).moves(0);
  EXPECT_EQ(done.skipped(), 0);
  EXPECT_EQ(done.redelivered(), 1);
  rebuild();
  sim_.advance(2h);
  EXPECT_THAT(idsOf(take()), UnorderedElementsAre("failed", "leased", "unread"));
}

TEST_F(GroupAdminTest, ACommitDoesNotUndoAReset) {
  send({"a", "b", "c", "d"});
  commit(3);
  reset(toFirst());
  rebuild();
  const auto overruled = commit(4, 3).moves(0);
  EXPECT_TRUE(overruled.overruled());
  EXPECT_EQ(overruled.to(), 0);
  EXPECT_EQ(commit(4).error().code(), v1::CODE_STALE_LEASE);
  EXPECT_EQ(storedOffset(), 0);
  EXPECT_FALSE(commit(1, 0).moves(0).overruled());
  EXPECT_EQ(storedOffset(), 1);

  reset(toLast());
  v1::GetOffsetsRequest look;
  look.set_group("g");
  look.set_topic("t");
  sim_.call(&Broker::getOffsets, look);
  EXPECT_TRUE(commit(2, 1).moves(0).overruled());
  EXPECT_FALSE(commit(2).has_error());
  EXPECT_EQ(storedOffset(), 2);
}

TEST_F(GroupAdminTest, ACommitDoesNotBringBackADeletedGroup) {
  send({"a", "b"});
  commit(1);
  ASSERT_FALSE(sim_.call(&Broker::deleteGroup, named("g")).has_error());
  EXPECT_EQ(commit(2, 1).error().code(), v1::CODE_GROUP_NOT_FOUND);
  EXPECT_EQ(sim_.broker().groupSettings("g"), nullptr);
}

TEST_F(GroupAdminTest, SubscribingAgainMovesNothing) {
  v1::ResetGroupRequest subscribe = toLast();
  subscribe.set_create(true);
  subscribe.set_only_if_new(true);
  send({"before"});
  EXPECT_TRUE(reset(subscribe).subscribes());
  send({"after"});
  EXPECT_FALSE(reset(subscribe).subscribes());
  EXPECT_THAT(idsOf(take()), ElementsAre("after"));
}

TEST_F(GroupAdminTest, ASkippedHeadFreesItsKeyAndNoOther) {
  const v1::Membership member = membership("g", "m", v1::ORDER_KEY);
  send({"poison"}, "one");
  send({"stuck"}, "two");
  settleAll(take(member), v1::OUTCOME_FAIL);
  send({"next"}, "one");
  send({"behind"}, "two");
  EXPECT_EQ(skip("poison").error().message(), "");
  EXPECT_THAT(idsOf(take(member)), ElementsAre("next"));
  const std::vector<v1::StoredMessage> letters = sim_.stored("%DLQ%g");
  ASSERT_THAT(letters, SizeIs(1));
  EXPECT_EQ(letters[0].origin().last_error(),
            "skipped by an operator, after: could not handle poison");
  EXPECT_EQ(skip("poison").error().code(), v1::CODE_NOT_FOUND);
}

TEST_F(GroupAdminTest, AStreamThatHoldsASkippedMessagesSuccessorsIsToldToGiveThemUp) {
  send({"1", "2", "3"}, "key");
  const v1::Membership member = membership("g", "m", v1::ORDER_KEY);
  SimulatedBroker::Stream holder(sim_, member, 10);
  ASSERT_THAT(holder.take(), SizeIs(3));
  EXPECT_EQ(skip("3").error().message(), "");
  EXPECT_EQ(holder.error(), kFine) << "nothing follows it";
  EXPECT_EQ(skip("1").error().message(), "");
  EXPECT_EQ(holder.error(), v1::CODE_STALE_LEASE);
  EXPECT_THAT(holder.take(), IsEmpty());

  const std::vector<Got> rest = SimulatedBroker::Stream(sim_, member, 10).take();
  ASSERT_THAT(idsOf(rest), ElementsAre("2"));
  EXPECT_EQ(rest[0].attempt, 1);
}

TEST_F(GroupAdminTest, ASkippedMessagesSuccessorsKeepTheirInvisibleTime) {
  send({"1", "2", "3"}, "key");
  const std::vector<Got> got = take(membership("g", "m", v1::ORDER_KEY));
  EXPECT_EQ(skip("1").error().message(), "");
  const v1::Membership other = membership("g", "other", v1::ORDER_KEY);
  EXPECT_THAT(take(other), IsEmpty());
  settleAll({got.at(0), got.at(1)});
  sim_.advance(61min);
  EXPECT_THAT(idsOf(take(other)), ElementsAre("3"));
}

TEST_F(GroupAdminTest, APollerThatHoldsTheSuccessorsForGoodDefersASkipUntilItsFailure) {
  send({"1", "2"}, "key");
  const v1::Membership member = membership("g", "m", v1::ORDER_KEY);
  const std::vector<Got> got = sim_.receive(member, 0ms);
  EXPECT_EQ(skip("1").error().code(), v1::CODE_CONFLICT);
  settleAll({got.at(0)}, v1::OUTCOME_FAIL);
  EXPECT_EQ(skip("1").error().message(), "");
  EXPECT_THAT(idsOf(take(member)), ElementsAre("2"));
}

TEST_F(GroupAdminTest, AGroupThatReadsByOffsetCannotSkip) {
  send({"a", "b"});
  commit(1);
  const v1::Error refusal = skip("b").error();
  EXPECT_EQ(refusal.code(), v1::CODE_CONFLICT);
  EXPECT_THAT(refusal.message(), HasSubstr("`gantry group reset` with `--offset 0=2`"));
  EXPECT_EQ(storedOffset(), 1);

  take();
  EXPECT_EQ(skip("b").error().message(), "") << "it has changed to members";
}

TEST_F(GroupAdminTest, ABlockedResendIsShownAndSkippedByItsFirstPlace) {
  const v1::Membership member = membership("g", "m", v1::ORDER_KEY);
  send({"fine", "poison"}, "key");
  settleAll(take(member));
  v1::ResendRequest again;
  again.set_group("g");
  again.set_topic("t");
  again.add_messages()->set_offset(1);
  sim_.call(&Broker::resend, again);
  settleAll(take(member), v1::OUTCOME_FAIL);
  EXPECT_EQ(sim_.subscription("g").blocked_keys().at(0).offset(), 1);
  EXPECT_EQ(skip("poison", 1).error().message(), "");
  EXPECT_THAT(sim_.subscription("g").blocked_keys(), IsEmpty());
}

TEST_F(GroupAdminTest, AMessageIsSkippedWhereverItWaits) {
  send({"due", "held", "leased", "done"});
  const std::vector<Got> got = take();
  settleAll({got[0]}, v1::OUTCOME_FAIL);
  sim_.advance(1min);
  settleAll({got[1]}, v1::OUTCOME_FAIL);
  settleAll({got[3]});
  send({"before", "unread", "after"});
  EXPECT_EQ(skip("due").place().offset(), 0);
  EXPECT_EQ(skip("held").place().offset(), 1);
  EXPECT_EQ(skip("leased").place().offset(), 2);
  EXPECT_EQ(skip("unread").place().offset(), 5);
  EXPECT_EQ(skip("done").error().code(), v1::CODE_NOT_FOUND);
  EXPECT_EQ(skip("nobody").error().code(), v1::CODE_NOT_FOUND);
  rebuild();
  sim_.advance(2h);
  EXPECT_THAT(sim_.storedIds("%DLQ%g"), ElementsAre("due", "held", "leased", "unread"));
  EXPECT_THAT(idsOf(take()), ElementsAre("before", "after"));
}

TEST_F(GroupAdminTest, NamesakesAreToldApartByTheirPlace) {
  take();
  send({"twin", "twin"});
  EXPECT_EQ(skip("twin").error().code(), v1::CODE_CONFLICT);
  EXPECT_EQ(skip("twin", 1).place().offset(), 1);
  const std::vector<Got> left = take();
  ASSERT_THAT(left, SizeIs(1));
  EXPECT_EQ(left[0].stored.offset(), 0);
}

TEST_F(GroupAdminTest, NothingOfAGroupIsDeletedUnderAPollingMember) {
  send({"failed"});
  settleAll(take(), v1::OUTCOME_FAIL);
  EXPECT_THAT(sim_.call(&Broker::deleteGroup, named("g")).error().message(),
              HasSubstr("live member \"m\""));
  EXPECT_EQ(unsubscribe(), v1::CODE_CONFLICT);
  leave();
  EXPECT_EQ(unsubscribe(), kFine);
  rebuild();
  EXPECT_THAT(sim_.call(&Broker::describeGroup, named("g")).group().subscriptions(), IsEmpty());
  EXPECT_EQ(unsubscribe(), v1::CODE_GROUP_NOT_FOUND);

  v1::Membership anew = membership("g");
  anew.mutable_start()->set_last(true);
  take(anew);
  sim_.advance(1min);
  send({"new"});
  settleAll(take(anew), v1::OUTCOME_FAIL);
  sim_.advance(1min);
  EXPECT_THAT(idsOf(take(anew)), ElementsAre("new"));
}

TEST_F(GroupAdminTest, AConsumerDoesNotBringBackADeletedTopic) {
  take();
  ASSERT_FALSE(sim_.call(&Broker::deleteTopic, named("t")).has_error());
  rebuild();
  EXPECT_EQ(joinError(membership("g")), v1::CODE_TOPIC_NOT_FOUND);
  EXPECT_EQ(sim_.broker().topicSettings("t"), nullptr);

  sim_.createTopic(1);
  ASSERT_FALSE(sim_.call(&Broker::deleteTopic, named("t")).has_error());
  EXPECT_EQ(joinError(membership("g")), kFine);
}

TEST_F(GroupAdminTest, TheFirstOrderlyMemberMakesTheGroupOrderly) {
  take(membership("g", "m", v1::ORDER_KEY));
  EXPECT_TRUE(orderly());
  EXPECT_EQ(setOrderly(false), v1::CODE_CONFLICT);
  leave();
  EXPECT_EQ(joinError(membership("g")), v1::CODE_CONFLICT);
  EXPECT_EQ(setOrderly(false), kFine);
  EXPECT_EQ(joinError(membership("g")), kFine);
}

TEST_F(GroupAdminTest, AGroupThatHasMixedOrdersKeepsEachTopicsOwn) {
  const v1::Membership ordered = membership("g", "m", v1::ORDER_KEY);
  v1::Membership concurrent = membership("g");
  concurrent.set_topic("other");
  for (const v1::Membership& member : {concurrent, ordered}) {
    take(member);
    leave();
  }
  // As a broker stores it whose members do not make their group orderly.
  broker::Journal& journal = sim_.broker().journal();
  broker::RecordBuilder draft(journal.state());
  record::Group& def = *draft.change.add_groups() = journal.state().group("g")->def;
  def.mutable_settings()->set_orderly(false);
  journal.write(draft);
  sim_.settle();

  EXPECT_EQ(joinError(ordered), kFine);
  EXPECT_EQ(joinError(concurrent), kFine);
  leave();
  EXPECT_EQ(joinError(concurrent), kFine);
  EXPECT_EQ(joinError(ordered), kFine);
  EXPECT_FALSE(orderly());
  EXPECT_EQ(setOrderly(false), v1::CODE_CONFLICT);
  leave();

  EXPECT_EQ(joinError(membership("g")), v1::CODE_CONFLICT);
  EXPECT_EQ(joinError(membership("g", "m", v1::ORDER_OF_GROUP)), v1::CODE_CONFLICT);
  EXPECT_EQ(setOrderly(false), kFine);
  rebuild();
  EXPECT_EQ(joinError(membership("g")), kFine);
}

TEST_F(GroupAdminTest, AGroupDoesNotBecomeOrderlyUnderUnorderedMembers) {
  const SimulatedBroker::Stream plain(sim_, membership("g", "plain"), 1);
  EXPECT_EQ(setOrderly(true), v1::CODE_CONFLICT);
  v1::Membership ordered = membership("g", "m", v1::ORDER_KEY);
  EXPECT_EQ(joinError(ordered), v1::CODE_CONFLICT);
  ordered.set_topic("other");
  EXPECT_EQ(joinError(ordered), v1::CODE_CONFLICT);
  EXPECT_FALSE(orderly());
}

}  // namespace
}  // namespace gantry::testing
