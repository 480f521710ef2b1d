// After a first byte that chooses, the input is either the payload of a frame or a head, or steps
// that write a spool with the real code, checksums and all, and then harm its files.
#include <gantry/log.h>

#include <fstream>
#include <map>
#include <sstream>

#include "sdk/src/producer/spool/spool_files.h"
#include "sdk/src/producer/spool/spooled_batch.h"
#include "test/fuzz/harm.h"
#include "test/fuzz/property.h"
#include "test/fuzz/quiet_protobuf.h"
#include "test/fuzz/targets.h"
#include "testing/src/temporary_directory.h"

namespace gantry::fuzz {
namespace {

using sdk::SpoolFiles;

std::string encodeBatches(const std::deque<sdk::SpooledBatch>& batches) {
  std::string bytes;
  for (const sdk::SpooledBatch& batch : batches) sdk::appendSpooledBatch(batch, bytes);
  return bytes;
}

void checkBatches(std::string_view payload) {
  const QuietProtobuf quiet;
  std::deque<sdk::SpooledBatch> batches;
  if (!sdk::parseSpooledBatches(payload, batches)) return;
  const std::string bytes = encodeBatches(batches);
  std::deque<sdk::SpooledBatch> again;
  require(sdk::parseSpooledBatches(bytes, again) && encodeBatches(again) == bytes,
          "batches survive being saved in the head");
  for (const sdk::SpooledBatch& batch : batches) {
    for (const sdk::SpooledBatch::Item& item : batch.items) {
      require(item.selector < sdk::Selection::Kind::kCustom &&
                  item.affinity.kind <= sdk::Affinity::Kind::kMessageGroup,
              "a batch holds only known kinds");
      const RejectedSend send = toRejectedSend(batch.topic, item, {ErrorCode::kConflict, ""});
      require(send.message.topic() == batch.topic, "a message can be handed back");
    }
  }
}

void checkUnfinished(std::string_view payload) {
  const QuietProtobuf quiet;
  sdk::Unfinished unfinished;
  if (!sdk::parseUnfinished(payload, unfinished)) return;
  const std::string bytes = sdk::encodeUnfinished(unfinished);
  sdk::Unfinished again;
  require(sdk::parseUnfinished(bytes, again) && sdk::encodeUnfinished(again) == bytes,
          "what is unfinished survives being saved in the head");
}

class SpoolStory {
 public:
  explicit SpoolStory(Input& steps) : steps_(steps), segmentBytes_(1 + steps.byte()) {}

  void run() {
    reopenWhole();
    for (int count = 0; count < 24 && !steps_.empty() && write(); ++count) {
    }
    files_.reset();
    const Contents sound = contents();
    Contents harmed = sound;
    for (int count = 0; count < 6 && !steps_.empty(); ++count) harm(harmed, steps_);
    for (const auto& [name, bytes] : sound) std::filesystem::remove(directory_.path() / name);
    for (const auto& [name, bytes] : harmed) std::ofstream(directory_.path() / name) << bytes;

    SpoolFiles::Head head;
    auto opened = SpoolFiles::open(directory_.path(), segmentBytes_, head);
    if (!opened) {
      const std::string& text = opened.error().message();
      require(harmed != sound, "a sound spool opens", text);
      require(opened.error().code() == ErrorCode::kCorruption &&
                  mentions(text, directory_.path().native() + "/"),
              "damage is called so, with its file", text);
      return require(contents() == harmed, "a refusal changes nothing", text);
    }
    if (harmed.empty()) return;  // That is a new spool.
    files_ = std::move(*opened);
    forgetLostFrames(sound, harmed);
    checkWhole(head);
    append("after the recovery");
    reopenWhole();
  }

 private:
  enum class Step { kAppend, kTake, kReopen, kStop, kCount };

  bool write() {
    switch (steps_.choice<Step>()) {
      case Step::kAppend: append("+" + std::string(steps_.text())); return true;
      case Step::kTake:
        if (!frames_.empty()) frames_.erase(frames_.begin());
        head_ = {frames_.empty() ? files_->end() : frames_.begin()->first,
                 std::string(steps_.text())};
        requireOk(files_->save(head_), "the head is saved");
        return true;
      case Step::kReopen: reopenWhole(); return true;
      default: return false;
    }
  }

  void append(const std::string& payload) {
    frames_[files_->end()] = payload;
    requireOk(files_->append(payload), "a frame is appended");
  }

  /// A frame may be lost without an error only if it was harmed, and all after it too.
  void forgetLostFrames(const Contents& sound, const Contents& harmed) {
    for (auto lost = frames_.lower_bound(files_->end()); lost != frames_.end();
         lost = frames_.erase(lost)) {
      const std::size_t size = SpoolFiles::kFrameHeaderBytes + lost->second.size();
      const std::string name =
          std::find_if(sound.rbegin(), sound.rend(), [&](const auto& file) {
            return file.first.ends_with(".spool") && std::stoull(file.first) <= lost->first;
          })->first;
      require(!isUnharmed(sound, harmed, name, lost->first - std::stoull(name), size),
              "no whole frame is dropped in silence", name);
    }
  }

  void checkWhole(const SpoolFiles::Head& head) {
    require(head.position == head_.position && head.unfinished == head_.unfinished,
            "the head is as it was saved");
    std::uint64_t end = head.position;
    for (const auto& [position, payload] : frames_) {
      const Result<std::string> read = files_->read(position);
      require(read && *read == payload, "a frame is read as it was appended");
      end += SpoolFiles::kFrameHeaderBytes + payload.size();
    }
    require(files_->end() == end, "no frame is invented");
  }

  void reopenWhole() {
    files_.reset();
    SpoolFiles::Head head;
    auto opened = SpoolFiles::open(directory_.path(), segmentBytes_, head);
    requireOk(opened, "a sound spool opens");
    files_ = std::move(*opened);
    checkWhole(head);
  }

  [[nodiscard]] Contents contents() const {
    Contents all;
    for (const auto& entry : std::filesystem::directory_iterator(directory_.path())) {
      if (entry.path().filename() == "lock") continue;  // It is empty, and any open() makes it.
      std::ostringstream bytes;
      bytes << std::ifstream(entry.path(), std::ios::binary).rdbuf();
      all[entry.path().filename()] = bytes.str();
    }
    return all;
  }

  Input& steps_;
  const std::uint64_t segmentBytes_;
  const testing::TemporaryDirectory directory_;
  std::unique_ptr<SpoolFiles> files_;
  SpoolFiles::Head head_;
  std::map<std::uint64_t, std::string> frames_;  ///< From the head on, by position.
};

}  // namespace

void spool(std::string_view input) {
  setLogSink(nullptr, LogLevel::kError);
  Input steps(input);
  if (steps.byte() % 2 != 0) return SpoolStory(steps).run();
  const std::string_view payload = steps.rest();
  checkBatches(payload);
  checkUnfinished(payload);
}

}  // namespace gantry::fuzz
