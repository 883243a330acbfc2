ferrule_test(quantisation USES ferrule_cpu)
