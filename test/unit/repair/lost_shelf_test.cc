#include "server/broker/journal/journal.h"
#include "test/unit/repair/history.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;

TEST(LostShelfTest, AMessageThatWaitsForAFilterOutlivesTheRecordThatSaidSo) {
  const auto wanting = [](const std::string& tag) {
    v1::Membership made = membership("g", tag);
    made.mutable_filter()->set_tags(tag);
    return made;
  };
  Patient original{Image()};
  ASSERT_TRUE(original.start());
  original.createTopic(1);
  SimulatedBroker::Stream(original, wanting("B"), 0).leave();
  v1::Message waiting = message("waiting");
  waiting.set_tag("B");
  original.send({waiting});
  std::uint64_t shelvedAt = 0;
  {
    SimulatedBroker::Stream other(original, wanting("A"), 0);
    shelvedAt = raw(original.broker().journal().log().end());
    other.setCredit(1);
  }
  original.advance(25h);
  original.send({message("in the next segment")});
  ASSERT_TRUE(original.stop());

  Image image = Image::of(original);
  ASSERT_EQ(image.files.size(), 2);
  image.files.begin()->second.replace(shelvedAt, 40, 40, 'x');
  Patient patient(image, 25h);
  ASSERT_THAT(patient.verify(), ::testing::SizeIs(1));
  ASSERT_TRUE(patient.repair());
  ASSERT_TRUE(patient.start());
  EXPECT_THAT(idsOf(patient.receive(wanting("B"), 1h)), ::testing::ElementsAre("waiting"));
}

}  // namespace
}  // namespace gantry::testing
