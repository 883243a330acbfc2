ferrule_layer(graph HOT USES base)
