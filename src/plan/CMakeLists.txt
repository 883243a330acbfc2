ferrule_layer(plan USES passes)
