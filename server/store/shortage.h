#pragma once

#include <string_view>

// What a failure's text says of its cause. RocksDB passes an error number on only as text, and a
// log that has failed reports kIoError whatever the cause, so that no one tries again.
namespace gantry::store {

/// ENOSPC or EDQUOT.
bool tellsOfNoSpace(std::string_view failure);
/// EMFILE or ENFILE.
bool tellsOfNoDescriptor(std::string_view failure);

}  // namespace gantry::store
