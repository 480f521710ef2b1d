gantry_library(gantry_access gantry_model gantry_net yaml-cpp::yaml-cpp absl::time)
