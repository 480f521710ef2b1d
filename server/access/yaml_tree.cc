// The one file that uses yaml-cpp.
#include "server/access/yaml_tree.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "wire/rules.h"

namespace gantry::access {
namespace {

using Lines = std::vector<absl::string_view>;
using Shared = std::shared_ptr<const YamlNode>;

constexpr std::size_t kMaxDepth = 16;
/// The limit on a document with every alias expanded, where a node counts as its text and
/// kNodeBytes.
constexpr std::size_t kMaxExpandedBytes = 32 << 20;
constexpr std::size_t kNodeBytes = 32;
/// yaml-cpp holds the tokens of open brackets in memory before it reports the first of them.
constexpr int kMaxOpenBrackets = 10'000;

constexpr std::string_view kQuoteIt =
    "put quotes around a value that begins with one of * & ! % @ # [ { | >";

/// yaml-cpp takes some control characters for the end of the text, and drops the rest.
void checkCharacters(std::string_view text) {
  int line = 1;
  int open = 0;
  for (const char byte : text) {
    if (byte == '\n') {
      ++line;
    } else if (absl::ascii_iscntrl(byte) && byte != '\t') {
      throw LineError(line, "it has a control character, or is in UTF-16. Save the file as UTF-8");
    } else if (byte == ']' || byte == '}') {
      --open;
    } else if ((byte == '[' || byte == '{') && ++open > kMaxOpenBrackets) {
      throw LineError(line, fmt::format("it nests deeper than {} levels", kMaxDepth));
    }
  }
}

class TreeBuilder final : public YAML::EventHandler {
 public:
  explicit TreeBuilder(Lines lines) : lines_(std::move(lines)) {}

  [[nodiscard]] Shared root() const { return root_ ? root_ : std::make_shared<YamlNode>(); }

  void OnDocumentStart(const YAML::Mark& mark) override {
    if (!root_) return;
    throw LineError(mark.line + 1, "a second YAML document begins here. Check the indentation");
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    open({.line = mark.line + 1}, anchor);
    close();
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    const int line = mark.line + 1;
    if (tag != "?" && tag != "!" && tag != "tag:yaml.org,2002:str") {
      throw LineError(line, fmt::format("YAML takes this for a tag: {}", kQuoteIt));
    }
    if (!wire::isUtf8(text)) throw LineError(line, "it is not UTF-8. Save the file as UTF-8");
    // YAML joins lines with a space, so that a slip would quietly become part of the value above.
    if (text.find('\n') != std::string::npos ||
        (text.find(' ') != std::string::npos && !isOnLine(mark, text))) {
      throw LineError(line,
                      "the value runs on into the next line. Close its quotes, or write that line "
                      "as `key: value`, with an ASCII colon and a space");
    }
    open({YamlNode::kText, line, text}, anchor);
    close();
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) throw LineError(mark.line + 1, "the alias is inside its anchor");
    count(found->second.bytes, mark.line + 1);
    attach(found->second.node);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open({YamlNode::kList, mark.line + 1}, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open({YamlNode::kMap, mark.line + 1}, anchor);
  }
  void OnMapEnd() override { close(); }

 private:
  struct Open {
    YamlNode node;
    YAML::anchor_t anchor;
    std::size_t bytesBefore;
  };
  struct Anchored {
    Shared node;
    std::size_t bytes;
  };

  [[nodiscard]] bool isOnLine(const YAML::Mark& mark, const std::string& text) const {
    return lines_.at(mark.line).find(text, mark.column) != absl::string_view::npos;
  }

  void count(std::size_t bytes, int line) {
    bytes_ += bytes;
    if (bytes_ <= kMaxExpandedBytes) return;
    throw LineError(line, fmt::format("with its aliases written out, the file passes the limit of "
                                      "{} bytes, where each value counts {} more",
                                      kMaxExpandedBytes, kNodeBytes));
  }

  void open(YamlNode node, YAML::anchor_t anchor) {
    if (open_.size() == kMaxDepth) {
      throw LineError(node.line, fmt::format("it nests deeper than {} levels", kMaxDepth));
    }
    const std::size_t before = bytes_;
    count(kNodeBytes + node.text.size(), node.line);
    open_.push_back({std::move(node), anchor, before});
  }

  void close() {
    Open done = std::move(open_.back());
    open_.pop_back();
    const Shared node = std::make_shared<YamlNode>(std::move(done.node));
    if (done.anchor != YAML::NullAnchor) anchors_[done.anchor] = {node, bytes_ - done.bytesBefore};
    attach(node);
  }

  void attach(const Shared& node) {
    if (open_.empty()) {
      root_ = node;
    } else {
      open_.back().node.children.push_back(node);
    }
  }

  Lines lines_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Anchored> anchors_;
  std::size_t bytes_ = 0;
  Shared root_;
};

}  // namespace

Shared readYaml(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  // To yaml-cpp a lone CR ends no line, so a leading comment would swallow such a file whole.
  const std::string plain = absl::StrReplaceAll(std::string(text), {{"\r\n", "\n"}, {"\r", "\n"}});
  checkCharacters(plain);
  // yaml-cpp refuses a tab on a blank line.
  Lines lines = absl::StrSplit(plain, '\n');
  std::ranges::transform(lines, lines.begin(), [](absl::string_view line) {
    return absl::StripTrailingAsciiWhitespace(line);
  });
  std::istringstream stream(absl::StrJoin(lines, "\n"));
  TreeBuilder builder(std::move(lines));
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    // After a colon, yaml-cpp's messages quote the input.
    throw LineError(error.mark.line + 1,
                    fmt::format("not YAML ({}), here or just above. Indent with spaces, follow a "
                                "key with an ASCII colon and a space, and {}",
                                error.msg.substr(0, error.msg.find(':')), kQuoteIt));
  }
  return builder.root();
}

}  // namespace gantry::access
