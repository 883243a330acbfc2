add_library(fake_driver SHARED fake_driver.cpp streams.cpp)
set_target_properties(fake_driver PROPERTIES CXX_VISIBILITY_PRESET default)
add_dependencies(tests fake_driver)

# It has the real library's name, so it lies in a folder of its own, for LD_LIBRARY_PATH.
add_library(fake_nvcuvid SHARED fake_nvcuvid.cpp)
target_link_libraries(fake_nvcuvid PRIVATE ferrule_dep::nvdec)
set_target_properties(fake_nvcuvid PROPERTIES CXX_VISIBILITY_PRESET default OUTPUT_NAME nvcuvid SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/fake_nvdec)
add_dependencies(tests fake_nvcuvid)
