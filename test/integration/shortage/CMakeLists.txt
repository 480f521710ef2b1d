add_library(full_disk MODULE preload/full_disk.cc)
target_compile_options(full_disk PRIVATE -fno-sanitize=all)
target_link_options(full_disk PRIVATE -fno-sanitize=all)
target_link_libraries(full_disk PRIVATE gantry_options ${CMAKE_DL_LIBS})

gantry_test(shortage_test integration gantry_test_clients)
target_compile_definitions(shortage_test PRIVATE FULL_DISK_LIBRARY="$<TARGET_FILE:full_disk>")
add_dependencies(shortage_test full_disk)
