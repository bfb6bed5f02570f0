#include "framework/core/tensor/print.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "framework/core/scalar.hpp"

namespace ember::detail {
namespace {

constexpr std::int64_t most_shown_whole = 1000;
constexpr std::int64_t shown_at_each_end = 3;
constexpr std::size_t line_width = 100;
constexpr std::int64_t gap = -1;

class Printer {
 public:
  Printer(const Tensor& tensor, int indent)
      : abridged_(tensor.numel() > most_shown_whole), indent_(indent) {
    collect(tensor);
    format_cells();
    write(tensor.shape(), 0);
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  [[nodiscard]] std::vector<std::int64_t> shown_indices(std::int64_t extent) const {
    std::vector<std::int64_t> indices;
    for (std::int64_t i = 0; i < extent; ++i) {
      if (abridged_ && i == shown_at_each_end && extent > 2 * shown_at_each_end) {
        indices.push_back(gap);
        i = extent - shown_at_each_end;
      }
      indices.push_back(i);
    }
    return indices;
  }

  void collect(const Tensor& tensor) {
    if (tensor.dim() == 0) {
      dispatch(tensor.dtype(),
               [&]<class T>() { values_.emplace_back(Widened<T>{*tensor.data<T>()}); });
      return;
    }
    for (const std::int64_t i : shown_indices(tensor.size(0))) {
      if (i != gap) collect(tensor.select(0, i));
    }
  }

  /// One notation serves all the floats, chosen from their range.
  void format_cells() {
    double largest = 0;
    double smallest = HUGE_VAL;
    bool whole = true;
    for (const Scalar value : values_) {
      const double magnitude = std::abs(value.to<double>());
      if (!std::isfinite(magnitude) || magnitude == 0) continue;
      largest = std::max(largest, magnitude);
      smallest = std::min(smallest, magnitude);
      whole = whole && magnitude == std::floor(magnitude);
    }
    const bool scientific =
        largest >= 1e8 || (!whole && (smallest < 1e-4 || largest > 1e5 * smallest));
    const char* pattern = scientific ? "{:.4e}" : whole ? "{:.1f}" : "{:.4f}";
    for (const Scalar value : values_) {
      const auto real = value.to<double>();
      cells_.push_back(!is_floating(value.dtype()) ? to_string(value)
                       : std::isnan(real)          ? "nan"
                                                   : fmt::format(fmt::runtime(pattern), real));
      width_ = std::max(width_, cells_.back().size());
    }
  }

  void write(const Shape& shape, int dim) {
    if (dim == shape.size()) {
      text_ += fmt::format("{:>{}}", cells_[next_++], width_);
      return;
    }
    const std::size_t margin = static_cast<std::size_t>(indent_ + dim) + 1;
    const std::size_t per_line =
        std::max<std::size_t>((line_width - std::min(margin, line_width)) / (width_ + 2), 1);
    const auto inner = static_cast<std::size_t>(shape.size() - dim - 1);
    std::size_t written = 0;
    text_ += '[';
    for (const std::int64_t i : shown_indices(shape[dim])) {
      if (written > 0) {
        const std::size_t breaks =
            inner == 0 && written % per_line == 0 ? 1 : std::min<std::size_t>(inner, 2);
        text_ += ',' + std::string(breaks, '\n') + std::string(breaks == 0 ? 1 : margin, ' ');
      }
      if (i == gap) {
        text_ += "...";
      } else {
        write(shape, dim + 1);
      }
      ++written;
    }
    text_ += ']';
  }

  bool abridged_;
  int indent_;
  std::vector<Scalar> values_;
  std::vector<std::string> cells_;
  std::size_t width_ = 0;
  std::size_t next_ = 0;
  std::string text_;
};

}  // namespace

std::string format_elements(const Tensor& tensor, int indent) {
  return tensor.numel() == 0 ? "[]" : Printer(tensor, indent).text();
}

}  // namespace ember::detail
