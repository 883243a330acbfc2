ferrule_test(base USES ferrule_base)
