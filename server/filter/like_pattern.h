#pragma once

#include <gantry/result.h>

#include <bitset>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gantry::filter {

/// The pattern of SQL's LIKE, in which `%` is any text and `_` is one character.
///
/// The runs between `%`s have fixed lengths, so taking each at its earliest place is never wrong.
/// Matching therefore does not backtrack, and takes time linear in the text.
class LikePattern {
 public:
  /// The most characters between two `%`s, if `_` is among them.
  static constexpr std::size_t kMaxWildRun = 256;

  /// `pattern` is UTF-8, and `escape` is one character or empty.
  static Result<LikePattern> compile(std::string_view pattern, std::string_view escape);

  [[nodiscard]] bool matches(std::string_view text) const;
  /// About how much memory the pattern owns.
  [[nodiscard]] std::size_t bytes() const;

 private:
  using Places = std::bitset<kMaxWildRun>;

  struct Run {
    std::u32string characters;
    /// The characters as bytes, if there is no `_`.
    std::optional<std::string> literal = "";
    /// Between two `%`s and with a `_`: where in the run each character may stand.
    std::map<char32_t, Places> placesOf;
    Places placesOfAny;

    void indexPlaces();
    /// Both remove `text` up to the end of the match.
    bool takeFront(std::string_view& text) const;
    bool takeEarliest(std::string_view& text) const;
    [[nodiscard]] bool ends(std::string_view text) const;
  };

  std::vector<Run> runs_;
};

/// Whether `part` occurs in `text`, in linear time, which std::string_view::find does not promise.
bool contains(std::string_view text, std::string_view part);

std::size_t countCharacters(std::string_view utf8);

}  // namespace gantry::filter
