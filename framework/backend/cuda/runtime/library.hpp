#pragma once

// The vendor's libraries are opened on first use. Linked in, they would cost every program 130 ms
// and 250 MB, whether or not it ever asked for a GPU.

#include <cstdint>

namespace ember::detail::cuda {

enum class Library : std::uint8_t { cublas, cublas_lt, cudnn, cusolver, cusparse, nccl };

/// Throws if the library or the function is missing.
[[nodiscard]] void* find_function(Library library, const char* name);
/// The same, even where the emulator has a stand-in.
[[nodiscard]] void* find_real_function(Library library, const char* name);

}  // namespace ember::detail::cuda

#define EMBER_NAME_OF(function) #function

/// A function that the library's header declares, looked up once:
/// `EMBER_IMPORTED(cublas, cublasCreate)(&handle)`. The header may have renamed it by a macro.
#define EMBER_IMPORTED(library, function)                                           \
  ([] {                                                                             \
    static const auto found =                                                       \
        reinterpret_cast<decltype(&function)>(::ember::detail::cuda::find_function( \
            ::ember::detail::cuda::Library::library, EMBER_NAME_OF(function)));     \
    return found;                                                                   \
  }())
