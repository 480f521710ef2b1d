#include "server/store/commit_log.h"

#include "gantry/v1/message.pb.h"
#include "test/unit/store/commit_log_fixture.h"
#include "test/unit/store/newer_header.h"

namespace gantry::store {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

TEST_F(CommitLogTest, AMissingSegmentIsDamageAndATrimmedOneIsNot) {
  const Record a = commit("a");
  const Record b = commitToNewSegment("b");
  const Record c = commitToNewSegment("c");
  ASSERT_THAT(reopen(c.offset), IsOk());
  ASSERT_THAT(log->trim(b.offset), IsOk());
  EXPECT_THAT(log->scan(a.offset, c.end, collectInto(recovered)), FailsWith(kNotFound, "deleted"));
  EXPECT_EQ(log->damage(), nullptr);
  ASSERT_THAT(files->remove(pathOf(b.segment)), IsOk());
  EXPECT_THAT(log->scan(b.offset, c.end, collectInto(recovered)),
              FailsWith(kCorruption, "the file is missing"));
  EXPECT_NE(log->damage(), nullptr);
}

TEST_F(CommitLogTest, WhatIsAppendedToAnAbandonedLogIsNeverWritten) {
  const Record kept = commit("kept");
  log->abandon();
  log->append(0, "made from a failed read", {});
  ASSERT_THAT(log->write(), IsOk());
  ASSERT_THAT(log->sync(), IsOk());
  ASSERT_THAT(reopen(), IsOk());
  EXPECT_EQ(log->end(), kept.end);
}

TEST_F(CommitLogTest, ADeletedSegmentIsNoticedThoughItIsOpenAndTakesNoMoreRecords) {
  const Record a = commit("a");
  const Record b = commitToNewSegment("b");
  ASSERT_THAT(log->trim(b.segment), IsOk());
  log->checkFiles();
  EXPECT_FALSE(log->lacksFile() || log->segmentFull());

  ASSERT_THAT(files->remove(pathOf(b.segment)), IsOk());
  log->checkFiles();
  ASSERT_TRUE(log->lacksFile());
  EXPECT_THAT(log->damage()->message(), ::testing::HasSubstr(segmentName(a.end)));
  EXPECT_THAT(scan(b.offset, b.end), ElementsAre(b));
  EXPECT_TRUE(log->segmentFull());
  commitToNewSegment("c");
  EXPECT_FALSE(log->segmentFull());
}

TEST_F(CommitLogTest, RecoversWhatWasAppendedFromAnyRecord) {
  const std::uint64_t id = log->id();
  const Record a = commit("a", {"one", "", std::string(300, 'x')});
  mark();
  const Record b = commit("b");
  const Record c = commitToNewSegment("c", {"two"});
  EXPECT_TRUE(a.opensSegment && !b.opensSegment && c.opensSegment);
  EXPECT_EQ(c.segment, b.end);

  faulty.powerCycle();
  ASSERT_THAT(reopen(), IsOk());
  EXPECT_THAT(recovered, ElementsAre(a, b, c));
  EXPECT_EQ(log->id(), id);
  ASSERT_THAT(reopen(a.end), IsOk());
  EXPECT_THAT(recovered, ElementsAre(b, c));
  ASSERT_THAT(reopen(b.end), IsOk());
  EXPECT_THAT(recovered, ElementsAre(c));
  ASSERT_THAT(reopen(c.end), IsOk());
  EXPECT_THAT(recovered, IsEmpty());
  EXPECT_EQ(log->end(), c.end);
  EXPECT_EQ(log->synced(), c.end);
}

TEST_F(CommitLogTest, EntriesEndToEndParseAsAStoredBatch) {
  v1::Origin origin;
  origin.set_topic("orders");
  const std::string encodedOrigin = origin.SerializeAsString();
  // The sizes cross the points at which a length takes another byte.
  std::vector<std::string> encoded;
  for (const std::size_t base : {0, 16300}) {
    for (std::size_t size = base; size < base + 140; ++size) {
      v1::Message message;
      message.set_body(std::string(size, 'b'));
      encoded.push_back(message.SerializeAsString());
    }
  }
  std::vector<Entry> entries;
  for (std::uint32_t i = 0; i < encoded.size(); ++i) {
    entries.push_back({i, std::uint64_t{i} << 40, -std::int64_t{i}, encoded[i],
                       i % 2 == 1 ? std::string_view(encodedOrigin) : ""});
  }
  const Record record = Record::of(log->append(1, "send", entries));

  std::string bytes;
  ASSERT_THAT(log->read(record.locations, bytes), IsOk());
  v1::StoredBatch batch;
  ASSERT_TRUE(batch.ParseFromString(bytes));
  ASSERT_EQ(batch.messages_size(), entries.size());
  std::string_view rest = bytes;
  auto stored = batch.messages().begin();
  for (const Entry& entry : entries) {
    const Entry decoded = decodeEntry(rest.substr(0, entry.location.size));
    rest.remove_prefix(entry.location.size);
    const auto expected = std::tuple(entry.queue, entry.queueOffset, entry.storeTimeMs,
                                     std::string(entry.message), std::string(entry.origin));
    ASSERT_EQ(std::tuple(decoded.queue, decoded.queueOffset, decoded.storeTimeMs,
                         std::string(decoded.message), std::string(decoded.origin)),
              expected);
    ASSERT_EQ(
        std::tuple(stored->queue(), stored->offset(), stored->store_time_ms(),
                   stored->message().SerializeAsString(), stored->origin().SerializeAsString()),
        expected);
    ASSERT_EQ(stored->has_origin(), !entry.origin.empty());
    ++stored;
  }
}

TEST_F(CommitLogTest, TheBytesOfFormatOneNeverChange) {
  const auto hex = [](std::string_view bytes) {
    std::string text;
    for (const unsigned char byte : bytes) {
      text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    }
    return text;
  };
  constexpr std::uint64_t kId = 0x1122334455667788;
  constexpr LogOffset kOffset{0x500000010};
  std::vector<Entry> entries{{1, 2, 3, "m", "o"}};
  std::string record(RecordCodec::encodedSize("c", entries), '\0');
  RecordCodec(kId).encode(kOffset, LogOffset{4}, 5, "c", entries, record.data());
  EXPECT_EQ(hex(encodeSegmentHeader({kId, kOffset})),
            "47414e5452594c470100000088776655443322111000000005000000fa7d473d");
  EXPECT_EQ(hex(record),
            "c433221154da010b4d0000000100000048f7cc2e2541496a05000000000000000400000000000000"
            "630a220dc94940b015010000001902000000000000002103000000000000002a016d32016f");
}

TEST_F(CommitLogTest, ReadsAnyMixOfWrittenAndUnwrittenEntries) {
  const Record a = commit("a", {"a0", "a1", std::string(5000, 'x'), "a3"});
  const Record b = commitToNewSegment("b", {"b0", "b1", "b2"});
  const Record c = append(*log, "c", {"c0"});
  log->roll();
  const Record d = append(*log, "d", {"d0"});
  const std::vector<Location> wanted{a.locations[0], a.locations[1], a.locations[3],
                                     b.locations[0], b.locations[2], c.locations[0],
                                     d.locations[0], a.locations[1], a.locations[1]};
  const auto expected = ElementsAre("a0", "a1", "a3", "b0", "b2", "c0", "d0", "a1", "a1");
  EXPECT_THAT(readMessages(*log, wanted), expected);
  ASSERT_THAT(log->write(), IsOk());
  EXPECT_THAT(readMessages(*log, wanted), expected);
}

TEST_F(CommitLogTest, ReadIfCachedRefusesToWait) {
  const Record cold = commit("a", {"cold"});
  const Record fresh = append(*log, "b", {"fresh"});
  faulty.setCold(true);
  const std::vector<Location> both{fresh.locations[0], cold.locations[0]};
  std::string bytes = "kept";
  EXPECT_FALSE(*log->readIfCached(both, bytes));
  EXPECT_EQ(bytes, "kept");
  EXPECT_TRUE(*log->readIfCached(fresh.locations, bytes));

  EXPECT_THAT(readMessages(*log, cold.locations), ElementsAre("cold"));
  bytes.clear();
  ASSERT_TRUE(*log->readIfCached(both, bytes));
  EXPECT_THAT(messagesIn(bytes, both), ElementsAre("fresh", "cold"));
}

TEST_F(CommitLogTest, ADamagedEntryIsNeverServedButItsNeighboursAre) {
  const Record record = commit("a", {"before", "victim", "after"});
  const Location victim = record.locations[1];
  for (LogOffset at = victim.offset; at < victim.end(); at = at + 1) {
    damage(record, at);
    std::string bytes = "kept";
    ASSERT_THAT(log->read(record.locations, bytes),
                FailsWith(kCorruption, segmentName(record.segment) + " is damaged at log offset " +
                                           std::to_string(raw(victim.offset))));
    EXPECT_EQ(bytes, "kept");
    EXPECT_THAT(readMessages(*log, {record.locations[0], record.locations[2]}),
                ElementsAre("before", "after"));
    damage(record, at);
  }
}

TEST_F(CommitLogTest, AnEntryIsValidOnlyAtItsOwnPosition) {
  const Record record = commit("a", {"pay 1", "pay 9"});
  std::string first;
  ASSERT_THAT(log->read({record.locations.data(), 1}, first), IsOk());
  ASSERT_THAT(fileOf({})->writeAt(filePosition({}, record.locations[1].offset), first), IsOk());
  EXPECT_THAT(log->read(record.locations, first), FailsWith(kCorruption, "checksum"));
  const Location pastTheEnd{log->end(), 40};
  EXPECT_THAT(log->read({&pastTheEnd, 1}, first), FailsWith(kCorruption, "the log ends at"));
}

TEST_F(CommitLogTest, ScanVisitsWrittenRecordsThatStartInTheRange) {
  const Record a = commit("a", {std::string(10000, 'x')});
  mark();
  const Record b = commit("b");
  const Record c = commitToNewSegment("c");
  append(*log, "unwritten");
  EXPECT_THAT(scan(a.offset, a.offset + 1), ElementsAre(a));
  EXPECT_THAT(scan(a.end, c.offset), ElementsAre(b));
  EXPECT_THAT(scan(b.offset, b.offset), IsEmpty());
  EXPECT_THAT(scan(log->begin(), log->end()), ElementsAre(a, b, c));

  Records stepwise;
  for (LogOffset at = log->begin(); at < log->written();) {
    at = *log->scan(at, at + 1, collectInto(stepwise));
  }
  EXPECT_THAT(stepwise, ElementsAre(a, b, c));

  const auto refuse = [](const RecordView&) -> Status { return Error(kCancelled, "enough"); };
  EXPECT_THAT(log->scan(a.offset, c.end, refuse).status(), FailsWith(kCancelled, "enough"));
  damage(b, b.offset + 9);
  EXPECT_THAT(log->scan(a.offset, c.end, collectInto(stepwise)).status(),
              FailsWith(kCorruption, "log offset " + std::to_string(raw(b.offset))));
}

TEST_F(CommitLogTest, AFlipAnywhereInAVouchedRecordIsDamageAndChangesNothing) {
  commit("a");
  const Record b = commit("b", {"one", "two"});
  mark();
  for (LogOffset at = b.offset; at < b.end; at = at + 1) {
    damage(b, at);
    const int steps = faulty.steps();
    ASSERT_THAT(reopen(),
                FailsWith(kCorruption, segmentName(b.segment) + " is damaged at log offset " +
                                           std::to_string(raw(b.offset))));
    ASSERT_EQ(faulty.steps(), steps);
    damage(b, at);
  }
  EXPECT_THAT(reopen(), IsOk());
}

TEST_F(CommitLogTest, AWitnessIsFoundBeyondMegabytesOfZeros) {
  // The witness's header comes to lie before, across and after the edge of a search window.
  for (const std::size_t shortBy : {0, 1, 3, 39, 40}) {
    directory = "/zeros" + std::to_string(shortBy);
    ASSERT_THAT(reopen(), IsOk());
    const Record big = commit(std::string((2 << 20) - kRecordHeaderBytes - shortBy, 'x'));
    mark();
    ASSERT_THAT(fileOf({})->writeAt(filePosition({}, {}), std::string(raw(big.end), 0)), IsOk());
    EXPECT_THAT(reopen(), FailsWith(kCorruption, "shows that it was synced"));
  }
}

TEST_F(CommitLogTest, ALaterSegmentVouchesForAllBeforeIt) {
  const Record a = append(*log, "a");
  commitToNewSegment("b");
  damage(a, a.offset);
  EXPECT_THAT(reopen(), FailsWith(kCorruption, segmentName(a.segment)));
}

TEST_F(CommitLogTest, RecordsBehindATornOneAreCutAndNeverComeBack) {
  const Record a = commit("a");
  const Record torn = append(*log, "b");
  append(*log, "stale");
  ASSERT_THAT(flush(*log), IsOk());
  damage(torn, torn.offset + kRecordHeaderBytes);
  ASSERT_THAT(reopen(), IsOk());
  EXPECT_THAT(recovered, ElementsAre(a));

  const Record sameSize = commit("c");
  ASSERT_EQ(sameSize.end, torn.end);
  faulty.powerCycle();
  ASSERT_THAT(reopen(), IsOk());
  EXPECT_THAT(recovered, ElementsAre(a, sameSize));
}

TEST_F(CommitLogTest, ABodyThatImitatesARecordDoesNotTurnATornTailIntoDamage) {
  // A client can work out the low half of the log id from the checksums that it is sent.
  const RecordCodec guess(log->id() ^ (std::uint64_t{1} << 50));
  const Record a = commit("a");
  const LogOffset at = a.end + kRecordHeaderBytes;
  std::string imitation(kRecordHeaderBytes, '\0');
  guess.encode(at, at, 0, {}, {}, imitation.data());
  const Record torn = commit(imitation);
  damage(torn, torn.offset);
  ASSERT_THAT(reopen(), IsOk());
  EXPECT_THAT(recovered, ElementsAre(a));
}

TEST_F(CommitLogTest, MarkersFollowOnlySyncedRecordsThatNothingVouchesFor) {
  EXPECT_FALSE(log->appendMarker(0));
  append(*log, "a");
  EXPECT_FALSE(log->appendMarker(0));
  ASSERT_THAT(flush(*log), IsOk());
  ASSERT_THAT(reopen(), IsOk());
  mark();
  EXPECT_FALSE(log->appendMarker(0));
  ASSERT_THAT(reopen(), IsOk());
  EXPECT_FALSE(log->appendMarker(0));

  commit("b");
  log->roll();
  EXPECT_FALSE(log->appendMarker(0));
  EXPECT_TRUE(log->segmentEmpty());
}

TEST_F(CommitLogTest, ACrashCanLeaveTheLastSegmentEmpty) {
  const Record a = commit("a");
  const Record b = commitToNewSegment("b");
  damage(b, b.offset);
  ASSERT_THAT(reopen(), IsOk());
  EXPECT_THAT(recovered, ElementsAre(a));
  EXPECT_TRUE(log->segmentEmpty());
  EXPECT_FALSE(log->appendMarker(0));
  EXPECT_TRUE(commit("snapshot").opensSegment);
}

TEST_F(CommitLogTest, ALogThatEndsBeforeTheCheckpointIsDamaged) {
  const Record a = commit("a");
  const Record b = commit("b", {std::string(100000, 'x')});
  ASSERT_THAT(reopen(b.end), IsOk());
  for (const LogOffset cut : {b.offset + 500, a.end, a.offset}) {
    ASSERT_THAT(fileOf({})->truncate(filePosition({}, cut)), IsOk());
    EXPECT_THAT(reopen(b.end), FailsWith(kCorruption, "no whole record ends there"));
    ASSERT_THAT(fileOf({})->allocate(1 << 20), IsOk());
    EXPECT_THAT(reopen(b.end), FailsWith(kCorruption, "no whole record ends there"));
  }
}

TEST_F(CommitLogTest, AMissingSegmentIsNamedEvenBeforeTheCheckpoint) {
  commit("a");
  ASSERT_THAT(log->prepare(), IsOk());
  const Record b = commitToNewSegment("b");
  const Record c = commitToNewSegment("c");
  ASSERT_THAT(files->remove(pathOf(b.segment)), IsOk());
  EXPECT_THAT(reopen(c.end), FailsWith(kCorruption, segmentName(b.segment) + " is missing"));
  ASSERT_THAT(files->remove(pathOf({})), IsOk());
  EXPECT_THAT(reopen(b.offset), FailsWith(kCorruption, "oldest segment"));
}

TEST_F(CommitLogTest, RefusesHeadersThatAreNewerDamagedOrForeign) {
  commit("a");
  const Record b = commitToNewSegment("b");
  const std::uint64_t id = log->id();
  faulty.flipBit(pathOf(b.segment), 14);
  EXPECT_THAT(reopen(), FailsWith(kCorruption, "the header of segment"));
  ASSERT_THAT(fileOf(b.segment)->writeAt(0, encodeSegmentHeader({id + 1, b.segment})), IsOk());
  EXPECT_THAT(reopen(), FailsWith(kCorruption, "another log"));
  ASSERT_THAT(fileOf(b.segment)->writeAt(0, encodeSegmentHeader({id, b.end})), IsOk());
  EXPECT_THAT(reopen(), FailsWith(kCorruption, "was made as"));
  ASSERT_THAT(fileOf(b.segment)->writeAt(8, "\x02"), IsOk());
  EXPECT_THAT(reopen(), FailsWith(kCorruption, "the header of segment"));
  ASSERT_THAT(fileOf(b.segment)->writeAt(0, testing::newerSegmentHeader()), IsOk());
  EXPECT_THAT(reopen(),
              FailsWith(kUnsupported, "format version 2, and this program reads up to version 1"));
}

TEST_F(CommitLogTest, RefusesASegmentSizeWhoseOffsetsWouldNotFit) {
  segmentBytes = std::uint64_t{4} << 30;
  EXPECT_THAT(reopen(), FailsWith(kInvalidArgument, "2147483648"));
}

TEST_F(CommitLogTest, AFailedSyncIsNeverRetried) {
  append(*log, "a");
  ASSERT_THAT(log->write(), IsOk());
  faulty.failFrom(faulty.steps());
  ASSERT_THAT(log->sync(), FailsWith(kIoError, "injected"));
  const int steps = faulty.steps();
  faulty.failFrom(steps + 100);
  append(*log, "b");
  EXPECT_THAT(log->sync(), FailsWith(kIoError, "injected"));
  EXPECT_THAT(log->write(), FailsWith(kIoError, "injected"));
  EXPECT_EQ(faulty.steps(), steps);
  EXPECT_EQ(log->synced(), LogOffset{});
}

TEST_F(CommitLogTest, PreparesLittleAtFirstAndMoreAsItIsUsed) {
  ASSERT_TRUE(log->wantsPreparing());
  ASSERT_THAT(log->prepare(), IsOk());
  EXPECT_FALSE(log->wantsPreparing());
  EXPECT_EQ(*fileOf({})->size(), kSegmentHeaderBytes + (1 << 20));

  const Record big = commit(std::string(3 << 20, 'x'));
  faulty.failFrom(faulty.steps());
  EXPECT_THAT(log->prepare(), FailsWith(kIoError, "injected"));
  EXPECT_FALSE(log->wantsPreparing());
  faulty.failFrom(faulty.steps() + 100);
  const Record next = commitToNewSegment("the log goes on");
  ASSERT_THAT(log->prepare(), IsOk());
  EXPECT_EQ(*fileOf({})->size(), filePosition({}, big.end));
  EXPECT_GT(*fileOf(next.segment)->size(), 3 << 20);
}

TEST_F(CommitLogTest, TrimDeletesWholeSegmentsButNeverTheLast) {
  const Record a = commit("a", {"gone"});
  const Record b = commitToNewSegment("b", {"kept"});
  const Record c = commitToNewSegment("c");
  ASSERT_THAT(log->trim(b.offset + 1), IsOk());
  EXPECT_EQ(log->begin(), b.segment);
  std::string bytes;
  EXPECT_THAT(log->read(a.locations, bytes), FailsWith(kNotFound, "deleted"));
  EXPECT_THAT(log->scan(a.offset, c.end, collectInto(recovered)).status(),
              FailsWith(kNotFound, "deleted"));
  EXPECT_THAT(readMessages(*log, b.locations), ElementsAre("kept"));
  ASSERT_THAT(log->trim(c.end), IsOk());
  EXPECT_THAT(*files->list(directory), ElementsAre(segmentName(c.segment)));
}

TEST_F(CommitLogTest, TheNextTrimFinishesAFailedOne) {
  commit("a");
  const Record b = commitToNewSegment("b");
  const Record c = commitToNewSegment("c");
  faulty.failFrom(faulty.steps());
  ASSERT_THAT(log->trim(b.segment), FailsWith(kIoError, "injected"));
  faulty.failFrom(faulty.steps() + 100);
  ASSERT_THAT(log->trim(c.segment), IsOk());
  EXPECT_THAT(*files->list(directory), ElementsAre(segmentName(c.segment)));
}

}  // namespace
}  // namespace gantry::store
