#include "sdk/src/producer/spool/rejected_folder.h"

#include <absl/strings/escaping.h>
#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>

#include "sdk/src/producer/outgoing.h"
#include "wire/rules.h"

namespace gantry::sdk {
namespace {

/// How much of a file's end is searched for ids. It covers several rounds of the replay.
constexpr std::uint64_t kTailBytes = 8 << 20;
constexpr std::size_t kMaxKeptIds = 1 << 18;
constexpr std::string_view kLineStart = R"({"id":")";

std::string jsonText(std::string_view text) {
  if (!wire::isUtf8(text)) return jsonText(absl::CHexEscape(std::string(text)));
  std::string json = "\"";
  for (const char c : text) {
    if (static_cast<unsigned char>(c) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(c));
      continue;
    }
    if (c == '"' || c == '\\') json += '\\';
    json += c;
  }
  return json + '"';
}

std::string selectorText(const SpooledBatch::Item& item) {
  if (item.selector == Selection::Kind::kNone) return {};
  return fmt::format("{} {}", item.selector == Selection::Kind::kHash ? "hash" : "index",
                     item.selectorValue);
}

std::string lineOf(const RejectedSend& send, const std::string& selector) {
  const Message& message = send.message;
  std::string line = R"({"id":)" + jsonText(send.messageId);
  const auto add = [&](std::string_view name, const auto& json) {
    line += fmt::format(R"(,"{}":{})", name, json);
  };
  const auto addText = [&](std::string_view name, std::string_view text) {
    if (!text.empty()) add(name, jsonText(text));
  };
  addText("topic", message.topic());
  if (wire::isUtf8(message.body())) {
    add("body", jsonText(message.body()));
  } else {
    addText("body_base64", absl::Base64Escape(message.body()));
  }
  addText("tag", message.tag());
  std::string keys;
  for (const std::string& key : message.keys()) keys += "," + jsonText(key);
  if (!keys.empty()) add("keys", "[" + keys.substr(1) + "]");
  std::string properties;
  for (const auto& [name, value] : message.properties()) {
    properties += "," + jsonText(name) + ":" + jsonText(value);
  }
  if (!properties.empty()) add("properties", "{" + properties.substr(1) + "}");
  addText("message_group", message.messageGroup());
  addText("dedup_key", message.dedupKey());
  addText("traceparent", message.traceContext());
  if (message.priority()) add("priority", *message.priority());
  if (message.delay().count() != 0) addText("delay", fmt::format("{}ms", message.delay().count()));
  if (message.delayTimeLevel() != 0) add("delay_level", message.delayTimeLevel());
  if (const auto due = message.deliveryTime()) add("due_time_ms", toEpochMs(*due));
  add("origin", R"({"error":)" + jsonText(send.error.message()) +
                    (selector.empty() ? "" : R"(,"selector":)" + jsonText(selector)) + "}");
  return line + "}\n";
}

}  // namespace

RejectedSend Rejection::send() const {
  return toRejectedSend(*topic, *item, sendError(*topic, cause));
}

std::filesystem::path RejectedFolder::fileOf(const std::string& topic) const {
  return directory_ / (wire::checkTopicName(topic) ? topic + ".jsonl" : "+invalid.jsonl");
}

std::uint64_t RejectedFolder::bytes() const {
  std::uint64_t total = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory_, error), last; !error && entry != last;
       entry.increment(error)) {
    std::error_code gone;
    const std::uintmax_t size = entry->file_size(gone);
    if (!gone && entry->path().extension() == ".jsonl") total += size;
  }
  return total;
}

Status RejectedFolder::keep(std::span<const Rejection> rejections) {
  const std::lock_guard lock(mutex_);
  if (const std::uint64_t used = bytes(); used >= maxBytes_) {
    return Error(
        ErrorCode::kResourceExhausted,
        fmt::format("{} is full: it holds {} bytes, and spool.maxBytes is {}. Move its "
                    "files away, to make room for a message that is rejected: {}",
                    directory_.native(), used, maxBytes_, rejections.front().cause.message()));
  }
  if (Status created = createDirectories(directory_); !created) return created;
  std::set<std::string> topics;
  for (const Rejection& rejection : rejections) topics.insert(*rejection.topic);
  for (const std::string& topic : topics) {
    if (Status written = append(topic, rejections); !written) {
      recovered_.clear();
      return written;
    }
  }
  if (!latest_ || !rejections.front().follows()) latest_ = rejections.front().cause;
  return File(directory_, O_RDONLY).sync();
}

Status RejectedFolder::append(const std::string& topic, std::span<const Rejection> rejections) {
  File file(fileOf(topic), O_RDWR | O_CREAT);
  if (recovered_.insert(topic).second) {
    if (Status recovered = recover(file); !recovered) return recovered;
  }
  Result<std::uint64_t> end = file.size();
  if (!end) return end.error();
  for (const Rejection& rejection : rejections) {
    if (*rejection.topic != topic) continue;
    const RejectedSend send = rejection.send();
    if (kept_.contains(send.messageId)) continue;
    const std::string line = lineOf(send, selectorText(*rejection.item));
    if (Status written = file.write(*end, line); !written) return written;
    *end += line.size();
  }
  return file.sync();
}

Status RejectedFolder::recover(File& file) {
  const Result<std::uint64_t> size = file.size();
  if (!size) return size.error();
  if (kept_.size() > kMaxKeptIds) kept_.clear();
  std::uint64_t end = *size;
  for (bool whole = false; end > 0 && !whole;) {
    const std::uint64_t from = end - std::min(end, kTailBytes);
    const Result<std::string> tail = file.read(from, end - from);
    if (!tail) return tail.error();
    const std::string_view lines = std::string_view(*tail).substr(0, tail->rfind('\n') + 1);
    whole = !lines.empty();
    end = from + lines.size();
    for (std::size_t at = 0; at < lines.size(); at = lines.find('\n', at) + 1) {
      if (!lines.substr(at).starts_with(kLineStart)) continue;
      const std::string_view rest = lines.substr(at + kLineStart.size());
      kept_.insert(std::string(rest.substr(0, rest.find('"'))));
    }
  }
  return end == *size ? Status() : file.truncateAndSync(end);
}

Status RejectedFolder::check() {
  const std::lock_guard lock(mutex_);
  if (bytes() == 0) return {};
  return Error(
      latest_ ? latest_->code() : ErrorCode::kFailedPrecondition,
      fmt::format("spooled messages were rejected and are not stored. They are kept in {}: "
                  "mend the cause that each line names, send each file with `gantry send "
                  "-t TOPIC --jsonl`, and remove it.{}",
                  directory_.native(), latest_ ? " The latest cause: " + latest_->message() : ""));
}

}  // namespace gantry::sdk
