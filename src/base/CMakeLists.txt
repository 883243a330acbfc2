ferrule_layer(base HOT LIBRARIES ferrule_dep::fmt ferrule_dep::xxhash Threads::Threads)
