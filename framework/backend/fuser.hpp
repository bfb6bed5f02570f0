#pragma once

// The kernels that `compile` makes out of several. Each is prepared once and run many times. It
// keeps the tensors that it was prepared for, whose storages point at other memory from run to run
// and at none while it is prepared. So it asks for their addresses in `pack` and `run` alone.

#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include "framework/backend/backend.hpp"

namespace ember::detail {

class PreparedKernel {
 public:
  virtual ~PreparedKernel() = default;

  /// Packs or transforms the weights that were said to be constant. It is called before the first
  /// run, and again whenever they have changed.
  virtual void pack() {}
  /// The memory that holds them.
  [[nodiscard]] virtual std::int64_t packed_bytes() const { return 0; }
  virtual void run() = 0;
};

/// A run of maps over one shape, and sums of their results.
struct Chain {
  /// A tensor that broadcasts to the shape, the result of an earlier link, or a number.
  struct Input {
    Tensor tensor = {};
    int link = -1;
    Scalar number = {};
  };
  /// As `Backend::map`. The result is rounded to `dtype`, whether or not it is stored.
  struct Link {
    Map map;
    DType compute;
    std::vector<Input> inputs;
    DType dtype;
    /// Undefined, or contiguous. It may be the very same view as an input of this or an earlier
    /// link.
    Tensor out = {};
  };
  /// As `Backend::reduce` of a link's result, seen as contiguous with the shape `input`.
  struct Sum {
    Reduce plan;
    int link;
    Shape input;
    DimSet dims;
    Tensor out;
  };

  std::int64_t numel = 0;
  std::vector<Link> links;
  std::vector<Sum> sums;
};

/// A chain without sums, which a product or a convolution applies to each part of its contiguous
/// result while that is in cache.
class Epilogue {
 public:
  virtual ~Epilogue() = default;

  /// Takes `rows` runs of `length` finished elements, which start `pitch` apart from element
  /// `first` on. It may overwrite them. Threads may call it at once, but for each element only
  /// once. A call costs about 30 ns, and a run 5 ns for each link.
  virtual void apply(std::int64_t first, std::int64_t length, std::int64_t rows = 1,
                     std::int64_t pitch = 0) const = 0;
};

/// `Backend::matmul`, with its bits.
struct FusedProduct {
  Tensor a;
  Tensor b;
  Tensor bias;
  Tensor out;
  bool constant_b = false;
  std::shared_ptr<const Epilogue> epilogue = {};
};

/// `Backend::convolve` for an unknown output or input, with its bits.
struct FusedConvolution {
  Convolution plan;
  Convolution::Unknown unknown;
  ConvolutionTensors tensors;
  bool constant_weight = false;
  std::shared_ptr<const Epilogue> epilogue = {};
};

/// `clamp(convolution(input, weight) * scale + shift + residual, low, high)`, rounded in any way.
/// NaN stays NaN. `weight`, `scale` and `shift` are constant, and `run` may read them too. The
/// output overlaps no other tensor.
struct FoldedConvolution {
  Convolution plan;
  Tensor input;  ///< contiguous or channels-last
  Tensor weight;
  Tensor scale = {};     ///< undefined, or float32 [channels of the output]
  Tensor shift = {};     ///< likewise
  Tensor residual = {};  ///< undefined, or laid out as `output`
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
  Tensor output = {};  ///< channels-last
};

/// A device's fused kernels. A function returns null where it has nothing faster than `Backend`.
class Fuser {
 public:
  virtual ~Fuser() = default;

  /// Whether a chain over `shape` reads this tensor as fast as `Backend::map` does.
  [[nodiscard]] virtual bool suits_chain(const Tensor& input, const Shape& shape) const = 0;
  /// Whether a chain can take this sum, together with those that it has, with `reduce`'s bits.
  [[nodiscard]] virtual bool suits_chain(const Chain::Sum& sum,
                                         std::span<const Chain::Sum> others) const = 0;
  [[nodiscard]] virtual std::unique_ptr<PreparedKernel> chain(const Chain& chain) const = 0;
  [[nodiscard]] virtual std::shared_ptr<const Epilogue> epilogue(const Chain& chain) const = 0;

  [[nodiscard]] virtual std::unique_ptr<PreparedKernel> product(const FusedProduct& plan) const = 0;
  [[nodiscard]] virtual std::unique_ptr<PreparedKernel> convolution(
      const FusedConvolution& plan) const = 0;
  [[nodiscard]] virtual std::unique_ptr<PreparedKernel> folded_convolution(
      const FoldedConvolution& plan) const = 0;
  /// `Backend::pool` of channels-last tensors [batch, channels, ...], without positions.
  [[nodiscard]] virtual std::unique_ptr<PreparedKernel> channels_last_pool(
      const Pooling& plan, const Tensor& input, const Tensor& out) const = 0;
};

/// Null for a device that has none.
[[nodiscard]] const Fuser* fuser_for(Device device);

}  // namespace ember::detail
