gantry_library(gantry_console gantry_reports OpenSSL::SSL Boost::headers)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=thread" AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # GCC warns that ThreadSanitizer cannot see Asio's fences.
  target_compile_options(gantry_console PRIVATE -Wno-tsan)
endif()

set(web ${CMAKE_CURRENT_SOURCE_DIR}/web)
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${web}
  ${web}/*.html ${web}/*.css ${web}/*.js ${web}/*.svg)
list(TRANSFORM files PREPEND ${web}/ OUTPUT_VARIABLE inputs)
add_custom_command(OUTPUT assets.cc DEPENDS ${inputs} embed.cmake VERBATIM
  COMMAND ${CMAKE_COMMAND} -DROOT=${web} "-DFILES=${files}" -DOUT=assets.cc
    -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake)
target_sources(gantry_console PRIVATE assets.cc)
