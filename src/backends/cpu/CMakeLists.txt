ferrule_layer(cpu HOT USES plan LIBRARIES ferrule_dep::highway Threads::Threads)
