#include "server/repair/report.h"

#include <fmt/core.h>

#include "wire/rules.h"

namespace gantry::repair {

const char* nameOf(Casualty::Fate fate) {
  switch (fate) {
    case Casualty::Fate::kCorrected: return "corrected";
    case Casualty::Fate::kRecallable: return "recallable";
    case Casualty::Fate::kDamaged: return "damaged";
    case Casualty::Fate::kUnplaced: return "unplaced";
    case Casualty::Fate::kInDoubt: return "in_doubt";
  }
  return "";
}

std::string describe(const Damage& damage) {
  if (damage.missing)
    return fmt::format("{}: {}", damage.file.parent_path().string(), damage.cause);
  return fmt::format("segment {} is damaged at log offset {} (byte {} of the file, {} bytes): {}{}",
                     damage.file.string(), raw(damage.offset), damage.position, damage.bytes,
                     damage.cause, damage.correctable ? ". It can be corrected" : "");
}

std::string describe(const Casualty& casualty) {
  std::string text =
      casualty.fate == Casualty::Fate::kCorrected
          ? "corrected and kept:"
          : fmt::format("{} ({}):", casualty.kept() ? "kept" : "set aside", nameOf(casualty.fate));
  text += casualty.count == 1 ? " message" : fmt::format(" {} messages", casualty.count);
  if (!casualty.id.empty()) text += " " + casualty.id;
  text += casualty.topic.empty() ? " of an unknown topic" : " of topic " + casualty.topic;
  if (casualty.queue) text += fmt::format(", queue {}", *casualty.queue);
  if (casualty.offset) {
    text += fmt::format(", {}offset {}", casualty.count == 1 ? "" : "from ", *casualty.offset);
  }
  if (!casualty.held.empty()) text += ", held as a " + casualty.held;
  if (casualty.location) text += fmt::format(", at log offset {}", raw(casualty.location->offset));
  return text;
}

std::string describe(const Report& report) {
  std::string text;
  for (const Damage& damage : report.damage) text += describe(damage) + "\n";
  for (const Casualty& one : report.casualties) text += wire::escaped(describe(one)) + "\n";
  for (const std::string& warning : report.warnings) text += warning + "\n";
  return text;
}

}  // namespace gantry::repair
