ferrule_test(import USES ferrule_import)
