python_test(BenchDriver test_driver)

# Under a sanitizer these would measure the sanitizer, whose runtime must also be loaded first.
if(NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
  add_subdirectory(native)
  python_test(BenchScale test_scale)
endif()
