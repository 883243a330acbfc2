ferrule_layer(cuda HOT USES plan LIBRARIES ${CMAKE_DL_LIBS} Threads::Threads)

# NVRTC compiles the kernels at run time, so their text is part of the library.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS kernels/*.cuh ${PROJECT_SOURCE_DIR}/src/vision/fragments/*)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded_kernels.cpp)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/kernels -DOUTPUT=${embedded}
          -DSOURCES=${PROJECT_SOURCE_DIR}/src -P ${PROJECT_SOURCE_DIR}/cmake/EmbedKernels.cmake
  DEPENDS ${kernels} ${PROJECT_SOURCE_DIR}/cmake/EmbedKernels.cmake
  VERBATIM)
target_sources(ferrule_cuda PRIVATE ${embedded})
