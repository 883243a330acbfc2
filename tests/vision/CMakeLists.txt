ferrule_test(vision USES ferrule_vision ferrule_api)

# The example links the shared libraries, as a user's program does. tests/python runs it.
add_executable(segment_example ${PROJECT_SOURCE_DIR}/examples/segment/main.cpp)
target_link_libraries(segment_example PRIVATE Ferrule::vision)
add_dependencies(tests segment_example)
