#pragma once

#include <gantry/result.h>

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace gantry::sdk {

/// A file of the spool's. If it could not be opened, each operation fails with the cause.
class File {
 public:
  File(std::filesystem::path name, int flags);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  [[nodiscard]] Status opened() const;
  Result<std::uint64_t> size();
  /// Reads `limit` bytes, or fewer at the end of the file.
  Result<std::string> read(std::uint64_t offset, std::uint64_t limit);
  Status write(std::uint64_t offset, std::string_view bytes);
  Status writeAndSync(std::uint64_t offset, std::string_view bytes);
  Status truncateAndSync(std::uint64_t size);
  Status sync();

 private:
  const std::filesystem::path name_;
  const int descriptor_;
  const int cause_;
};

/// "the spool cannot ACTION FILE", with the cause.
Error fileError(std::string_view action, const std::filesystem::path& file, int number = errno);
/// Creates `directory` and its parents durably. The path must be absolute.
Status createDirectories(const std::filesystem::path& directory);

}  // namespace gantry::sdk
