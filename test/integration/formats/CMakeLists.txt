add_executable(write_format_fixture writer/main.cc writer/clock_steps.cc)
target_compile_options(write_format_fixture PRIVATE -O0)
target_link_libraries(write_format_fixture PRIVATE gantry_test_clients gantry_broker)

gantry_test(formats_test integration gantry_test_clients gantry_broker)
target_compile_definitions(formats_test PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
