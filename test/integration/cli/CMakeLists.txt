gantry_test(cli_test integration gantry_test_process gantry_sdk nlohmann_json::nlohmann_json)
add_dependencies(cli_test gantry_cli)
set_source_files_properties(runbook_test.cc serve_test.cc PROPERTIES
  COMPILE_DEFINITIONS GANTRY_DOCS="${PROJECT_SOURCE_DIR}/docs")

add_library(failing_sync MODULE preload/failing_sync.cc)
add_dependencies(cli_test failing_sync)
target_compile_definitions(cli_test PRIVATE GANTRY_FAILING_SYNC="$<TARGET_FILE:failing_sync>")
