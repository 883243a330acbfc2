ferrule_dependency(beast HEADER boost/beast/http.hpp PACKAGE libboost-dev)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(ferrule ${sources})
target_link_libraries(ferrule PRIVATE ferrule_vision ferrule_api ferrule_dep::cli11 ferrule_dep::json ferrule_dep::beast)
target_include_directories(ferrule PRIVATE .)
target_compile_definitions(ferrule PRIVATE FERRULE_VERSION="${PROJECT_VERSION}")
# These two hold the large header-only libraries, and gain nothing from being optimised.
set_source_files_properties(arguments.cpp json.cpp PROPERTIES COMPILE_OPTIONS -O0)
install(TARGETS ferrule)
