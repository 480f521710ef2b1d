add_executable(producer_probe probe/probe.cc)
target_compile_options(producer_probe PRIVATE -O0)
target_link_libraries(producer_probe PRIVATE gantry_options gantry_sdk)

gantry_test(producer_test integration gantry_test_clients gantry_wire)
target_compile_definitions(producer_test PRIVATE PROBE_PROGRAM="$<TARGET_FILE:producer_probe>")
add_dependencies(producer_test producer_probe)
