ferrule_test(cuda USES ferrule_backend_cases ferrule_cuda)
add_dependencies(cuda_test fake_driver)
target_compile_definitions(cuda_test PRIVATE FAKE_DRIVER="../lib/$<TARGET_FILE_NAME:fake_driver>")

find_path(FERRULE_CUDA_INCLUDE cuda.h HINTS /usr/local/cuda/include ENV CUDA_HOME PATH_SUFFIXES include)
if(FERRULE_CUDA_INCLUDE)
  target_include_directories(cuda_test SYSTEM PRIVATE ${FERRULE_CUDA_INCLUDE})
endif()
