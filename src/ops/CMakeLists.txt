ferrule_layer(ops USES graph)
