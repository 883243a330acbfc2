ferrule_layer(plan HOT USES passes)
