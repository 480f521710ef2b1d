# Each .cc file is a program, built as an application would build it: as C++17, and with no header
# of the project but the public ones.
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  cmake_minimum_required(VERSION 3.25)
  project(GantryMQSamples CXX)
  find_package(GantryMQ REQUIRED)
  find_package(SQLite3 REQUIRED)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_custom_target(gantry_samples)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  set_target_properties(${name} PROPERTIES CXX_STANDARD 17)
  target_compile_options(${name} PRIVATE -O0 -Wall -Wextra $<$<BOOL:${GANTRY_WERROR}>:-Werror>)
  target_link_libraries(${name} PRIVATE GantryMQ::sdk)
  add_dependencies(gantry_samples ${name})
endforeach()
target_link_libraries(idempotent_consumer PRIVATE SQLite::SQLite3)
target_link_libraries(transactional_payment PRIVATE SQLite::SQLite3)

if(PROJECT_NAME STREQUAL GantryMQSamples)
  return() # The order service is a project of its own.
endif()
add_subdirectory(order_service)
foreach(target orders order_service orders_test)
  target_compile_options(${target} PRIVATE -O0 -Wall -Wextra $<$<BOOL:${GANTRY_WERROR}>:-Werror>)
endforeach()
