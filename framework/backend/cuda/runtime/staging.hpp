#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <deque>
#include <mutex>

namespace ember::detail::cuda {

/// Transfers between the host and the current device, in the order of a stream. Uploads pass
/// through a ring of pinned segments, which grows while the device lags behind the host.
class Staging {
 public:
  Staging(cudaStream_t stream, cudaMemPool_t pool);

  /// The host's memory may be reused as soon as this returns.
  void upload(const std::byte* host, std::byte* to, std::size_t bytes);
  /// Waits for the data.
  void download(const std::byte* from, std::byte* host, std::size_t bytes);

 private:
  struct Segment {
    std::byte* pinned;
    cudaEvent_t drained;
    std::byte* landing = nullptr;  ///< its twin on the device
  };

  /// An offset into the last segment.
  [[nodiscard]] std::size_t reserve(std::size_t bytes);
  void next_segment();
  [[nodiscard]] bool has_landing(Segment& segment);

  cudaStream_t stream_;
  cudaMemPool_t pool_;
  cudaStream_t copy_stream_;
  cudaEvent_t landed_;

  std::mutex upload_mutex_;
  std::deque<Segment> ring_;  ///< the least recently used first
  std::size_t reserved_ = 0;
  std::size_t largest_upload_ = 0;

  std::mutex download_mutex_;      ///< held during waits, which must not hold up an upload
  std::byte* arrivals_ = nullptr;  ///< two pinned segments: one is emptied while the other fills
};

}  // namespace ember::detail::cuda
