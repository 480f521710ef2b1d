gantry_library(gantry_base gantry_wire absl::btree spdlog::spdlog Threads::Threads)
