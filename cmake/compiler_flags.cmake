# Flags for everything in this project. They belong to its folders, so none reaches a user's targets.

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow>")
set(CMAKE_COMPILE_WARNING_AS_ERROR ${EMBER_WARNINGS_AS_ERRORS})

# An enclosing project that names no build type would otherwise get unoptimised kernels.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  string(APPEND CMAKE_CXX_FLAGS " ${CMAKE_CXX_FLAGS_RELEASE}")
  string(APPEND CMAKE_CUDA_FLAGS " ${CMAKE_CUDA_FLAGS_RELEASE}")
endif()

if(EMBER_SANITIZER STREQUAL "address")
  set(sanitizer_flags -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
elseif(EMBER_SANITIZER STREQUAL "thread")
  set(sanitizer_flags -fsanitize=thread)
elseif(EMBER_SANITIZER)
  message(FATAL_ERROR "EMBER_SANITIZER is \"${EMBER_SANITIZER}\"; expected address or thread")
endif()

if(EMBER_SANITIZER)
  # Line tables are all that a report needs, and instrumented code is slow to optimise.
  set(instrumented ${sanitizer_flags} -O1 -g1 -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${instrumented}>")
  add_link_options(${sanitizer_flags})
endif()
