# tests/python/onnx_cases.py writes the cases that this program runs, and judges its results.
add_executable(run_onnx_cases run_cases.cpp)
target_link_libraries(run_onnx_cases PRIVATE ferrule_shared Threads::Threads)
add_dependencies(tests run_onnx_cases)
