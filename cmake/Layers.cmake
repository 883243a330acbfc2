# ferrule_layer(NAME [HOT] [USES layer...] [LIBRARIES library...])
#
# Makes every .cpp under the current folder the object library ferrule_NAME. A layer can include only the headers
# of the layers it uses, directly or not: each is reached through a folder of the build tree that holds one link.
# Objects, unlike an archive's members, are always linked, so an operator needs no list to be registered.
function(ferrule_layer name)
  cmake_parse_arguments(ARG "HOT" "" "USES;LIBRARIES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(ferrule_${name} OBJECT ${sources})

  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
  set(link ${PROJECT_BINARY_DIR}/layers/${name}/${folder})
  cmake_path(GET link PARENT_PATH parent)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${link} SYMBOLIC)
  target_include_directories(ferrule_${name} PUBLIC ${PROJECT_BINARY_DIR}/layers/${name} ${PROJECT_SOURCE_DIR}/include)

  list(TRANSFORM ARG_USES PREPEND ferrule_)
  target_link_libraries(ferrule_${name} PUBLIC ${ARG_USES} PRIVATE ${ARG_LIBRARIES})
  # CMake passes objects on to direct users only; as sources they reach every program above this layer.
  target_sources(ferrule_${name} INTERFACE
    $<$<NOT:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,OBJECT_LIBRARY>>:$<TARGET_OBJECTS:ferrule_${name}>>)
  if(ARG_HOT)
    target_compile_options(ferrule_${name} PRIVATE $<$<CONFIG:Release>:-O2>)
  endif()
endfunction()
