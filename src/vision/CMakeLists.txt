ferrule_dependency(jpeg HEADER jpeglib.h PACKAGE libjpeg-dev ARCHIVES jpeg)
ferrule_dependency(png HEADER png.h PACKAGE libpng-dev ARCHIVES png z)
ferrule_dependency(yaml HEADER yaml.h PACKAGE libyaml-dev ARCHIVES yaml)
ferrule_dependency(stb HEADER stb/stb_image.h PACKAGE libstb-dev)

# Of the core it sees the public API, and the base layer's helpers for messages and files.
ferrule_layer(vision HOT USES base LIBRARIES ferrule_dep::jpeg ferrule_dep::png ferrule_dep::stb)
target_link_libraries(ferrule_vision PRIVATE ferrule_dep::yaml)

# The core library hides those helpers, so this one takes private copies of the few that it calls from an archive.
add_library(ferrule_vision_helpers STATIC $<TARGET_OBJECTS:ferrule_base>)

# The library that other projects link, as Ferrule::vision. The codecs' archives cannot go into a shared library.
add_library(ferrule_vision_shared SHARED $<TARGET_OBJECTS:ferrule_vision>)
add_library(Ferrule::vision ALIAS ferrule_vision_shared)
target_link_libraries(ferrule_vision_shared PUBLIC ferrule_shared PRIVATE ferrule_vision_helpers jpeg png)
target_link_libraries(ferrule_vision_shared PRIVATE yaml)
target_link_options(ferrule_vision_shared PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/api/exports.map)
set_target_properties(ferrule_vision_shared PROPERTIES
  OUTPUT_NAME ferrule_vision EXPORT_NAME vision VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  INSTALL_RPATH $ORIGIN)
install(TARGETS ferrule_vision_shared EXPORT Ferrule COMPONENT library)
