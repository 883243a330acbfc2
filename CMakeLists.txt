cmake_minimum_required(VERSION 3.25)
include(cmake/Missing.cmake)
project(Ferrule VERSION 0.1.0 LANGUAGES CXX)

option(FERRULE_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Layers.cmake)

foreach(folder
    src/base src/graph src/ops src/import src/passes src/plan src/backends/cpu src/backends/cuda src/engine src/api
    src/vision cli compat/tensorrt python)
  add_subdirectory(${folder})
endforeach()

if(FERRULE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests EXCLUDE_FROM_ALL)
endif()
