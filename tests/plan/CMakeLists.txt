ferrule_test(plan USES ferrule_backend_cases ferrule_cpu)
