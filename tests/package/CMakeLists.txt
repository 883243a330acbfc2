# Installs the library, then builds and runs examples/cpp against it as a project of its own.
add_test(NAME package COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh
  ${PROJECT_BINARY_DIR} ${PROJECT_SOURCE_DIR}/examples/cpp ${CMAKE_CXX_COMPILER} "${CMAKE_CXX_FLAGS}")

# This puts the example in the list of files that clang-tidy can check.
add_library(cpp_example OBJECT ${PROJECT_SOURCE_DIR}/examples/cpp/main.cpp)
target_link_libraries(cpp_example PRIVATE Ferrule::ferrule)
add_dependencies(tests ferrule_shared)
