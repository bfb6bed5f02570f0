#include "framework/backend/cuda/runtime/library.hpp"

#include <cublas_v2.h>
#include <cudnn_version.h>
#include <cusolverDn.h>
#include <cusparse.h>
#include <dlfcn.h>

#include <string>

#include "framework/core/fail.hpp"

#ifdef EMBER_EMULATED
#include <tests/emulator/emulator.hpp>
#endif

namespace ember::detail::cuda {
namespace {

/// The loader's own path comes first, and then the folder in which the build saw the library.
void* open(const char* name, int version, const char* folder) {
  const std::string file = fmt::format("lib{}.so.{}", name, version);
  for (const std::string& path : {file, fmt::format("{}/{}", folder, file)}) {
    if (void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return handle;
  }
  fail("CUDA: this operation needs {}; add its folder to LD_LIBRARY_PATH ({})", file, dlerror());
}

void* handle_of(Library library) {
  switch (library) {
    case Library::cublas: return open("cublas", CUBLAS_VER_MAJOR, EMBER_TOOLKIT_FOLDER);
    case Library::cublas_lt: return open("cublasLt", CUBLAS_VER_MAJOR, EMBER_TOOLKIT_FOLDER);
    case Library::cudnn: return open("cudnn", CUDNN_MAJOR, EMBER_CUDNN_FOLDER);
    case Library::cusolver: return open("cusolver", CUSOLVER_VER_MAJOR, EMBER_TOOLKIT_FOLDER);
    case Library::nccl: return open("nccl", 2, EMBER_TOOLKIT_FOLDER);
    default: return open("cusparse", CUSPARSE_VER_MAJOR, EMBER_TOOLKIT_FOLDER);
  }
}

}  // namespace

void* find_function(Library library, const char* name) {
#ifdef EMBER_EMULATED
  if (void* function = emulator::find_stand_in(name)) return function;
#endif
  return find_real_function(library, name);
}

void* find_real_function(Library library, const char* name) {
  void* function = dlsym(handle_of(library), name);
  if (function == nullptr) fail("CUDA: the installed library is too old to have {}", name);
  return function;
}

}  // namespace ember::detail::cuda
