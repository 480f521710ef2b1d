set(simulated_broker ${PROJECT_SOURCE_DIR}/test/unit/broker/simulated_broker.cc)

if(NOT GANTRY_FUZZ)
  # Ordinary builds replay inputs/ through the same targets.
  gantry_test(fuzz_inputs_test unit gantry_broker gantry_test_store gantry_config gantry_access
    gantry_commands)
  file(GLOB targets CONFIGURE_DEPENDS targets/*.cc)
  target_sources(fuzz_inputs_test PRIVATE ${targets} ${simulated_broker})
  gantry_unite(fuzz_inputs_test)
  target_compile_definitions(fuzz_inputs_test PRIVATE
    GANTRY_FUZZ_INPUTS="${CMAKE_CURRENT_SOURCE_DIR}/inputs")
  return()
endif()

# gantry_fuzzer(NAME [SOURCES files...] [LINK libraries...]): the program fuzz_NAME. SOURCES are
# from the project's root, and spare it the rest of a large library.
function(gantry_fuzzer name)
  cmake_parse_arguments(arg "" "" "SOURCES;LINK" ${ARGN})
  list(TRANSFORM arg_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/)
  add_executable(fuzz_${name} libfuzzer/entry.cc targets/${name}.cc ${arg_SOURCES})
  set_source_files_properties(libfuzzer/entry.cc PROPERTIES
    COMPILE_DEFINITIONS GANTRY_FUZZ_TARGET=$<TARGET_PROPERTY:FUZZ_TARGET>)
  set_target_properties(fuzz_${name} PROPERTIES FUZZ_TARGET ${name})
  target_link_libraries(fuzz_${name} PRIVATE gantry_wire ${arg_LINK})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer LINKER:--gc-sections)
endfunction()

gantry_fuzzer(batch)
gantry_fuzzer(sql LINK gantry_filter)
gantry_fuzzer(tags LINK gantry_filter)
gantry_fuzzer(log LINK gantry_test_store)
gantry_fuzzer(handles SOURCES test/unit/broker/simulated_broker.cc
  LINK gantry_broker gantry_test_store GTest::gmock)
gantry_fuzzer(config LINK gantry_access gantry_config)
gantry_fuzzer(proxy LINK gantry_net)
gantry_fuzzer(spool LINK absl::flat_hash_set SOURCES
  sdk/src/message/message.cc sdk/src/producer/batch.cc sdk/src/producer/spool/spooled_batch.cc
  sdk/src/producer/spool/file.cc sdk/src/producer/spool/spool_files.cc sdk/src/runtime/logging.cc)

# Generated code is not under test, and optimising the broker would double the build's time.
foreach(library gantry_proto gantry_grpc gantry_replication_proto gantry_record)
  target_compile_options(${library} PRIVATE -O0 -fno-sanitize=all)
endforeach()
# Clang warns of what GCC 12's own std::stable_sort uses.
target_compile_options(gantry_broker PRIVATE -O0 -Wno-deprecated-declarations)
# Tracing the comparisons of an edit distance would take most of the fuzzer's time.
set_source_files_properties(${PROJECT_SOURCE_DIR}/server/text/spelling.cc
  TARGET_DIRECTORY gantry_text PROPERTIES COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link,undefined)
