find_package(GTest QUIET)
if(NOT TARGET GTest::gmock)
  message(STATUS "The tests are off. To build them: sudo apt-get install libgtest-dev libgmock-dev")
  return()
endif()

add_custom_target(tests)
# Tests spend their time in the library, so compiling them quickly matters more.
add_compile_options(-O0)

# ferrule_test(NAME [USES target...]): every .cpp under the current folder becomes the program NAME_test.
function(ferrule_test name)
  cmake_parse_arguments(ARG "" "" "USES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE ${ARG_USES} ferrule_test_support GTest::gmock_main)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  add_dependencies(tests ${name}_test)
endfunction()

add_library(ferrule_test_support STATIC support/checks.cpp)
target_include_directories(ferrule_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(ferrule_test_support PUBLIC $<TARGET_PROPERTY:ferrule_base,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(ferrule_test_support PUBLIC GTest::gtest)

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt backends/*/CMakeLists.txt)
foreach(folder ${folders})
  cmake_path(GET folder PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
