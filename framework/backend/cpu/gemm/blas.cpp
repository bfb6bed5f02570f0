// OpenBLAS is opened on first use. Linked in, it would start a spinning thread per core in every
// program, whether or not that ever needed it.

#include "framework/backend/cpu/gemm/blas.hpp"

#include <cblas.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <condition_variable>
#include <limits>
#include <mutex>
#include <optional>
#include <thread>

#include "framework/core/fail.hpp"
#include "framework/core/system/host.hpp"

namespace ember::detail::cpu {
namespace {

struct Library {
  void* handle = nullptr;
  decltype(&cblas_sgemm) sgemm = nullptr;
  decltype(&cblas_dgemm) dgemm = nullptr;
  decltype(&openblas_get_num_threads) get_threads = nullptr;
  decltype(&openblas_set_num_threads) set_threads = nullptr;
  decltype(&openblas_get_num_procs) get_cores = nullptr;
  decltype(&openblas_get_parallel) get_flavour = nullptr;
};

std::optional<Library> open_library() {
  void* handle = dlopen(EMBER_OPENBLAS_LIBRARY, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) handle = dlopen("libopenblas.so.0", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return std::nullopt;
  const auto find = [&]<class Function>(const char* name, Function& function) {
    function = reinterpret_cast<Function>(dlsym(handle, name));
    return function != nullptr;
  };
  Library blas{.handle = handle};
  const bool complete = find("cblas_sgemm", blas.sgemm) && find("cblas_dgemm", blas.dgemm) &&
                        find("openblas_get_num_threads", blas.get_threads) &&
                        find("openblas_set_num_threads", blas.set_threads) &&
                        find("openblas_get_num_procs", blas.get_cores) &&
                        find("openblas_get_parallel", blas.get_flavour);
  // From several threads the serial flavour gives wrong products, and the OpenMP one cannot be
  // kept on its thread without changing the program's OpenMP settings.
  if (!complete || blas.get_flavour() != OPENBLAS_THREAD) return std::nullopt;
  return blas;
}

/// Keeps OpenBLAS on the calling thread. Its thread count is one for the whole process, so the
/// first caller in lowers it and the last one out puts it back.
class SingleThreadedScope {
 public:
  explicit SingleThreadedScope(const Library& blas) : blas_(blas) {
    std::unique_lock lock(mutex);
    // It has a fixed number of buffers, enough for one caller per core.
    vacancy.wait(lock, [&] { return callers == 0 || callers < blas.get_cores(); });
    if (callers++ > 0) return;
    host_threads = blas.get_threads();
    blas.set_threads(1);
  }
  SingleThreadedScope(const SingleThreadedScope&) = delete;
  SingleThreadedScope& operator=(const SingleThreadedScope&) = delete;
  ~SingleThreadedScope() {
    const std::lock_guard lock(mutex);
    if (--callers == 0) blas_.set_threads(host_threads);
    vacancy.notify_one();
  }

 private:
  static inline std::mutex mutex;
  static inline std::condition_variable vacancy;
  static inline int callers = 0;
  static inline int host_threads = 1;

  const Library& blas_;
};

/// A matrix as BLAS describes it: whether it is transposed, and its leading dimension.
struct BlasLayout {
  CBLAS_TRANSPOSE order;
  blasint leading;
};

template <class T>
std::optional<BlasLayout> blas_layout(Matrix<T> matrix, std::int64_t rows, std::int64_t columns) {
  const bool by_rows = matrix.column_stride == 1 && matrix.row_stride >= columns;
  const bool by_columns = matrix.row_stride == 1 && matrix.column_stride >= rows;
  const std::int64_t leading = by_rows ? matrix.row_stride : matrix.column_stride;
  const bool fits = std::max({rows, columns, leading}) <= std::numeric_limits<blasint>::max();
  if (!fits || !(by_rows || by_columns)) return std::nullopt;
  return BlasLayout{by_rows ? CblasNoTrans : CblasTrans, static_cast<blasint>(leading)};
}

const Library* opened_library() {
  static const std::optional<Library> library = open_library();
  return library ? &*library : nullptr;
}

/// OpenBLAS reserves a large buffer per thread, and retries for ever if that is refused. So under a
/// memory rlimit, products stay on our own kernels.
const Library* usable_library() { return memory_rlimit() ? nullptr : opened_library(); }

/// LAPACK has no such substitute, so it runs while the limit leaves room for the buffers: that of
/// one caller, and at first those of the threads that OpenBLAS starts.
void check_room_for_buffers() {
  constexpr std::size_t bytes_per_thread = std::size_t{144} << 20;  // with a stack
  static bool has_started = false;
  const std::size_t bytes =
      bytes_per_thread * (has_started ? 1 : 1 + std::thread::hardware_concurrency());
  void* const room = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED)
    fail("OpenBLAS may reserve {} MiB, which ulimit -v or -d does not leave", bytes >> 20);
  munmap(room, bytes);
  has_started = true;
}

const Library& required_library() {
  static_assert(sizeof(blasint) == sizeof(int), "LAPACK is called with 32-bit integers");
  const Library* const blas = opened_library();
  if (blas == nullptr)
    fail("this needs the pthread flavour of OpenBLAS (libopenblas0-pthread on Debian and Ubuntu)");
  return *blas;
}

auto routine(const Library& blas, float /*type*/) { return blas.sgemm; }
auto routine(const Library& blas, double /*type*/) { return blas.dgemm; }

}  // namespace

template <class T>
bool multiply_by_blas(const Product<T>& product) {
  const auto& [m, n, k, a, b, c, addend] = product;
  const auto left = blas_layout(a, m, k);
  const auto right = blas_layout(b, k, n);
  const auto result = blas_layout(c, m, n);
  if (!left || !right || !result) return false;
  const Library* blas = usable_library();
  if (blas == nullptr) return false;

  const bool adds = addend.data != nullptr;
  if (adds && addend.data != c.data) {
    for (std::int64_t i = 0; i < m; ++i) std::copy_n(&addend(i, 0), n, &c(i, 0));
  }
  const SingleThreadedScope single_threaded(*blas);
  routine(*blas, T())(CblasRowMajor, left->order, right->order, static_cast<blasint>(m),
                      static_cast<blasint>(n), static_cast<blasint>(k), 1, a.data, left->leading,
                      b.data, right->leading, adds ? 1 : 0, c.data, result->leading);
  return true;
}

template bool multiply_by_blas(const Product<float>&);
template bool multiply_by_blas(const Product<double>&);

void run_lapack(FunctionRef<void()> body) {
  static std::mutex one_at_a_time;  // or a probe could take the room of another thread's buffer
  std::unique_lock lock(one_at_a_time, std::defer_lock);
  if (memory_rlimit()) {
    lock.lock();
    check_room_for_buffers();
  }
  const SingleThreadedScope single_threaded(required_library());
  body();
}

void* find_lapack_routine(const std::string& name) {
  void* const address = dlsym(required_library().handle, name.c_str());
  if (address == nullptr) fail("OpenBLAS was built without LAPACK: it lacks {}", name);
  return address;
}

}  // namespace ember::detail::cpu
