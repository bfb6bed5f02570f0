#pragma once

// g++ announces its sanitizers with macros, clang through __has_feature.
#ifdef __has_feature
#define EMBER_HAS_FEATURE(feature) __has_feature(feature)
#else
#define EMBER_HAS_FEATURE(feature) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || EMBER_HAS_FEATURE(address_sanitizer)
#define EMBER_ADDRESS_SANITIZER 1
#else
#define EMBER_ADDRESS_SANITIZER 0
#endif

#if defined(__SANITIZE_THREAD__) || EMBER_HAS_FEATURE(thread_sanitizer)
#define EMBER_THREAD_SANITIZER 1
#else
#define EMBER_THREAD_SANITIZER 0
#endif
