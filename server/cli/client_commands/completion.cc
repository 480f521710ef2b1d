// Shell completion, generated from the table of commands.
#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "server/cli/client.h"
#include "server/cli/output.h"
#include "wire/rules.h"

namespace gantry::cli {
namespace {

/// Nothing that is typed or fetched is ever expanded: there is no `eval` and no `compgen -W`.
constexpr std::string_view kBashFunctions = R"bash(
# Fills `words` up to the cursor, unquoted, and whole where readline has split them at = or :.
_gantry_words() {
  local rest=${COMP_LINE:0:COMP_POINT} word index
  for ((index = 0; index <= COMP_CWORD; index++)); do
    word=${COMP_WORDS[index]-}
    if ((index == 0)) || [[ $rest != [![:space:]]* ]]; then words+=(''); fi
    rest=${rest#"${rest%%[![:space:]]*}"}
    if [[ -n $rest ]]; then word=${word:0:${#rest}}; fi
    rest=${rest:${#word}}
    words[-1]+=${word//[\"\'\\]/}
  done
}

_gantry() {
  local words=() verbs options operand path='' option='' word kind
  local connection=() secret=${GANTRY_SECRET_KEY-} operands=0 literal=''
  _gantry_words
  _gantry_command ''
  for word in "${words[@]:1:${#words[@]}-2}"; do
    if [[ -z $option$literal && $word == --*=* ]]; then option=${word%%=*} word=${word#*=}; fi
    if [[ -n $option ]]; then
      case $option in
        --secret-key) secret=$word ;;
        -n | --namesrv | --access-key | --tls-*) connection+=("$option" "${word/#\~\//$HOME/}") ;;
      esac
      option=''
    elif [[ -z $literal && $word == -* ]]; then
      case $word in
        --) literal=yes ;;
        --tls | --tls-no-verify) connection+=("$word") ;;
        *) if [[ $options == *" $word="* ]]; then option=$word; fi ;;
      esac
    elif [[ $verbs == *" $word "* ]]; then
      path=${path:+$path }$word
      _gantry_command "$path"
    else
      operands=$((operands + 1))
    fi
  done

  local current=${words[-1]} choices=()
  if [[ -z $option$literal && $current == --*=* ]]; then
    option=${current%%=*} current=${current#*=}
    [[ $options == *" $option="* ]] || return 0
  fi
  if [[ -n $option ]]; then
    kind=${options#*" $option="}
    kind=${kind%% *}
  elif [[ -z $literal && $current == -* ]]; then
    kind=OPTIONS
  elif ((operands == 0)); then
    kind=$operand$verbs
  else
    kind=''
  fi

  case $kind in
    OPTIONS)
      IFS=' ' read -ra choices <<<"$options"
      choices=("${choices[@]%%=*}")
      ;;
    FILE | DIR)
      compopt -o filenames 2>/dev/null
      if [[ $kind == DIR ]]; then kind=directory; else kind='file'; fi
      mapfile -t COMPREPLY < <(compgen -A "$kind" -- "$current")
      return 0
      ;;
    TOPIC | GROUP)
      mapfile -t choices < <(GANTRY_SECRET_KEY=$secret "${words[0]/#\~\//$HOME/}" completion \
        "${kind,,}s" --timeout 500ms "${connection[@]}" 2>/dev/null </dev/null)
      ;;
    *) IFS=', ' read -ra choices <<<"$kind" ;;
  esac

  COMPREPLY=()
  for word in "${choices[@]}"; do
    [[ $word == "$current"* ]] || continue
    # Readline replaces only what follows a typed @, and that sign.
    if [[ $current == *@* && $COMP_WORDBREAKS == *@* ]]; then word=${word#"${current%@*}"}; fi
    if [[ ${COMP_WORDS[COMP_CWORD]-} != [\"\']* ]]; then printf -v word %q "$word"; fi
    COMPREPLY+=("$word")
  done
}

complete -F _gantry gantry)bash";

/// What may follow an option: a kind that the script looks up, or fixed words between commas.
std::string valuesOf(const Option& option) {
  if (option.names == "--message-group") return "";
  for (const char* kind : {"FILE", "DIR", "TOPIC", "GROUP"}) {
    if (option.value == kind) return kind;
  }
  std::vector<std::string> words = absl::StrSplit(option.value, '|');
  std::erase_if(words, [](const std::string& word) { return !absl::ascii_islower(word[0]); });
  return fmt::format("{}", fmt::join(words, ","));
}

/// The first operand of `topic` and `group` names one that exists, except to `create`.
std::string_view operandOf(std::string_view path, const Option& option) {
  if (option.names != "NAME" || path.ends_with(" create")) return "";
  if (path.starts_with("topic ")) return "TOPIC";
  return path.starts_with("group ") ? "GROUP" : "";
}

void printCases(const Command& command, const std::string& path) {
  std::string verbs;
  for (const Command& verb : command.verbs) verbs += fmt::format(" {} ", verb.name);
  std::string options = path.empty() ? " --help --version " : " --help ";
  std::string operand;
  for (const Option& option : command.options) {
    if (!option.names.starts_with('-')) {
      operand += operandOf(path, option);
      continue;
    }
    for (const std::string& name : std::vector<std::string>(absl::StrSplit(option.names, ','))) {
      options += option.value.empty() ? name + " " : fmt::format("{}={} ", name, valuesOf(option));
    }
  }
  printLine(fmt::format("    '{}') verbs='{}' operand='{}' options='{}' ;;", path, verbs, operand,
                        options));
  for (const Command& verb : command.verbs) {
    printCases(verb, path.empty() ? verb.name : path + " " + verb.name);
  }
}

void printBash(const std::vector<Command>& commands) {
  printLine("# shellcheck shell=bash\n# Load it with: source <(gantry completion bash)\n");
  printLine("_gantry_command() {\n  case $1 in");
  printCases({.verbs = commands}, "");
  printLine("  esac\n}");
  printLine(kBashFunctions);
}

/// A name goes onto a command line, so one that no broker would accept is left out.
template <typename Info>
Status printNames(const Arguments& arguments, const Result<std::vector<Info>>& all,
                  Status (*check)(std::string_view)) {
  if (!all) return all.error();
  for (const Info& info : *all) {
    if (check(info.name)) printResult(arguments, JsonObject().add("name", info.name), info.name);
  }
  return {};
}

Status topics(const Arguments& arguments) {
  Coverage partly;
  return printNames(arguments, connectAdmin(arguments).listTopics(&partly), wire::checkTopicName);
}

Status groups(const Arguments& arguments) {
  Coverage partly;
  return printNames(arguments, connectAdmin(arguments).listGroups(&partly), wire::checkGroupName);
}

}  // namespace

Command completionCommand(const std::vector<Command>& commands) {
  const auto bash = [&commands](const Arguments& /*arguments*/) {
    printBash(commands);
    return Status();
  };
  return {
      .name = "completion",
      .summary = "Complete commands, options and names in a shell",
      .verbs = {{"bash", "Print the script for bash", {}, bash},
                adminCommand({"topics", "Print the topics' names, for the script", {}, topics}),
                adminCommand({"groups", "Print the groups' names, for the script", {}, groups})},
      .footer = "Load it with: source <(gantry completion bash)"};
}

}  // namespace gantry::cli
