file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ferrule_backend_cases STATIC ${sources})
target_include_directories(ferrule_backend_cases PUBLIC $<TARGET_PROPERTY:ferrule_plan,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(ferrule_backend_cases PUBLIC ferrule_test_support)
