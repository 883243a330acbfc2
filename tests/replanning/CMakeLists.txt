add_executable(replanning main.cpp)
target_link_libraries(replanning PRIVATE ferrule_api)
add_dependencies(tests replanning)
