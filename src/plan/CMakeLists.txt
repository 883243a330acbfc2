ferrule_layer(plan USES ops)
