ferrule_test(engine USES ferrule_api)
target_compile_definitions(engine_test PRIVATE FAKE_DRIVER="$<TARGET_FILE:fake_driver>")
add_dependencies(engine_test fake_driver)
