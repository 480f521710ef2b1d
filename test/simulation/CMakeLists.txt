file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(simulation ${sources})
gantry_unite(simulation)
target_link_libraries(simulation PRIVATE gantry_test_group gantry_sdk CLI11::CLI11)
# Optimising CLI11 would lengthen the build, to speed up code that runs once.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)

add_test(NAME SimulationTest.FixedSeedsKeepEveryPromise COMMAND simulation --seeds 500 --jobs 1)
add_test(NAME SimulationTest.TheSdkKeepsEveryPromise COMMAND simulation --sdk --seeds 50 --jobs 1)
add_test(NAME SimulationTest.ASeedRunsTheSameInEveryProcess
  COMMAND sh -c [[first=$("$@") && second=$("$@") && test "$first" = "$second"]]
    sh $<TARGET_FILE:simulation> --sdk --seed 501 --seeds 10 --jobs 1)
set_tests_properties(
  SimulationTest.FixedSeedsKeepEveryPromise SimulationTest.TheSdkKeepsEveryPromise
  SimulationTest.ASeedRunsTheSameInEveryProcess
  PROPERTIES LABELS simulation TIMEOUT 900)
