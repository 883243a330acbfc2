file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(random_graphs ${sources})
target_include_directories(random_graphs PRIVATE ..)
target_link_libraries(random_graphs PRIVATE ferrule_api)
add_dependencies(tests random_graphs)

add_test(NAME random_graphs_cpu COMMAND random_graphs --count 200)
add_test(NAME random_graphs_cuda COMMAND random_graphs --device cuda --precision fp16 --count 10)
set_tests_properties(random_graphs_cuda PROPERTIES SKIP_RETURN_CODE 77)
