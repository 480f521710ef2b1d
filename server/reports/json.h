#pragma once

#include <gantry/message.h>
#include <gantry/result.h>

#include <concepts>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace gantry::inline reports {

/// Builds the text of one JSON object, with its fields in the order added.
class JsonObject {
 public:
  /// Bytes that are not UTF-8 become U+FFFD.
  JsonObject& add(std::string_view name, std::string_view text);
  JsonObject& add(std::string_view name, const JsonObject& object);
  JsonObject& add(std::string_view name, const std::vector<std::string>& texts);
  JsonObject& add(std::string_view name, const std::vector<JsonObject>& objects);
  template <std::integral Integer>
  JsonObject& add(std::string_view name, Integer value) {
    if constexpr (std::same_as<Integer, bool>) return addEncoded(name, value ? "true" : "false");
    return addEncoded(name, std::to_string(value));
  }
  template <std::floating_point Real>
  JsonObject& add(std::string_view name, Real value) {
    return addEncoded(name, encodeReal(value));
  }
  /// `json` must be a well-formed value.
  JsonObject& addEncoded(std::string_view name, std::string_view json);

  [[nodiscard]] std::string text() const { return "{" + fields_ + "}"; }

 private:
  static std::string encodeReal(double value);

  std::string fields_;
};

/// The objects that `describe` makes of `items`, for JsonObject::add().
std::vector<JsonObject> jsonArray(const auto& items, const auto& describe) {
  std::vector<JsonObject> objects;
  objects.reserve(items.size());
  for (const auto& item : items) objects.push_back(describe(item));
  return objects;
}

/// Reads one line of `send --jsonl`. What the line gives replaces that part of `defaults`. Fields
/// that tell of an exported message's past cannot be sent, and their names are added to
/// `passedOver`.
Result<Message> parseMessageJson(std::string_view line, Message defaults,
                                 std::set<std::string_view>* passedOver = nullptr);

}  // namespace gantry::inline reports
