// Between them, the fixtures hold every field that a broker can store.

#include <google/protobuf/descriptor.h>

#include <set>

#include "server/broker/record.pb.h"
#include "server/broker/state/checkpoint.h"
#include "server/broker/state/view_key.h"
#include "server/store/commit_log.h"
#include "test/integration/formats/fixture.h"

namespace gantry::testing {
namespace {

namespace pb = google::protobuf;

/// Fields of record.proto and of what it refers to, and the values of its own enums.
class Unseen {
 public:
  Unseen() {
    const pb::FileDescriptor& file = *record::Change::descriptor()->file();
    for (int i = 0; i < file.message_type_count(); ++i) expect(*file.message_type(i));
    expect(*v1::Message::descriptor());
    expect(*v1::Origin::descriptor());
  }

  template <typename Type>
  void seeEncoded(std::string_view bytes) {
    Type message;
    EXPECT_TRUE(message.ParseFromString(std::string(bytes))) << message.GetTypeName();
    see(message);
  }

  [[nodiscard]] const std::set<std::string>& names() const { return names_; }

 private:
  void expect(const pb::Descriptor& type) {
    for (int i = 0; i < type.field_count(); ++i) {
      const pb::FieldDescriptor& field = *type.field(i);
      if (!names_.emplace(field.full_name()).second) continue;
      if (field.message_type() != nullptr) expect(*field.message_type());
      const pb::EnumDescriptor* const values = field.enum_type();
      if (values == nullptr || values->file() != record::Change::descriptor()->file()) continue;
      for (int k = 0; k < values->value_count(); ++k) names_.emplace(values->value(k)->full_name());
    }
  }

  void see(const pb::Message& message) {
    const pb::Reflection& reflection = *message.GetReflection();
    EXPECT_TRUE(reflection.GetUnknownFields(message).empty())
        << message.GetTypeName() << " has lost a field that a fixture holds";
    for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
      const pb::FieldDescriptor* const field = message.GetDescriptor()->field(i);
      const bool nests = field->message_type() != nullptr;
      if (field->is_repeated()) {
        for (int k = 0; k < reflection.FieldSize(message, field); ++k) {
          names_.erase(std::string(field->full_name()));
          if (nests) see(reflection.GetRepeatedMessage(message, field, k));
        }
        continue;
      }
      if (field->enum_type() != nullptr)
        names_.erase(std::string(reflection.GetEnum(message, field)->full_name()));
      if (!reflection.HasField(message, field)) continue;
      names_.erase(std::string(field->full_name()));
      if (nests) see(reflection.GetMessage(message, field));
    }
  }

  std::set<std::string> names_;
};

void seeLog(const std::filesystem::path& directory, Unseen& unseen) {
  const auto log = must(store::CommitLog::open(store::posixFileSystem(), {.directory = directory}));
  EXPECT_OK(log->recover(log->begin(), [&](const store::RecordView& record) {
    unseen.seeEncoded<record::Change>(record.change);
    for (const store::Entry& entry : record.entries) {
      unseen.seeEncoded<v1::Message>(entry.message);
      unseen.seeEncoded<v1::Origin>(entry.origin);
    }
    return Status();
  }));
}

void seeViews(const std::filesystem::path& directory, Unseen& unseen) {
  using broker::View;
  const auto views = must(store::openRocksViewDisk(directory));
  unseen.seeEncoded<record::Checkpoint>(must(broker::getCheckpoint(*views)));
  EXPECT_OK(views->scan({"", "\xff"}, [&](std::string_view key, std::string_view value) {
    switch (static_cast<View>(key.front())) {
      case View::kHold: unseen.seeEncoded<record::Hold>(value); break;
      case View::kFact: unseen.seeEncoded<record::ExpiringFact>(value); break;
      case View::kMilestone: unseen.seeEncoded<record::Milestone>(value); break;
      case View::kTraceIndex: unseen.seeEncoded<record::TraceIndexEntry>(value); break;
      default: break;  // The others are no messages of record.proto.
    }
    return true;
  }));
}

TEST(FixturesTest, HoldEveryFieldOfEveryRecord) {
  Unseen unseen;
  ASSERT_TRUE(unseen.names().contains("gantry.record.Progress.Open.error"));
  for (const auto& fixture : std::filesystem::directory_iterator(FIXTURES)) {
    if (!fixture.is_directory()) continue;
    const TemporaryDirectory data;
    copyTree(fixture.path() / "data", data.path());
    seeLog(data.path() / "commitlog", unseen);
    // Views of another version are never read.
    if (readFacts(fixture).at("views-version") == std::to_string(broker::kViewsVersion)) {
      seeViews(data.path() / "views", unseen);
    }
  }
  EXPECT_THAT(unseen.names(), ::testing::IsEmpty())
      << "Add a fixture that holds these: see test/integration/formats/README.md.";
}

}  // namespace
}  // namespace gantry::testing
