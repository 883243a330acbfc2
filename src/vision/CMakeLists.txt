ferrule_dependency(jpeg HEADER jpeglib.h PACKAGE libjpeg-dev ARCHIVES jpeg)
ferrule_dependency(png HEADER png.h PACKAGE libpng-dev ARCHIVES png z)
ferrule_dependency(stb HEADER stb/stb_image.h PACKAGE libstb-dev)

# Of the core it sees the public API, and the base layer's helpers for messages and files.
ferrule_layer(vision HOT USES base LIBRARIES ferrule_dep::jpeg ferrule_dep::png ferrule_dep::stb)
