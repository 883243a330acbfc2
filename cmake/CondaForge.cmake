# The toolchain that scripts/install-toolchain.sh leaves in the folder FERRULE_TOOLCHAIN.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES FERRULE_TOOLCHAIN)
set(libraries ${FERRULE_TOOLCHAIN}/libraries)
file(GLOB CMAKE_CXX_COMPILER ${FERRULE_TOOLCHAIN}/tools/bin/*-conda-linux-gnu-g++)
file(GLOB CMAKE_C_COMPILER ${FERRULE_TOOLCHAIN}/tools/bin/*-conda-linux-gnu-gcc)
set(FERRULE_MOLD OFF CACHE FILEPATH "This compiler has its own linker")

# The header-only libraries are the host's. Its C library's headers lie beside them, so they are searched last.
# The ABI notes are about calling conventions before GCC 10.
set(CMAKE_CXX_FLAGS_INIT "-idirafter /usr/include -Wno-psabi")
list(PREPEND CMAKE_PREFIX_PATH ${libraries})
# There is no archive of this one. Every JetPack has libjpeg.so.8, and a wheel carries it.
set(FERRULE_jpeg_ARCHIVE ${libraries}/lib/libjpeg.so CACHE FILEPATH "The JPEG codec")
# Nor of this one, which Ubuntu's base system has.
set(FERRULE_yaml_ARCHIVE ${libraries}/lib/libyaml.so CACHE FILEPATH "The YAML parser")

# The target's own C++ library may be older than the compiler's. libgcc stays shared, since an exception aborts if it
# passes between libraries that each have their own unwinder.
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static-libstdc++")
set(CMAKE_SHARED_LINKER_FLAGS_INIT "-static-libstdc++ -L${libraries}/lib")
set(CMAKE_MODULE_LINKER_FLAGS_INIT "-static-libstdc++")
