# Programs as TensorRT's users write and compile them. tests/python/test_tensorrt_programs.py runs them.
function(tensorrt_program target source era)
  if(ARGN)
    add_library(${target} ${ARGN} ${source})
  else()
    add_executable(${target} ${source})
  endif()
  set_target_properties(${target} PROPERTIES CXX_STANDARD 11 CXX_VISIBILITY_PRESET default)
  target_compile_definitions(${target} PRIVATE FERRULE_TENSORRT_VERSION=${era})
  target_link_libraries(${target} PRIVATE ferrule_tensorrt Threads::Threads ${CMAKE_DL_LIBS})
  add_dependencies(tests ${target})
endfunction()

tensorrt_program(tensorrt_5_program implicit_batch.cpp 5)
tensorrt_program(tensorrt_10_program explicit_batch.cpp 10)
tensorrt_program(tensorrt_test_plugin plugin.cpp 8 SHARED)
tensorrt_program(tensorrt_misuse misuse.cpp 8)
# The optimiser deletes tests for null, and NDEBUG the program's own assertions.
target_compile_options(tensorrt_misuse PRIVATE -O2 -DNDEBUG -fno-sanitize=null,vptr)
tensorrt_program(tensorrt_plugin_kinds plugin_kinds.cpp 10)

# In a folder of its own, so that only a test that asks for it finds it.
add_library(tensorrt_host_cuda SHARED host_cuda.cpp)
set_target_properties(tensorrt_host_cuda PROPERTIES
  OUTPUT_NAME cudart LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/host-cuda)
add_dependencies(tests tensorrt_host_cuda)
