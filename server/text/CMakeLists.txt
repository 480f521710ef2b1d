gantry_library(gantry_text gantry_wire absl::time)
