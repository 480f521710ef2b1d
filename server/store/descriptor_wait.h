#pragma once

#include <functional>
#include <string_view>

namespace gantry::store {

/// While a DescriptorWait exists, the store and the views of this process wait for a file
/// descriptor rather than fail for want of one. Most of their opens cannot be refused: a record is
/// half applied, or RocksDB would take the failure for a lasting one.
class DescriptorWait {
 public:
  /// `report` is told, on any thread, when such a wait begins and when it ends.
  explicit DescriptorWait(void (*report)(std::string_view line));
  DescriptorWait(const DescriptorWait&) = delete;
  DescriptorWait& operator=(const DescriptorWait&) = delete;
  ~DescriptorWait();
};

/// Runs `open`, which returns an errno or 0, and repeats it as DescriptorWait says. Returns the
/// last result, and leaves it in errno too.
int withDescriptor(std::string_view path, const std::function<int()>& open);

}  // namespace gantry::store
