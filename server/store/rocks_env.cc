#include "server/store/rocks_env.h"

#include <rocksdb/file_system.h>

#include <cerrno>
#include <functional>
#include <memory>
#include <string>
#include <system_error>
#include <vector>

#include "server/store/descriptor_wait.h"

namespace gantry::store {
namespace {

class WaitingFileSystem final : public rocksdb::FileSystemWrapper {
 public:
  WaitingFileSystem() : FileSystemWrapper(rocksdb::FileSystem::Default()) {}

  [[nodiscard]] const char* Name() const override { return "WaitingFileSystem"; }

  rocksdb::IOStatus NewSequentialFile(const std::string& path, const rocksdb::FileOptions& options,
                                      std::unique_ptr<rocksdb::FSSequentialFile>* out,
                                      rocksdb::IODebugContext* debug) override {
    return opening(path, [&] { return target()->NewSequentialFile(path, options, out, debug); });
  }
  rocksdb::IOStatus NewRandomAccessFile(const std::string& path,
                                        const rocksdb::FileOptions& options,
                                        std::unique_ptr<rocksdb::FSRandomAccessFile>* out,
                                        rocksdb::IODebugContext* debug) override {
    return opening(path, [&] { return target()->NewRandomAccessFile(path, options, out, debug); });
  }
  rocksdb::IOStatus NewWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                                    std::unique_ptr<rocksdb::FSWritableFile>* out,
                                    rocksdb::IODebugContext* debug) override {
    return opening(path, [&] { return target()->NewWritableFile(path, options, out, debug); });
  }
  rocksdb::IOStatus ReopenWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                                       std::unique_ptr<rocksdb::FSWritableFile>* out,
                                       rocksdb::IODebugContext* debug) override {
    return opening(path, [&] { return target()->ReopenWritableFile(path, options, out, debug); });
  }
  rocksdb::IOStatus NewDirectory(const std::string& path, const rocksdb::IOOptions& options,
                                 std::unique_ptr<rocksdb::FSDirectory>* out,
                                 rocksdb::IODebugContext* debug) override {
    return opening(path, [&] { return target()->NewDirectory(path, options, out, debug); });
  }
  rocksdb::IOStatus GetChildren(const std::string& path, const rocksdb::IOOptions& options,
                                std::vector<std::string>* out,
                                rocksdb::IODebugContext* debug) override {
    return opening(path, [&] { return target()->GetChildren(path, options, out, debug); });
  }
  rocksdb::IOStatus LockFile(const std::string& path, const rocksdb::IOOptions& options,
                             rocksdb::FileLock** out, rocksdb::IODebugContext* debug) override {
    return opening(path, [&] { return target()->LockFile(path, options, out, debug); });
  }

 private:
  static rocksdb::IOStatus opening(const std::string& path,
                                   const std::function<rocksdb::IOStatus()>& open) {
    rocksdb::IOStatus status;
    withDescriptor(path, [&] {
      status = open();
      // RocksDB keeps only the text of these errors.
      for (const int error : {ENFILE, EMFILE}) {
        if (!status.ok() && status.ToString().ends_with(std::generic_category().message(error))) {
          return error;
        }
      }
      return 0;
    });
    return status;
  }
};

}  // namespace

rocksdb::Env* rocksEnv() {
  // Never destroyed, like the default one, whose threads may use it until the process ends.
  static rocksdb::Env* const env =
      rocksdb::NewCompositeEnv(std::make_shared<WaitingFileSystem>()).release();
  return env;
}

}  // namespace gantry::store
