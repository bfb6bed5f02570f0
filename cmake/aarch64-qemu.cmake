# Cross-compiles for 64-bit Arm and runs the tests under qemu-user. scripts/test-neon uses it, and
# names the folder with the unpacked Arm packages in $EMBER_ARM_PACKAGES.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)

set(packages $ENV{EMBER_ARM_PACKAGES})
set(CMAKE_FIND_ROOT_PATH ${packages})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind LIBRARY INCLUDE PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()

# The linker also opens what the libraries themselves link, as libzip does bzip2 and OpenSSL.
set(libraries ${packages}/usr/lib/aarch64-linux-gnu:${packages}/lib/aarch64-linux-gnu)
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,-rpath-link,${libraries})

set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu
    -E LD_LIBRARY_PATH=${libraries})
