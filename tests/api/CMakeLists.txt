ferrule_test(api USES ferrule_api)
