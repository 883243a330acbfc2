ferrule_test(ops USES ferrule_ops)
