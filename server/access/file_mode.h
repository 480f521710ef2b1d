#pragma once

#include <gantry/result.h>

#include <filesystem>

namespace gantry::access {

/// Fails if every user of the machine can change or replace the ACL file, and so make itself an
/// admin. A missing file passes, since reading it gives the better error.
Status checkFileMode(const std::filesystem::path& file);

}  // namespace gantry::access
