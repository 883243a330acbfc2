set(parsers npy.cpp serve/decode.cpp serve/json_walk.cpp)
list(TRANSFORM parsers PREPEND ${PROJECT_SOURCE_DIR}/cli/)
add_executable(fuzz_test replay_test.cpp targets.cpp ${parsers})
target_include_directories(fuzz_test PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(fuzz_test PRIVATE ferrule_api ferrule_vision ferrule_test_support GTest::gmock_main)
add_test(NAME fuzz COMMAND fuzz_test --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_dependencies(tests fuzz_test)

# As a target of every build, these are in the list of files that clang-tidy can check.
add_library(fuzzer_parts OBJECT fuzzer.cpp mutate.cpp)
target_link_libraries(fuzzer_parts PRIVATE ferrule_import)
target_compile_options(fuzzer_parts PRIVATE -O1 -fno-sanitize=all)

# The `fuzz` preset instruments the layers for libFuzzer, which then supplies main.
if(NOT CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  return()
endif()
add_executable(fuzzer targets.cpp ${parsers})
target_include_directories(fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(fuzzer PRIVATE fuzzer_parts ferrule_api ferrule_vision)
target_compile_options(fuzzer PRIVATE -O1)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer LINKER:--wrap=aligned_alloc LINKER:--wrap=_Znwm)

# Counting lines, for the report.
target_compile_options(ferrule_import PRIVATE -fprofile-instr-generate -fcoverage-mapping)
target_link_options(ferrule_import INTERFACE -fprofile-instr-generate)
# Fuzzing never uses a GPU. The inner loops of arithmetic are checked, but would only slow the search if they guided it.
target_compile_options(ferrule_cuda PRIVATE -O0 -fno-sanitize=all)
target_compile_options(ferrule_cpu PRIVATE -O1 -fno-sanitize=fuzzer-no-link)
foreach(layer base ops)
  target_compile_options(ferrule_${layer} PRIVATE -O1 -fno-sanitize-coverage=trace-cmp)
endforeach()
