ferrule_test(passes USES ferrule_passes)
