#include "server/access/file_mode.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <system_error>

#include "wire/rules.h"

namespace gantry::access {
namespace {

bool letsAnyoneReplaceFiles(const std::filesystem::path& directory) {
  struct stat status {};
  struct statvfs volume {};
  // Kubernetes mounts a ConfigMap read-only, with the mode 0777.
  return stat(directory.c_str(), &status) == 0 &&
         (status.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH &&
         statvfs(directory.c_str(), &volume) == 0 && (volume.f_flag & ST_RDONLY) == 0;
}

}  // namespace

Status checkFileMode(const std::filesystem::path& file) {
  const auto refusal = [&](const std::filesystem::path& open) {
    return Error(ErrorCode::kInvalidArgument,
                 fmt::format("{}: every user of this machine can write to it, and so become an "
                             "admin. Run `chmod o-w {}`",
                             wire::escaped(file.string()), wire::escaped(open.string())));
  };
  struct stat status {};
  if (stat(file.c_str(), &status) != 0) return {};
  if ((status.st_mode & S_IWOTH) != 0) return refusal(file);
  std::error_code ignored;
  // These differ if the file is a symbolic link.
  for (const auto& path :
       {std::filesystem::absolute(file, ignored), std::filesystem::canonical(file, ignored)}) {
    if (letsAnyoneReplaceFiles(path.parent_path())) return refusal(path.parent_path());
  }
  return {};
}

}  // namespace gantry::access
