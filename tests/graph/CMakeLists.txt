ferrule_test(graph USES ferrule_ops)
