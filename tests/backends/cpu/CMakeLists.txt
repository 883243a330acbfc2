ferrule_test(cpu USES ferrule_backend_cases ferrule_cpu Threads::Threads)
