# pip builds this into a wheel. With FERRULE_PYTHON, an interpreter that has nanobind, the target ferrule_python
# leaves a package that can be imported from python/ in the build folder.
if(NOT SKBUILD)
  if(NOT EXISTS "${FERRULE_PYTHON}")
    return()
  endif()
  set(Python_EXECUTABLE ${FERRULE_PYTHON})
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_DIR OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT nanobind_DIR AND NOT SKBUILD)
  message(STATUS "The Python package is off, since ${FERRULE_PYTHON} has no nanobind")
  return()
endif()
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(ferrule_python NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN ferrule ${sources})
target_compile_options(nanobind-static PRIVATE -Wno-shadow)
target_link_libraries(ferrule_python PRIVATE ferrule_api ferrule_tensorrt_core ferrule_dep::yaml)
# Of the vision library it leaves the codecs, whose archives cannot go into a shared library.
set(codecs "/(image_file|bmp|jpeg|png|pnm|tiff|webp|video_writer)\\.cpp\\.o$")
target_sources(ferrule_python PRIVATE "$<FILTER:$<TARGET_OBJECTS:ferrule_vision>,EXCLUDE,${codecs}>")
target_include_directories(ferrule_python PRIVATE ${PROJECT_BINARY_DIR}/layers/vision)
target_compile_definitions(ferrule_python PRIVATE FERRULE_VERSION="${PROJECT_VERSION}")
# Another copy of Ferrule may be in the process, and the two must not meet.
target_link_options(ferrule_python PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map)
set(package ${CMAKE_CURRENT_BINARY_DIR}/ferrule)
set_target_properties(ferrule_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})

if(SKBUILD)
  # The extras put NVRTC here. Unlike RUNPATH, RPATH also serves the library that NVRTC itself opens.
  foreach(nvrtc nvidia/cu13/lib nvidia/cuda_nvrtc/lib)
    set_property(TARGET ferrule_python APPEND PROPERTY INSTALL_RPATH $ORIGIN/../${nvrtc})
    set_property(TARGET ferrule APPEND PROPERTY INSTALL_RPATH $ORIGIN/../../${nvrtc})
  endforeach()
  target_link_options(ferrule_python PRIVATE LINKER:--disable-new-dtags)
  target_link_options(ferrule PRIVATE LINKER:--disable-new-dtags)
  install(TARGETS ferrule_python DESTINATION ferrule COMPONENT python)
  install(TARGETS ferrule DESTINATION ferrule/bin COMPONENT python)
else()
  file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/ferrule ferrule/*)
  file(MAKE_DIRECTORY ${package})
  foreach(module ${modules})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/ferrule/${module} ${package}/${module} SYMBOLIC)
  endforeach()
endif()
