ferrule_dependency(beast HEADER boost/beast/http.hpp PACKAGE libboost-dev)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
# What trtexec shares with this program. It needs only what the shared library exports.
set(shared json timing values)
list(TRANSFORM shared REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/\\0.cpp")
list(REMOVE_ITEM sources ${shared})
add_library(ferrule_reports STATIC ${shared})
target_include_directories(ferrule_reports PUBLIC
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/layers/base)
target_link_libraries(ferrule_reports PRIVATE ferrule_dep::json)

add_executable(ferrule ${sources})
target_link_libraries(ferrule PRIVATE ferrule_reports ferrule_vision ferrule_api ferrule_dep::cli11 ferrule_dep::json ferrule_dep::beast)
target_include_directories(ferrule PRIVATE .)
target_compile_definitions(ferrule PRIVATE FERRULE_VERSION="${PROJECT_VERSION}")
# These two hold the large header-only libraries, and gain nothing from being optimised.
set_source_files_properties(arguments.cpp json.cpp PROPERTIES COMPILE_OPTIONS -O0)
install(TARGETS ferrule)
