include(GoogleTest)

# gantry_test(NAME LABEL [libraries...]): a test program of the .cc files in this folder. They are
# compiled without optimisation, which keeps a cold build short. Its tests are labelled LABEL/NAME,
# so `ctest -L` selects by either.
function(gantry_test name label)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${name} ${sources})
  gantry_unite(${name})
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE gantry_options GTest::gmock GTest::gtest_main ${ARGN})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    PROPERTIES LABELS ${label}/${name} TIMEOUT 300)
endfunction()

# python_test(NAME MODULE): a module of this folder, for unittest, that runs the gantry program.
function(python_test name module)
  add_test(NAME ${name} COMMAND ${CMAKE_CROSSCOMPILING_EMULATOR} python3 -B -m unittest ${module}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS integration TIMEOUT 300
    ENVIRONMENT "GANTRY_PROGRAM=$<TARGET_FILE:gantry_cli>;PYTHONPATH=${PROJECT_SOURCE_DIR}/tools")
endfunction()

file(GLOB folders CONFIGURE_DEPENDS
  support/*/CMakeLists.txt unit/*/CMakeLists.txt integration/*/CMakeLists.txt */CMakeLists.txt)
foreach(folder IN LISTS folders)
  cmake_path(GET folder PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
