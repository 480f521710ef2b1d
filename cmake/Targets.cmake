# What all of the project's own targets share.
add_library(gantry_options INTERFACE)
target_include_directories(gantry_options INTERFACE
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/sdk/include)
# Designated initializers leave fields at their defaults on purpose.
target_compile_options(gantry_options INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -fno-semantic-interposition
  $<$<BOOL:${GANTRY_WERROR}>:-Werror>)

# gantry_unite(TARGET): with GANTRY_UNITY, compiles each folder of its sources as one translation
# unit, which parses the generated headers once. Files of one folder therefore cannot reuse a
# private name.
function(gantry_unite target)
  if(NOT GANTRY_UNITY)
    return()
  endif()
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # GCC takes the united files for headers.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()

# gantry_library(NAME [libraries...]): a static library of the .cc files in and below this folder.
function(gantry_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC gantry_options ${ARGN})
  gantry_unite(${name})
endfunction()

# gantry_protos(NAME ROOT folder FILES a.proto... [GRPC] [LINK libraries...]): a static library of
# the message classes, or with GRPC of the service stubs. FILES are relative to ROOT.
function(gantry_protos name)
  cmake_parse_arguments(arg "GRPC" "ROOT" "FILES;LINK" ${ARGN})
  set(out ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${out})
  if(arg_GRPC)
    set(suffix grpc.pb)
    set(generator --grpc_out=${out} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
  else()
    set(suffix pb)
    set(generator --cpp_out=${out})
  endif()
  foreach(file IN LISTS arg_FILES)
    string(REGEX REPLACE "proto$" ${suffix} stem ${out}/${file})
    list(APPEND sources ${stem}.cc ${stem}.h)
    list(APPEND inputs ${arg_ROOT}/${file})
  endforeach()
  add_custom_command(OUTPUT ${sources} DEPENDS ${inputs}
    COMMAND protobuf::protoc ${generator} -I${PROJECT_SOURCE_DIR}/proto -I${arg_ROOT} ${inputs})
  add_library(${name} STATIC ${sources})
  # One translation unit parses the Protobuf and gRPC headers once.
  if(arg_GRPC)
    set_target_properties(${name} PROPERTIES UNITY_BUILD ON)
  endif()
  target_compile_options(${name} PRIVATE -fno-semantic-interposition)
  target_include_directories(${name} SYSTEM PUBLIC ${out})
  target_link_libraries(${name} PUBLIC protobuf::libprotobuf ${arg_LINK})
endfunction()
