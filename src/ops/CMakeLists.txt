ferrule_layer(ops USES graph)

# These references also run whole networks, for `ferrule compare`, and fold weights.
set_source_files_properties(convolution.cpp element_functions.cpp pool.cpp shared.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
set_source_files_properties(add_product.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
