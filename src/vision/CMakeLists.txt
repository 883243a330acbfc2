ferrule_dependency(jpeg HEADER jpeglib.h PACKAGE libjpeg-dev ARCHIVES jpeg)
ferrule_dependency(png HEADER png.h PACKAGE libpng-dev ARCHIVES png z)
ferrule_dependency(yaml HEADER yaml.h PACKAGE libyaml-dev ARCHIVES yaml)
ferrule_dependency(stb HEADER stb/stb_image.h PACKAGE libstb-dev)
# These two are opened at run time, so only their headers are needed. libtiff's archive would bring seven more with it,
# one of them under the GPL, and each JetPack has other versions of both.
ferrule_dependency(tiff HEADER tiffio.h PACKAGE libtiff-dev)
ferrule_dependency(webp HEADER webp/demux.h PACKAGE libwebp-dev)
# NVIDIA's video decoder comes with its driver, and is opened at run time too.
ferrule_dependency(nvdec HEADER ffnvcodec/dynlink_nvcuvid.h PACKAGE libffmpeg-nvenc-dev)

# Of the core it sees the public API, and the base layer's helpers for messages and files.
ferrule_layer(vision HOT USES base LIBRARIES ferrule_dep::jpeg ferrule_dep::png ferrule_dep::stb ferrule_dep::tiff
  ferrule_dep::webp ferrule_dep::nvdec ferrule_dep::yaml ferrule_dep::json ${CMAKE_DL_LIBS})
# Every frame passes through these loops, which GCC vectorises only at this level.
set_source_files_properties(heads/instances.cpp heads/suppress.cpp heads/table_decoders.cpp image/surface.cpp
  input/resize.cpp PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>")
# This holds a large header-only library, and runs once.
set_source_files_properties(input/config.cpp PROPERTIES COMPILE_OPTIONS -O0)

# The core library hides those helpers, so this one takes private copies of the few that it calls from an archive.
add_library(ferrule_vision_helpers STATIC $<TARGET_OBJECTS:ferrule_base>)

# The library that other projects link, as Ferrule::vision. The codecs' archives cannot go into a shared library.
add_library(ferrule_vision_shared SHARED $<TARGET_OBJECTS:ferrule_vision>)
add_library(Ferrule::vision ALIAS ferrule_vision_shared)
target_link_libraries(ferrule_vision_shared PUBLIC ferrule_shared PRIVATE ferrule_vision_helpers jpeg png yaml
  Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(ferrule_vision_shared PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/api/exports.map)
set_target_properties(ferrule_vision_shared PROPERTIES
  OUTPUT_NAME ferrule_vision EXPORT_NAME vision VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  INSTALL_RPATH $ORIGIN)
install(TARGETS ferrule_vision_shared EXPORT Ferrule COMPONENT library)
