ferrule_layer(cpu HOT USES plan LIBRARIES ferrule_dep::highway Threads::Threads)
# This makes the compiler vectorise the loops that ask for it. It brings in no OpenMP library.
set_source_files_properties(simd/avx2.cpp simd/avx512.cpp simd/baseline.cpp
  simd/narrow/avx2.cpp simd/narrow/avx512.cpp simd/narrow/baseline.cpp PROPERTIES COMPILE_OPTIONS -fopenmp-simd)
