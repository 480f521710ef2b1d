# What `cmake --install` puts where. Each component is one Debian package.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(cmake_dir ${CMAKE_INSTALL_LIBDIR}/cmake/GantryMQ)
set(pkgconfig_dir ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH PKGCONFIG_TO_PREFIX ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
add_custom_target(gantry_installables ALL)

# gantry_install(TARGET COMPONENT [more arguments of install(TARGETS)...])
function(gantry_install target component)
  add_dependencies(gantry_installables ${target})
  set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${target} ${ARGN} COMPONENT ${component})
endfunction()

function(gantry_install_pkgconfig name component)
  configure_file(pkgconfig/${name}.pc.in ${name}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.pc DESTINATION ${pkgconfig_dir}
    COMPONENT ${component})
endfunction()

set(headers INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} LIBRARY)
set_target_properties(gantry_sdk_shared PROPERTIES INSTALL_RPATH $ORIGIN)
gantry_install(gantry_proto_shared library EXPORT sdk LIBRARY NAMELINK_SKIP)
gantry_install(gantry_sdk_shared library EXPORT sdk ${headers} NAMELINK_COMPONENT development)
gantry_install(gantry_sdk development EXPORT static
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} ARCHIVE)
foreach(set sdk static)
  install(EXPORT ${set} FILE GantryMQ-${set}-targets.cmake NAMESPACE GantryMQ::
    DESTINATION ${cmake_dir} COMPONENT development)
endforeach()
install(DIRECTORY ../sdk/include/ TYPE INCLUDE COMPONENT development)
install(DIRECTORY ../proto/gantry DESTINATION ${CMAKE_INSTALL_DATADIR}/gantrymq/proto
  COMPONENT development)
write_basic_package_version_file(GantryMQConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES GantryMQConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/GantryMQConfigVersion.cmake
  ../third_party/SdkDependencies.cmake DESTINATION ${cmake_dir} COMPONENT development)
gantry_install_pkgconfig(gantry development)
gantry_install_pkgconfig(gantry-static development)

if(GANTRY_BUILD_SERVER)
  set_target_properties(gantry_testing_shared PROPERTIES INSTALL_RPATH $ORIGIN)
  gantry_install(gantry_testing_shared testing EXPORT testing ${headers})
  install(EXPORT testing FILE GantryMQ-testing-targets.cmake NAMESPACE GantryMQ::
    DESTINATION ${cmake_dir} COMPONENT testing)
  install(DIRECTORY ../testing/include/ TYPE INCLUDE COMPONENT testing)
  gantry_install_pkgconfig(gantry-testing testing)

  gantry_install(gantry_cli server RUNTIME)
  install(FILES broker.conf ../deploy/prometheus/alerts.yml
    DESTINATION ${CMAKE_INSTALL_DATADIR}/gantrymq COMPONENT server)
  set(manual DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/gantrymq COMPONENT server)
  install(FILES ../README.md ../README.zh-CN.md ../CHANGELOG.md ../CONTRIBUTING.md ../LICENSE
    ${manual})
  # The Python and Go samples find the protocol beside them, as in a checkout.
  install(DIRECTORY ../proto/gantry DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/gantrymq/proto
    COMPONENT server)
  install(DIRECTORY ../docs ../samples ${manual} USE_SOURCE_PERMISSIONS
    REGEX "/(Doxyfile|\\.gitignore|__pycache__|go/sample|(go|python)/gantry)$" EXCLUDE)
  add_subdirectory(debian)
endif()
