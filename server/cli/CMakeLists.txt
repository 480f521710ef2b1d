# The commands that need no broker are a library, which unit tests link.
file(GLOB sources CONFIGURE_DEPENDS *.cc bench/*.cc client_commands/*.cc)
add_library(gantry_commands STATIC ${sources})
target_link_libraries(gantry_commands PUBLIC gantry_reports PRIVATE CLI11::CLI11)
# Optimising CLI11 would lengthen the build, to speed up code that runs once.
set_source_files_properties(command.cc PROPERTIES COMPILE_OPTIONS -O0)

file(GLOB sources CONFIGURE_DEPENDS server_commands/*.cc)
add_executable(gantry_cli ../main.cc ${sources})
set_target_properties(gantry_cli PROPERTIES OUTPUT_NAME gantry)
target_link_libraries(gantry_cli PRIVATE gantry_app gantry_console gantry_commands gantry_config
  gantry_repair absl::synchronization)
