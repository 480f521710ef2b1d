add_library(slow_sync MODULE slow_sync.cc)
target_link_libraries(slow_sync PRIVATE gantry_options ${CMAKE_DL_LIBS})

foreach(tool bare_transport crowd heavy)
  add_executable(${tool} ${tool}.cc)
  target_link_libraries(${tool} PRIVATE gantry_options gantry_grpc absl::synchronization fmt::fmt)
endforeach()
# Only the broker is measured under these, and optimising them would lengthen the build.
target_compile_options(crowd PRIVATE -O0)
target_compile_options(heavy PRIVATE -O0)

add_executable(microbench microbench.cc)
target_link_libraries(microbench PRIVATE gantry_broker gantry_test_store benchmark::benchmark_main)
add_test(NAME Microbench COMMAND microbench --benchmark_min_time=0)
set_tests_properties(Microbench PROPERTIES LABELS integration TIMEOUT 300)

add_executable(embedded embedded.cc)
target_link_libraries(embedded PRIVATE gantry_options GantryMQ::testing fmt::fmt)

add_custom_target(bench_tools DEPENDS slow_sync bare_transport crowd heavy microbench embedded)
