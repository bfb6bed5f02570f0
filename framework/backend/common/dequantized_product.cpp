#include "framework/backend/common/dequantized_product.hpp"

#include <algorithm>

#include "framework/backend/plans/quantized.hpp"

namespace ember::detail {

void multiply_dequantized(const Tensor& input, const QuantizedMatrix& weight, const Tensor& bias,
                          const Tensor& out, std::int64_t block_elements) {
  constexpr std::int64_t row_multiple = 128;  // whole tiles of the product
  const std::int64_t rows = weight.codes.size(0);
  const std::int64_t columns = weight.codes.size(1);
  const std::int64_t step =
      ceil_div(block_elements, std::max<std::int64_t>(columns, 1) * row_multiple) * row_multiple;
  const Tensor buffer = Tensor::empty({std::min(step, rows), columns}, out.dtype(), out.device());
  Backend& backend = backend_for(out);
  for (std::int64_t first = 0; first < rows; first += step) {
    const std::int64_t count = std::min(step, rows - first);
    const Tensor block = buffer.narrow(0, 0, count);
    backend.dequantize(weight.rows(first, count), block);
    backend.matmul(input, block.transpose(0, 1),
                   bias.defined() ? bias.narrow(0, first, count) : bias,
                   out.narrow(1, first, count));
  }
}

}  // namespace ember::detail
