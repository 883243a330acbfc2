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
