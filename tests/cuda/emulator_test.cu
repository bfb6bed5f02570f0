// The emulator must catch each mistake that it is trusted to catch.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "framework/backend/cuda/reduce/block_reduce.cuh"
#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::detail::cuda;
using detail::Tensor;

namespace {

constexpr int count = 128;

/// What a block of `count` threads leaves in as many integers.
std::vector<int> run(void (*kernel)(int*), dim3 threads = count) {
  Queue& queue = queue_for(Device::cuda());
  const Tensor out = Tensor::empty({count}, DType::int32, queue.device());
  queue.set_bytes(out.bytes(), 0, count * sizeof(int));
  launch(queue, kernel, {1, threads}, out.data<int>());
  std::vector<int> result(count);
  queue.download(out.bytes(), result.data(), count * sizeof(int));
  return result;
}

/// Whether `body`, in a process of its own, touches memory that it must not.
bool faults(FunctionRef<void()> body) {
  const pid_t child = fork();
  if (child == 0) {
    for (const int signal : {SIGSEGV, SIGBUS}) std::signal(signal, [](int) { _exit(1); });
    body();
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status != 0;
}

template <bool with_barrier>
__global__ void read_first(int* out) {
  __shared__ int first;
  if (threadIdx.x == 0) first = 0;
  __syncthreads();
  if (threadIdx.x == 0) first = 7;
  if (with_barrier) __syncthreads();
  out[threadIdx.x] = first;
}

}  // namespace

TEST_CASE("a missing barrier shows in one order of threads") {
  const bool outer = emulator::is_reversed();
  for (const bool reversed : {false, true}) {
    emulator::set_reversed(reversed);
    CHECK(run(read_first<true>) == std::vector(count, 7));
    CHECK(run(read_first<false>).back() == (reversed ? 0 : 7));
  }
  emulator::set_reversed(outer);
}

TEST_CASE("rows of a block, of every size, add up their own values") {
  for (int size = 1; size <= count; size *= 2) {
    const std::vector<int> sums = run(
        [](int* out) {
          const auto own = static_cast<int>(threadIdx.y * blockDim.x + threadIdx.x);
          out[own] = block_x_reduce(own, Plus());
        },
        dim3(size, count / size));
    for (int i = 0; i < count; ++i)
      CHECK(sums[i] == i / size * size * size + size * (size - 1) / 2);
  }
}

TEST_CASE("shuffles and votes stay within their warp and width") {
  CHECK(run([](int* out) { out[threadIdx.x] = __shfl_sync(~0U, int(threadIdx.x), 3, 8); })[45] ==
        43);
  const auto up =
      run([](int* out) { out[threadIdx.x] = __shfl_up_sync(~0U, int(threadIdx.x), 2); });
  CHECK(std::vector(&up[32], &up[36]) == std::vector{32, 33, 32, 33});
  const auto down =
      run([](int* out) { out[threadIdx.x] = __shfl_down_sync(~0U, int(threadIdx.x), 2); });
  CHECK(std::vector(&down[28], &down[32]) == std::vector{30, 31, 30, 31});
  const auto votes =
      run([](int* out) { out[threadIdx.x] = int(__ballot_sync(~0U, threadIdx.x < 35)); });
  CHECK(std::vector{votes[0], votes[63], votes[64]} == std::vector{-1, 7, 0});
}

TEST_CASE("what CUDA leaves undefined is refused") {
  CHECK_REFUSED(run([](int*) {
                  if (threadIdx.x > 0) __syncthreads();
                }),
                "launch failure");
  CHECK_REFUSED(run([](int*) {
                  if (threadIdx.x > 0) __shfl_sync(~0U, 1, 0);
                }),
                "launch failure");
  CHECK_REFUSED(run([](int*) { __syncwarp(1); }), "launch failure");
  CHECK_REFUSED(run([](int*) {}, 2048), "invalid configuration");
  CHECK(run(read_first<true>) == std::vector(count, 7));
}

TEST_CASE("a device's memory is for that device alone") {
  Queue& queue = queue_for(Device::cuda());
  for (const Device device : {Device::cpu(), Device::cuda(0), Device::cuda(1)}) {
    const Tensor tensor = Tensor::empty({1}, DType::int32, device);
    volatile int* const data = tensor.data<int>();
    CHECK(faults([&] { *data = 1; }) == device.is_cuda());
    CHECK(faults([&] {
            for_each(queue, 1, [=](std::int64_t) { *data = 1; });
            queue.wait();
          }) == (device != queue.device()));
  }
}
