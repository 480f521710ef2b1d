// The one file that uses nlohmann-json, which is slow to compile.
#include "server/reports/json.h"

#include <absl/strings/escaping.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "server/text/values.h"
#include "wire/rules.h"

namespace gantry::inline reports {
namespace {

using Json = nlohmann::json;

std::string encode(std::string_view text) {
  const bool plain = std::ranges::all_of(
      text, [](char byte) { return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\'; });
  if (plain) return fmt::format("\"{}\"", text);
  return Json(text).dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

template <typename Item, typename Encode>
std::string encodeArray(const std::vector<Item>& items, const Encode& encodeItem) {
  std::string array = "[";
  for (const Item& item : items) {
    if (array.size() > 1) array += ',';
    array += encodeItem(item);
  }
  return array + ']';
}

enum class Shape { kString, kScalar, kStrings, kObject, kAny };

struct Field {
  std::string_view name;
  Shape shape;
  std::string_view expected;
  void (*apply)(Message& message, std::string&& value) = nullptr;
};

void setBase64Body(Message& message, std::string&& value) {
  std::string body;
  if (!absl::Base64Unescape(value, &body)) throw UsageError("it is not base64");
  message.setBody(std::move(body));
}

void setDueTime(Message& message, std::string&& value) {
  // Seconds would read as a time in January 1970, and the message would come at once.
  constexpr std::int64_t kLargestInSeconds = 10'000'000'000;
  const std::int64_t ms = parseInteger(value, 0, kLatestTime.time_since_epoch().count());
  if (ms < kLargestInSeconds) {
    throw UsageError(fmt::format("{} looks like seconds. Give milliseconds since 1970", ms));
  }
  message.setDeliveryTime(Time(std::chrono::milliseconds(ms)));
}

constexpr std::array<Field, 12> kFields = {{
    {"body", Shape::kString, "a string",
     [](Message& message, std::string&& value) { message.setBody(std::move(value)); }},
    {"body_base64", Shape::kString, "a string", setBase64Body},
    {"tag", Shape::kString, "a string",
     [](Message& message, std::string&& value) { message.setTag(std::move(value)); }},
    {"keys", Shape::kStrings, "an array of strings",
     [](Message& message, std::string&& value) { message.addKey(std::move(value)); }},
    {"properties", Shape::kObject, "an object of strings, numbers or booleans"},
    {"message_group", Shape::kString, "a string",
     [](Message& message, std::string&& value) { message.setMessageGroup(std::move(value)); }},
    {"dedup_key", Shape::kString, "a string",
     [](Message& message, std::string&& value) { message.setDedupKey(std::move(value)); }},
    {"delay", Shape::kScalar, "a duration such as \"10s\"",
     [](Message& message, std::string&& value) { message.setDelay(parseDuration(value)); }},
    {"delay_level", Shape::kScalar, "a whole number",
     [](Message& message, std::string&& value) {
       message.setDelayTimeLevel(parseInteger(value, 0, UINT32_MAX));
     }},
    {"due_time_ms", Shape::kScalar, "milliseconds since 1970", setDueTime},
    {"priority", Shape::kScalar, "a whole number",
     [](Message& message, std::string&& value) {
       message.setPriority(parseInteger(value, 0, UINT32_MAX));
     }},
    {"traceparent", Shape::kString, "a string",
     [](Message& message, std::string&& value) { message.setTraceContext(std::move(value)); }},
}};

/// What `consume --json` and `dlq export` print about a message's past, so that their output can
/// be sent again.
constexpr std::array<std::string_view, 15> kReceivedFields = {
    "id",           "topic",        "queue",          "offset", "attempt", "store_time_ms",
    "born_time_ms", "born_host",    "transaction_id", "origin", "resent",  "dismissed",
    "consumed",     "dead_time_ms", "broker"};
constexpr Field kPassedOver = {"", Shape::kAny, "flat"};

/// Fills a message as the parser reads, so a line past a limit is refused where it passes it, and
/// a number keeps the digits that were written. Throws UsageError.
class MessageReader final : public Json::json_sax_t {
 public:
  explicit MessageReader(Message& message) : message_(message) {}

  [[nodiscard]] bool hasBody() const { return hasBody_; }
  [[nodiscard]] const std::set<std::string>& fieldNames() const { return fieldNames_; }

  bool null() override {
    if (depth_ == 0 || (depth_ == 2 && field_->shape == Shape::kStrings)) wrongShape();
    return true;
  }
  bool boolean(bool value) override { return scalar(value ? "true" : "false", false); }
  bool number_integer(std::int64_t value) override { return scalar(std::to_string(value), false); }
  bool number_unsigned(std::uint64_t value) override {
    return scalar(std::to_string(value), false);
  }
  bool number_float(double /*value*/, const std::string& text) override {
    return scalar(text, false);
  }
  bool string(std::string& text) override { return scalar(std::move(text), true); }
  bool binary(Json::binary_t& /*bytes*/) override { wrongShape(); }

  bool start_object(std::size_t /*size*/) override {
    if (depth_ != 0) return open(Shape::kObject);
    depth_ = 1;
    return true;
  }
  bool start_array(std::size_t /*size*/) override {
    open(Shape::kStrings);
    if (field_->shape == Shape::kStrings) message_.setKeys({});
    return true;
  }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& name) override {
    if (depth_ == 2 && field_->shape == Shape::kAny) return true;
    std::set<std::string>& seen = depth_ == 1 ? fieldNames_ : propertyNames_;
    if (!seen.insert(name).second) {
      throw UsageError(fmt::format("{} is given twice", wire::quoted(name)));
    }
    if (depth_ == 1) {
      field_ = &findField(name);
      fieldName_ = name;
    } else if (seen.size() > wire::kMaxProperties) {
      throw UsageError(
          fmt::format("the message has more than {} properties", wire::kMaxProperties));
    }
    name_ = std::move(name);
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& error) override {
    // The library's text is "<its own preamble> - <cause>; last read: <input of any length>".
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    if (const std::size_t dash = cause.find(" - "); dash != std::string_view::npos) {
      cause.remove_prefix(dash + 3);
    }
    throw UsageError(fmt::format("not JSON at byte {}: {:.200}. Write one object a line, in UTF-8",
                                 position, cause));
  }

 private:
  static const Field& findField(std::string_view name) {
    const auto* const field = std::ranges::find(kFields, name, &Field::name);
    if (field != kFields.end()) return *field;
    if (std::ranges::count(kReceivedFields, name) > 0) return kPassedOver;
    std::vector<std::string_view> names;
    std::ranges::transform(kFields, std::back_inserter(names), &Field::name);
    throw UsageError(fmt::format("the field {} is unknown. The fields are {}", wire::quoted(name),
                                 fmt::join(names, ", ")));
  }

  [[noreturn]] void wrongShape() const {
    if (depth_ == 0) throw UsageError(R"(not a JSON object such as {"body": "text"})");
    throw UsageError(fmt::format("\"{}\" must be {}", fieldName_, field_->expected));
  }

  bool open(Shape shape) {
    if (depth_ != 1 || (field_->shape != shape && field_->shape != Shape::kAny)) wrongShape();
    depth_ = 2;
    return true;
  }

  bool close() {
    --depth_;
    return true;
  }

  bool scalar(std::string text, bool isString) {
    if (depth_ == 0) wrongShape();
    switch (field_->shape) {
      case Shape::kAny: return true;
      case Shape::kScalar: break;
      case Shape::kString:
        if (!isString) wrongShape();
        break;
      case Shape::kStrings:
        if (depth_ != 2 || !isString) wrongShape();
        if (message_.keys().size() == wire::kMaxKeys) {
          throw UsageError(fmt::format("the message has more than {} keys", wire::kMaxKeys));
        }
        break;
      case Shape::kObject:
        if (depth_ != 2) wrongShape();
        message_.setProperty(name_, std::move(text));
        return true;
    }
    if (field_->name.starts_with("body") && std::exchange(hasBody_, true)) {
      throw UsageError(R"("body" and "body_base64" cannot be used together)");
    }
    const bool delays = field_->name.starts_with("delay") || field_->name == "due_time_ms";
    if (delays && std::exchange(hasDelay_, true)) {
      throw UsageError(R"("delay", "delay_level" and "due_time_ms" cannot be used together)");
    }
    about(field_->name, [&] { field_->apply(message_, std::move(text)); });
    return true;
  }

  Message& message_;
  int depth_ = 0;
  const Field* field_ = &kPassedOver;
  std::string fieldName_;
  std::string name_;  ///< The latest key, at either depth.
  std::set<std::string> fieldNames_;
  std::set<std::string> propertyNames_;
  bool hasBody_ = false;
  bool hasDelay_ = false;
};

}  // namespace

JsonObject& JsonObject::add(std::string_view name, std::string_view text) {
  return addEncoded(name, encode(text));
}

JsonObject& JsonObject::add(std::string_view name, const JsonObject& object) {
  return addEncoded(name, object.text());
}

JsonObject& JsonObject::add(std::string_view name, const std::vector<std::string>& texts) {
  return addEncoded(name, encodeArray(texts, encode));
}

JsonObject& JsonObject::add(std::string_view name, const std::vector<JsonObject>& objects) {
  return addEncoded(name, encodeArray(objects, std::mem_fn(&JsonObject::text)));
}

JsonObject& JsonObject::addEncoded(std::string_view name, std::string_view json) {
  if (!fields_.empty()) fields_ += ',';
  fields_.append(encode(name)).append(":").append(json);
  return *this;
}

std::string JsonObject::encodeReal(double value) { return Json(value).dump(); }

Result<Message> parseMessageJson(std::string_view line, Message defaults,
                                 std::set<std::string_view>* passedOver) {
  try {
    // The parser would take this byte for the end, and drop the rest of the line.
    if (line.find('\0') != std::string_view::npos) {
      throw UsageError("not JSON: it holds a NUL byte. Write one object a line, in UTF-8");
    }
    MessageReader reader(defaults);
    Json::sax_parse(line, &reader);
    if (!reader.hasBody()) throw UsageError(R"(the object has no "body")");
    for (const std::string& name : reader.fieldNames()) {
      const auto* const received = std::ranges::find(kReceivedFields, name);
      if (passedOver != nullptr && received != kReceivedFields.end()) passedOver->insert(*received);
    }
    return defaults;
  } catch (const UsageError& error) {
    const bool joined = line.find("}\r{") != std::string_view::npos;
    return Error(
        ErrorCode::kInvalidArgument,
        joined ? "a lone CR separates the objects. End lines with LF or CRLF" : error.what());
  }
}

}  // namespace gantry::inline reports
