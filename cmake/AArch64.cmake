# The toolchain for 64-bit Arm Linux, in the folder FERRULE_AARCH64 that scripts/install-aarch64-tools.sh fills.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES FERRULE_AARCH64)
set(triple aarch64-conda-linux-gnu)
set(libraries ${FERRULE_AARCH64}/libraries)
set(CMAKE_CXX_COMPILER ${FERRULE_AARCH64}/tools/bin/${triple}-g++)
set(CMAKE_C_COMPILER ${FERRULE_AARCH64}/tools/bin/${triple}-gcc)
set(CMAKE_CROSSCOMPILING_EMULATOR
  qemu-aarch64 -L ${FERRULE_AARCH64}/tools/${triple}/sysroot -E LD_LIBRARY_PATH=${libraries}/lib)

# The header-only libraries are the host's. Its C library's headers lie beside them, so they are searched last.
# The ABI notes are about calling conventions before GCC 10.
set(CMAKE_CXX_FLAGS_INIT "-idirafter /usr/include -Wno-psabi")
set(CMAKE_PREFIX_PATH ${libraries})
# There is no archive of this one, and every JetPack has libjpeg.so.8.
set(FERRULE_jpeg_ARCHIVE ${libraries}/lib/libjpeg.so CACHE FILEPATH "The JPEG codec")
# Nor of this one, which Ubuntu's base system has.
set(FERRULE_yaml_ARCHIVE ${libraries}/lib/libyaml.so CACHE FILEPATH "The YAML parser")

# The target's own C++ library may be older than the compiler's. libgcc stays shared, since an exception aborts if it
# passes between libraries that each have their own unwinder.
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static-libstdc++")
set(CMAKE_SHARED_LINKER_FLAGS_INIT "-static-libstdc++ -L${libraries}/lib")
