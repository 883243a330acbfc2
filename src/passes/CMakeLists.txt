ferrule_layer(passes USES ops)
