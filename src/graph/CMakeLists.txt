ferrule_layer(graph USES base)
