// The target of an upload may still be in use by queued kernels, since freed memory is reused in
// the stream's order. So the copy stream brings the data to a landing area while those run, and the
// stream then moves it on at the speed of the device's memory.

#include "framework/backend/cuda/runtime/staging.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "framework/backend/cuda/runtime/queue.hpp"

namespace ember::detail::cuda {
namespace {

constexpr std::size_t segment_bytes = std::size_t{2} << 20;
/// The ring has room for two of the largest upload so far, within these bounds.
constexpr std::size_t least_room = 64 * segment_bytes;
constexpr std::size_t most_room = 512 * segment_bytes;
/// Less than this crosses the bus in about the time of a second copy.
constexpr std::size_t least_overlapped_bytes = std::size_t{64} << 10;

void enqueue_copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                  cudaStream_t stream) {
  check(cudaMemcpyAsync(to, from, bytes, kind, stream), "cudaMemcpyAsync");
}

std::byte* new_pinned(std::size_t bytes) {
  void* pinned = nullptr;
  check(cudaMallocHost(&pinned, bytes), "cudaMallocHost");
  return static_cast<std::byte*>(pinned);
}

}  // namespace

Staging::Staging(cudaStream_t stream, cudaMemPool_t pool)
    : stream_(stream), pool_(pool), copy_stream_(new_side_stream()), landed_(new_event()) {}

void Staging::next_segment() {
  if (!ring_.empty()) check(cudaEventRecord(ring_.back().drained, stream_), "cudaEventRecord");
  const bool is_free = !ring_.empty() && has_happened(ring_.front().drained);
  const std::size_t room = std::clamp(2 * largest_upload_, least_room, most_room);
  if (is_free || ring_.size() * segment_bytes >= room) {
    if (!is_free) check(cudaEventSynchronize(ring_.front().drained), "a queued kernel");
    ring_.push_back(ring_.front());
    ring_.pop_front();
  } else {
    ring_.push_back({new_pinned(segment_bytes), new_event()});
  }
  reserved_ = 0;
}

std::size_t Staging::reserve(std::size_t bytes) {
  if (ring_.empty() || reserved_ + bytes > segment_bytes) next_segment();
  return std::exchange(reserved_, reserved_ + (bytes + 255) / 256 * 256);
}

bool Staging::has_landing(Segment& segment) {
  if (segment.landing == nullptr)
    segment.landing = static_cast<std::byte*>(allocate_from(pool_, segment_bytes, copy_stream_));
  return segment.landing != nullptr;
}

void Staging::upload(const std::byte* host, std::byte* to, std::size_t bytes) {
  const std::lock_guard lock(upload_mutex_);
  largest_upload_ = std::max(largest_upload_, bytes);
  for (std::size_t done = 0; done < bytes; done += segment_bytes) {
    const std::size_t part = std::min(segment_bytes, bytes - done);
    const std::size_t at = reserve(part);
    Segment& segment = ring_.back();
    std::memcpy(segment.pinned + at, host + done, part);
    if (part < least_overlapped_bytes || !has_landing(segment)) {
      enqueue_copy(to + done, segment.pinned + at, part, cudaMemcpyHostToDevice, stream_);
      continue;
    }
    enqueue_copy(segment.landing + at, segment.pinned + at, part, cudaMemcpyHostToDevice,
                 copy_stream_);
    check(cudaEventRecord(landed_, copy_stream_), "cudaEventRecord");
    check(cudaStreamWaitEvent(stream_, landed_, 0), "cudaStreamWaitEvent");
    enqueue_copy(to + done, segment.landing + at, part, cudaMemcpyDeviceToDevice, stream_);
  }
}

void Staging::download(const std::byte* from, std::byte* host, std::size_t bytes) {
  const std::lock_guard lock(download_mutex_);
  if (arrivals_ == nullptr) arrivals_ = new_pinned(2 * segment_bytes);
  const auto part_at = [&](std::size_t start) { return std::min(segment_bytes, bytes - start); };
  const auto place_of = [&](std::size_t start) { return arrivals_ + start % (2 * segment_bytes); };
  const auto request = [&](std::size_t start) {
    if (start < bytes)
      enqueue_copy(place_of(start), from + start, part_at(start), cudaMemcpyDeviceToHost, stream_);
  };
  request(0);
  for (std::size_t done = 0; done < bytes; done += segment_bytes) {
    check(cudaStreamSynchronize(stream_), "a queued kernel");
    request(done + segment_bytes);
    std::memcpy(host + done, place_of(done), part_at(done));
  }
}

}  // namespace ember::detail::cuda
