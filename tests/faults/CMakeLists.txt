ferrule_test(faults USES ferrule_api Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(faults_test PRIVATE FAKE_DRIVER="../lib/$<TARGET_FILE_NAME:fake_driver>")
add_dependencies(faults_test fake_driver)
