# Cross-compiles for 64-bit Arm Linux.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
include(${CMAKE_CURRENT_LIST_DIR}/CondaForge.cmake)
set(CMAKE_CROSSCOMPILING_EMULATOR
  qemu-aarch64 -L ${FERRULE_TOOLCHAIN}/tools/aarch64-conda-linux-gnu/sysroot -E LD_LIBRARY_PATH=${libraries}/lib)
