# TensorRT's interface over Ferrule's public API. `core` holds what the C++ library, the programs and Python share.
file(GLOB sources CONFIGURE_DEPENDS core/*.cpp)
add_library(ferrule_tensorrt_core STATIC ${sources})
target_include_directories(ferrule_tensorrt_core PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
# For base/fork.hpp, which is all inline.
target_include_directories(ferrule_tensorrt_core PUBLIC ${PROJECT_BINARY_DIR}/layers/base)
target_link_libraries(ferrule_tensorrt_core PUBLIC ferrule_reports PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(core/registry.cpp PROPERTIES
  COMPILE_DEFINITIONS FERRULE_TENSORRT_LIBRARY="libferrule_tensorrt.so.${PROJECT_VERSION_MAJOR}")
# All but a run's own code spends its time in the library below, so it is compiled for speed of compiling.
file(GLOB cold CONFIGURE_DEPENDS core/*.cpp library/*.cpp programs/*.cpp)
list(FILTER cold EXCLUDE REGEX "/(support|plugin_layer)\\.cpp$")
set_source_files_properties(${cold} PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(
  core/plan.cpp core/session.cpp core/sharing.cpp library/context.cpp library/objects.cpp library/runtime.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
if(SKBUILD)
  return()
endif()

include(GNUInstallDirs)
set(CMAKE_INSTALL_RPATH $ORIGIN $ORIGIN/../${CMAKE_INSTALL_LIBDIR})
# Apart from the usual folders, so that they never hide a real TensorRT by surprise.
set(headers ${CMAKE_INSTALL_INCLUDEDIR}/ferrule/tensorrt)
set(old_names ${CMAKE_INSTALL_LIBDIR}/ferrule-tensorrt)

file(GLOB sources CONFIGURE_DEPENDS library/*.cpp)
add_library(ferrule_tensorrt SHARED ${sources})
add_library(Ferrule::tensorrt ALIAS ferrule_tensorrt)
target_link_libraries(ferrule_tensorrt PRIVATE ferrule_tensorrt_core ferrule_shared)
target_include_directories(ferrule_tensorrt PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_options(ferrule_tensorrt PRIVATE -fno-delete-null-pointer-checks -fno-sanitize=null,vptr)
target_link_options(ferrule_tensorrt PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(ferrule_tensorrt PROPERTIES
  EXPORT_NAME tensorrt VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

set(links ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/ferrule-tensorrt)
file(MAKE_DIRECTORY ${links})
foreach(name nvinfer nvinfer_plugin nvparsers nvcaffe_parser nvonnxparser)
  file(CREATE_LINK ../libferrule_tensorrt.so ${links}/lib${name}.so SYMBOLIC)
endforeach()

add_library(ferrule_tensorrt_programs STATIC
  programs/flags.cpp programs/obtain.cpp programs/program.cpp programs/report.cpp programs/trial.cpp)
target_link_libraries(ferrule_tensorrt_programs PUBLIC ferrule_tensorrt_core ferrule_shared)
# For the few internal functions that the library exports to its own programs.
target_include_directories(ferrule_tensorrt_programs PRIVATE $<TARGET_PROPERTY:ferrule_api,INTERFACE_INCLUDE_DIRECTORIES>)
foreach(program trtexec giexec)
  add_executable(${program} programs/${program}.cpp)
  # A plugin library then finds the registry already loaded, wherever it is itself.
  target_link_options(${program} PRIVATE LINKER:--no-as-needed)
  target_link_libraries(${program} PRIVATE ferrule_tensorrt_programs ferrule_tensorrt)
endforeach()

add_executable(enqueue_bench EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/enqueue.cpp)
target_compile_definitions(enqueue_bench PRIVATE FERRULE_TENSORRT_VERSION=10)
target_link_libraries(enqueue_bench PRIVATE ferrule_tensorrt ferrule_shared)

install(TARGETS ferrule_tensorrt EXPORT Ferrule COMPONENT library INCLUDES DESTINATION ${headers})
install(DIRECTORY include/ DESTINATION ${headers} COMPONENT library)
install(DIRECTORY ${links}/ DESTINATION ${old_names} COMPONENT library)
install(TARGETS trtexec giexec)
