#include "server/filter/like_pattern.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

namespace gantry::filter {
namespace {

/// Stands for `_`. UTF-8 has no such bytes.
constexpr char32_t kAny = 0xffffffff;

bool continuesCharacter(char byte) { return (byte & 0xc0) == 0x80; }

/// `text` must not be empty.
std::string_view takeCharacter(std::string_view& text) {
  std::size_t size = 1;
  while (size < text.size() && continuesCharacter(text[size])) ++size;
  const std::string_view character = text.substr(0, size);
  text.remove_prefix(size);
  return character;
}

/// A character's bytes as one number. Only equality matters, so they need no decoding.
char32_t pack(std::string_view character) {
  char32_t packed = 0;
  for (const char byte : character) packed = (packed << 8) | static_cast<unsigned char>(byte);
  return packed;
}

/// `part` must not be empty.
const char* search(std::string_view text, std::string_view part) {
  if (text.size() < part.size()) return nullptr;
  return static_cast<const char*>(memmem(text.data(), text.size(), part.data(), part.size()));
}

}  // namespace

Result<LikePattern> LikePattern::compile(std::string_view pattern, std::string_view escape) {
  LikePattern compiled;
  std::vector<Run>& runs = compiled.runs_;
  runs.emplace_back();
  while (!pattern.empty()) {
    std::string_view character = takeCharacter(pattern);
    const bool escaped = character == escape;
    if (escaped) {
      character = pattern.empty() ? "" : takeCharacter(pattern);
      if (character != "%" && character != "_" && character != escape) {
        return Error(ErrorCode::kInvalidFilter,
                     "in a pattern, the escape character must be followed by %, _ or itself");
      }
    }
    Run& run = runs.back();
    if (!escaped && character == "%") {
      if (runs.size() == 1 || !run.characters.empty()) runs.emplace_back();
    } else if (!escaped && character == "_") {
      run.characters += kAny;
      run.literal.reset();
    } else {
      run.characters += pack(character);
      if (run.literal) *run.literal += character;
    }
  }
  for (std::size_t index = 1; index + 1 < runs.size(); ++index) {
    if (runs[index].literal) continue;
    if (runs[index].characters.size() > kMaxWildRun) {
      return Error(ErrorCode::kInvalidFilter,
                   fmt::format("the pattern has {} characters with a _ between two %, and the "
                               "limit is {}",
                               runs[index].characters.size(), kMaxWildRun));
    }
    runs[index].indexPlaces();
  }
  return compiled;
}

bool LikePattern::matches(std::string_view text) const {
  if (!runs_.front().takeFront(text)) return false;
  if (runs_.size() == 1) return text.empty();
  for (std::size_t index = 1; index + 1 < runs_.size(); ++index) {
    if (!runs_[index].takeEarliest(text)) return false;
  }
  return runs_.back().ends(text);
}

std::size_t LikePattern::bytes() const {
  constexpr std::size_t kBytesPerCharacter = 12;
  constexpr std::size_t kBytesPerPlaces = sizeof(Places) + 48;
  std::size_t bytes = runs_.capacity() * sizeof(Run);
  for (const Run& run : runs_) {
    bytes += run.characters.size() * kBytesPerCharacter + run.placesOf.size() * kBytesPerPlaces;
  }
  return bytes;
}

void LikePattern::Run::indexPlaces() {
  for (std::size_t place = 0; place < characters.size(); ++place) {
    (characters[place] == kAny ? placesOfAny : placesOf[characters[place]]).set(place);
  }
  for (auto& [character, places] : placesOf) places |= placesOfAny;
}

bool LikePattern::Run::takeFront(std::string_view& text) const {
  for (const char32_t wanted : characters) {
    if (text.empty()) return false;
    const char32_t found = pack(takeCharacter(text));
    if (wanted != kAny && wanted != found) return false;
  }
  return true;
}

bool LikePattern::Run::takeEarliest(std::string_view& text) const {
  if (literal) {
    const char* const found = search(text, *literal);
    if (found != nullptr) text.remove_prefix(found - text.data() + literal->size());
    return found != nullptr;
  }
  // Shift-and: bit i says that the run's first i + 1 characters end at the one just read.
  Places matched;
  while (!text.empty()) {
    const auto places = placesOf.find(pack(takeCharacter(text)));
    matched <<= 1;
    matched.set(0);
    matched &= places == placesOf.end() ? placesOfAny : places->second;
    if (matched[characters.size() - 1]) return true;
  }
  return false;
}

bool LikePattern::Run::ends(std::string_view text) const {
  std::size_t start = text.size();
  for (std::size_t left = characters.size(); left > 0 && start > 0;) {
    if (!continuesCharacter(text[--start])) --left;
  }
  text.remove_prefix(start);
  return takeFront(text);
}

bool contains(std::string_view text, std::string_view part) {
  return part.empty() || search(text, part) != nullptr;
}

std::size_t countCharacters(std::string_view utf8) {
  return utf8.size() - std::ranges::count_if(utf8, continuesCharacter);
}

}  // namespace gantry::filter
