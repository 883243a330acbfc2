find_program(FERRULE_FLATC flatc)
if(NOT FERRULE_FLATC)
  ferrule_missing(flatc flatbuffers-compiler)
endif()

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/schema_generated.h
  COMMAND ${FERRULE_FLATC} --cpp --scoped-enums -o ${generated} ${CMAKE_CURRENT_SOURCE_DIR}/schema.fbs
  DEPENDS schema.fbs)

ferrule_layer(engine USES plan cpu cuda LIBRARIES ferrule_dep::flatbuffers)
target_sources(ferrule_engine PRIVATE ${generated}/schema_generated.h)
target_include_directories(ferrule_engine SYSTEM PRIVATE ${generated})
