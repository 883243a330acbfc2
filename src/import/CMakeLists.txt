ferrule_layer(import USES ops LIBRARIES ferrule_dep::protozero)
