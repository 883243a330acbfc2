# The toolchain for 64-bit Arm Linux, with Debian's or Ubuntu's cross compiler. Tests run under qemu-user.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++ CACHE STRING "The cross compiler")
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc CACHE STRING "The cross compiler for C, which GoogleTest asks for")
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)
# The target's own C++ library may be older than the compiler's.
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static-libstdc++ -static-libgcc")
set(CMAKE_SHARED_LINKER_FLAGS_INIT "-static-libstdc++ -static-libgcc")
# These are notes about calling conventions before GCC 10.
set(CMAKE_CXX_FLAGS_INIT -Wno-psabi)
