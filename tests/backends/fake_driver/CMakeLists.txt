add_library(fake_driver SHARED fake_driver.cpp streams.cpp)
set_target_properties(fake_driver PROPERTIES CXX_VISIBILITY_PRESET default)
add_dependencies(tests fake_driver)
