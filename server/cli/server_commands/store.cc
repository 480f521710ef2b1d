#include "server/cli/server_commands/store.h"

#include <fmt/core.h>

#include <chrono>
#include <filesystem>
#include <random>

#include "server/cli/client.h"
#include "server/cli/output.h"
#include "server/repair/repair.h"
#include "server/store/data_directory.h"
#include "wire/rules.h"

namespace gantry::cli {
namespace {

using repair::Casualty;

void noteUselessViews(const std::string& cause) {
  printNotice(fmt::format("going on without the views' checkpoint: {}", cause));
}

/// A data directory that no broker can open meanwhile.
class LockedDirectory {
 public:
  static Result<LockedDirectory> open(const Arguments& arguments) {
    LockedDirectory directory;
    directory.path_ = arguments.text("--data");
    std::error_code failure;
    if (!std::filesystem::is_directory(directory.path_ / "commitlog", failure) &&
        !std::filesystem::is_directory(directory.path_ / "views", failure)) {
      return Error(ErrorCode::kNotFound,
                   fmt::format("{} is not a broker's data directory: it has no commitlog/",
                               wire::quoted(directory.path_.string())));
    }
    if (Status own = store::checkNotForeign(directory.path_); !own) return own.error();
    auto lock = store::posixFileSystem().lock(directory.path_);
    if (!lock) return lock.error();
    directory.lock_ = std::move(*lock);
    auto views = store::inspectRocksViewDisk(directory.path_ / "views");
    if (views) {
      directory.views_ = std::move(*views);
    } else if (views.error().code() == ErrorCode::kNotFound ||
               views.error().code() == ErrorCode::kCorruption) {
      noteUselessViews(views.error().message());  // A broker would rebuild them.
    } else {
      return Error(views.error().code(),
                   fmt::format("{}. Nothing was changed. The views tell what the log should have, "
                               "so move views/ away only if it cannot be made readable",
                               views.error().message()));
    }
    return directory;
  }

  [[nodiscard]] repair::DataDirectory data() const {
    return {store::posixFileSystem(), path_, views_.get(), noteUselessViews};
  }

  Status dropViews() {
    views_.reset();
    std::error_code failure;
    std::filesystem::remove_all(path_ / "views", failure);
    if (!failure) return store::posixFileSystem().syncDirectory(path_);
    return Error(ErrorCode::kIoError, fmt::format("cannot remove {}: {}",
                                                  (path_ / "views").string(), failure.message()));
  }

 private:
  std::filesystem::path path_;
  std::unique_ptr<store::FileSystem::Lock> lock_;
  std::unique_ptr<store::ViewDisk> views_;
};

void print(const Arguments& arguments, const repair::Damage& damage) {
  printResult(arguments,
              JsonObject()
                  .add("kind", "damage")
                  .add("segment", damage.file.filename().string())
                  .add("log_offset", raw(damage.offset))
                  .add("file_offset", damage.position)
                  .add("bytes", damage.bytes)
                  .add("cause", damage.cause)
                  .add("correctable", damage.correctable),
              wire::escaped(describe(damage)));
}

void print(const Arguments& arguments, const Casualty& casualty) {
  JsonObject object;
  object.add("kind", "message").add("fate", nameOf(casualty.fate)).add("count", casualty.count);
  if (!casualty.topic.empty()) object.add("topic", casualty.topic);
  if (casualty.queue) object.add("queue", *casualty.queue);
  if (casualty.offset) object.add("offset", *casualty.offset);
  if (!casualty.id.empty()) object.add("id", casualty.id);
  if (!casualty.held.empty()) object.add("held", casualty.held);
  if (casualty.location) object.add("log_offset", raw(casualty.location->offset));
  printResult(arguments, object, wire::escaped(describe(casualty)));
}

Status verify(const Arguments& arguments) {
  const auto directory = LockedDirectory::open(arguments);
  if (!directory) return directory.error();
  const Result<repair::Findings> findings = repair::verify(directory->data());
  if (!findings) return findings.error();
  for (const repair::Damage& damage : findings->damage) print(arguments, damage);
  const std::string places = countOf(findings->damage.size(), "damaged place");
  printResult(arguments,
              JsonObject()
                  .add("kind", "summary")
                  .add("segments", findings->segments)
                  .add("records", findings->records)
                  .add("bytes", findings->bytes)
                  .add("damaged_places", findings->damage.size()),
              fmt::format("{}, {}, {}: {}", countOf(findings->segments, "segment"),
                          countOf(findings->records, "record"), countOf(findings->bytes, "byte"),
                          findings->damage.empty() ? "sound" : places));
  if (Status flushed = flushOutput(); !flushed || findings->damage.empty()) return flushed;
  return Error(ErrorCode::kCorruption,
               fmt::format("the commit log has {}. Restore the files from a copy, let the replica "
                           "heal from a sound one, or run `gantry store repair --data {}`",
                           places, arguments.text("--data")));
}

Status runRepair(const Arguments& arguments) {
  auto directory = LockedDirectory::open(arguments);
  if (!directory) return directory.error();
  const auto dropViews = [&] { return directory->dropViews(); };
  if (repair::Repair::interrupted(directory->data())) {
    const Result<store::Path> quarantine = repair::Repair::finish(directory->data(), dropViews);
    if (!quarantine) return quarantine.error();
    printNotice(fmt::format("finished an interrupted repair, whose report is {}",
                            (*quarantine / "report.txt").string()));
  }
  std::random_device random;
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const auto planned = repair::Repair::plan(directory->data(),
                                            std::uniform_int_distribution<std::uint64_t>()(random),
                                            now / std::chrono::milliseconds(1));
  if (!planned) return planned.error();

  const repair::Report& report = (*planned)->report();
  std::uint64_t setAside = 0;
  for (const repair::Damage& damage : report.damage) print(arguments, damage);
  for (const Casualty& casualty : report.casualties) {
    print(arguments, casualty);
    if (!casualty.kept()) setAside += casualty.count;
  }
  for (const std::string& warning : report.warnings) {
    printResult(arguments, JsonObject().add("kind", "warning").add("text", warning), warning);
  }
  JsonObject summary;
  summary.add("kind", "summary").add("damaged_places", report.damage.size());
  summary.add("set_aside", setAside);
  if (report.damage.empty()) {
    printResult(arguments, summary, "the commit log is sound");
    return {};
  }
  const std::string places = countOf(report.damage.size(), "damaged place");
  const std::string messages = countOf(setAside, "message");
  Status agreed = flushOutput();
  if (agreed) {
    agreed = confirm(arguments, fmt::format("repair {} and set aside {}", places, messages));
  }
  const Result<store::Path> quarantine = agreed ? (*planned)->apply(dropViews) : agreed.error();
  if (!quarantine) return quarantine.error();
  printResult(arguments, summary.add("quarantine", quarantine->string()),
              fmt::format("repaired {} and set aside {}. The old bytes and this report are in {}",
                          places, messages, quarantine->string()));
  return {};
}

}  // namespace

Command storeCommand() {
  const Option data{"--data", "DIR", "The data directory of a broker that is not running",
                    Option::kRequired};
  const Option json{"--json", "", "Print one JSON object a line"};
  return {.name = "store",
          .summary = "Check and repair a data directory",
          .verbs = {{.name = "verify",
                     .summary = "Name each damaged place in the commit log, and change nothing",
                     .options = {data, json},
                     .run = verify},
                    {.name = "repair",
                     .summary = "Set aside and list the damaged messages, and keep all the rest",
                     .options = {data, {"--yes", "", "Do not ask first"}, json},
                     .run = runRepair}}};
}

}  // namespace gantry::cli
