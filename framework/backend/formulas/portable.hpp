#pragma once

/// Marks a function that kernels of every back end may call. A constexpr function needs no mark.
#ifdef __CUDACC__
#define EMBER_PORTABLE __host__ __device__
#else
#define EMBER_PORTABLE
#endif
