#include <algorithm>
#include <cmath>
#include <ember.hpp>
#include <map>

#include "tests/support/checks.hpp"

namespace ember::test {
namespace {

Variable numbered(const Shape& shape, DType dtype = DType::float32) {
  return arange(shape.numel()).to(dtype).reshape(shape);
}

TEST_CASE("of values assigned to one pair of indices, the last stays and gets the gradient") {
  const Variable values = (numbered({3}) + 1).requires_grad_();
  const Variable x = zeros({2, 2});
  x[{ints({1, 0, -1}), ints({0, 1, 0})}] = values;
  x.sum().backward();
  CHECK(numbers(x) == Numbers{0, 2, 3, 0});
  CHECK(numbers(values.grad()) == Numbers{0, 1, 1});
}

TEST_CASE("indices that lie apart reach their places without a copy of the rest") {
  const Variable base = numbered({11, 2, 30});
  const Variable x = base[{Slice(1), Slice(), Slice(3, {}, 2)}];
  const Variable rows = ints({0, -1});
  const Variable columns = ints({-1, 2});
  CHECK(numbers(x[{rows, Slice(), columns}]) == Numbers{89, 119, 607, 637});
  const Variable product = ones({}, {.requires_grad = true}) * base;
  x[{rows, Slice(), columns}] = -1;
  CHECK(numbers(nonzero(flatten(base) < 0)) == Numbers{89, 119, 607, 637});
  CHECK_REFUSED(product.sum().backward(), "changed in place");
}

TEST_CASE("updates in place write through views, and read their arguments first") {
  const Variable x = numbered({2, 3}, DType::int64);
  x[0].scatter_(0, x[0].narrow(0, 1, 2), x[0]);
  CHECK(numbers(x) == Numbers{0, 0, 1, 3, 4, 5});
  x[1].scatter_add_(0, ints({1, 2, 2}), x[1]);
  CHECK(numbers(x) == Numbers{0, 0, 1, 3, 7, 14});
  x.t().index_add_(0, ints({0, 0}), ints({1, 2, 3, 4}).reshape({2, 2}), {.alpha = 2});
  CHECK(numbers(x) == Numbers{8, 0, 1, 15, 7, 14});
  x.masked_fill_(x[0] < 2, -1).scatter_(1, ints({2}).reshape({1, 1}), 6);
  CHECK(numbers(x) == Numbers{8, -1, 6, 15, -1, -1});
}

TEST_CASE("a few values added in place agree with the function, and round once") {
  for (const DType dtype : {DType::int32, DType::bfloat16, DType::float32}) {
    const Variable x = ones({400, 300}, {.dtype = dtype}).t();
    const Variable index = remainder(numbered({2, 600}, DType::int64), 2) * 399;
    const Variable src = ones({2, 600}, {.dtype = dtype});
    const Variable expected = scatter_add(x, 1, index, src);
    x.scatter_add_(1, index, src);
    CHECK((numbers(x) == numbers(expected)));
    CHECK(x[{1, 399}].item<double>() == (dtype == DType::bfloat16 ? 300 : 301));
  }
}

TEST_CASE("updates in place are seen by the tape, and refuse before they write") {
  const Variable w = ones({3}, {.requires_grad = true});
  const Variable x = numbered({3});
  const Variable product = w * x;
  CHECK_REFUSED(w.scatter_(0, ints({0}), 2), "a leaf that requires a gradient");
  CHECK_REFUSED(w.masked_fill_(x > 0, 2), "a leaf that requires a gradient");
  CHECK_REFUSED(x.index_add_(0, ints({0, 3}), ones({2})), "index_add_: index 3 at position 1");
  CHECK_REFUSED(x.masked_fill_(ones({2, 3}) > 0, 2), "a mask of shape [2, 3] does not fit");
  CHECK_REFUSED(x[ints({0})].scatter_add_(0, ints({0}), x), "would not reach x");
  CHECK_REFUSED(x[0].expand({2}).scatter_(0, ints({0}), 2), "several elements at one address");
  CHECK(numbers(x) == Numbers{0, 1, 2});
  x.index_add_(0, ints({0}), ones({1}));
  CHECK_REFUSED(product.sum().backward(), "changed in place");
}

TEST_CASE("an element that scatter_reduce leaves out takes no share of a tie's gradient") {
  const Variable src = zeros({2}, {.requires_grad = true});
  scatter_reduce(zeros({1}), 0, ints({0, 0}), src, ScatterReduction::amax, {.include_self = false})
      .sum()
      .backward();
  CHECK(numbers(src.grad()) == Numbers{0.5, 0.5});
}

TEST_CASE("a scattered product has its second derivative at zeros") {
  const Variable src = from_values<double>({0, 2, 3, 0, 0, 5, 0, 0, 0}).requires_grad_();
  const auto products = [](const Variables& x) {
    return scatter_reduce(x[0], 0, ints({0, 0, 0, 1, 1, 1, 2, 2, 2}), x[1], ScatterReduction::prod);
  };
  CHECK(gradgradcheck(products, {from_values<double>({2, 3, 4}).requires_grad_(), src}));
}

TEST_CASE("unfold is a view, whose overlapping windows add up their gradients") {
  const Variable x = numbered({5});
  const Variable windows = unfold(x, 0, 3, 1);
  CHECK_REFUSED(windows.zero_(), "several elements at one address");
  unfold(x, 0, 2, 3) *= -1;
  CHECK(numbers(windows) == Numbers{0, -1, 2, -1, 2, -3, 2, -3, -4});

  const Variable narrow = ones({1200}, {.dtype = DType::bfloat16, .requires_grad = true});
  unfold(narrow, 0, 512, 1).sum().backward();
  CHECK(narrow.grad()[600].item<double>() == 512);
}

TEST_CASE("one index in braces is not a number of sections") {
  CHECK(tensor_split(numbered({5}), {3})[0].numel() == 3);
  CHECK(tensor_split(numbered({5}), 3)[0].numel() == 2);
}

TEST_CASE("triangles of large matrices agree with a mask") {
  for (const Shape& shape : {Shape{2, 515, 517}, Shape{3, 90000}, Shape{90000, 3}}) {
    const Variable x = numbered(shape) + 1;
    const Variable above = arange(shape[-1]) - unsqueeze(arange(shape[-2]), 1);
    for (const std::int64_t offset : {-100000, -300, -1, 0, 1, 65, 100000}) {
      CHECK(all(tril(x, offset) == where(above <= offset, x, 0)).item<bool>());
      CHECK(all(triu(x, offset) == where(above >= offset, x, 0)).item<bool>());
      for (const DType dtype : {DType::bfloat16, DType::int32}) {
        CHECK(all(tril(x.to(dtype), offset) == tril(x, offset).to(dtype)).item<bool>());
        CHECK(all(triu(x.to(dtype), offset) == triu(x, offset).to(dtype)).item<bool>());
      }
    }
  }
}

TEST_CASE("flipping neighbouring dimensions at once agrees with reversing each") {
  const Variable x = numbered({9, 5, 7, 300});
  for (const Dims& dims : {Dims{3}, Dims{2, 3}, Dims{1, 2}, Dims{0, 1}, Dims{0, 1, 2, 3}}) {
    Variable expected = x;
    for (const std::int64_t dim : dims) {
      const auto backwards = arange(x.size(dim) - 1, -1, -1);
      Variables slices;
      for (const auto i : backwards.to_vector<std::int64_t>())
        slices.push_back(select(expected, dim, i));
      expected = stack(slices, dim);
    }
    CHECK(all(flip(x, dims) == expected).item<bool>());
  }
}

TEST_CASE("copies of rows of any length and element size agree with gathers") {
  using enum DType;
  for (const DType dtype : {uint8, bfloat16, float32, int64}) {
    for (const std::int64_t width : {8, 15, 33, 64, 70, 131, 600, 1100}) {
      CAPTURE(dtype);
      CAPTURE(width);
      const Shape shape{3, 37, width};
      const Variable x = randint(0, 200, shape).to(dtype);
      const auto agrees = [&](const Variable& view, const Dims& steps, std::int64_t first = 0) {
        std::vector<std::int64_t> places;
        for (std::int64_t i = 0; i < view.size(0); ++i) {
          for (std::int64_t j = 0; j < view.size(1); ++j) {
            for (std::int64_t k = 0; k < view.size(2); ++k)
              places.push_back(first + i * steps[0] + j * steps[1] + k * steps[2]);
          }
        }
        return all(flatten(view) == index_select(flatten(x), 0, from_values(places))).item<bool>();
      };
      const std::int64_t plane = 37 * width;
      CHECK(agrees(x.transpose(1, 2), {plane, 1, width}));
      CHECK(agrees(x.transpose(0, 2), {1, width, plane}));
      CHECK(agrees(x.slice(1, 1).slice(2, 0, {}, 2), {plane, width, 2}, width));
      CHECK(agrees(x.slice(2, 1, 2).expand(shape), {plane, width, 0}, 1));
      CHECK(agrees(flip(x, {0, 2}), {-plane, width, -1}, 2 * plane + width - 1));
      CHECK(agrees(flip(x.transpose(1, 2), 2), {plane, 1, -width}, plane - width));
    }
  }
}

TEST_CASE("maps along long rows agree with maps of contiguous copies") {
  for (const DType dtype : {DType::uint8, DType::float32, DType::int64}) {
    for (const Shape& shape : {Shape{7, 90, 65}, Shape{3, 40, 700}, Shape{2, 2, 40001}}) {
      const Variable x = randint(0, 100, shape).to(dtype);
      const Variable a = x.slice(2, 1);
      for (const Variable& b : {x.slice(2, 0, -1), x.slice(2, 0, 1), a.slice(1, 0, 1)}) {
        const Variable expected = a.clone() * b.expand(a.shape()).clone();
        CHECK(all(a * b == expected).item<bool>());
        Variable in_place = x.clone().slice(2, 1);
        in_place *= b;
        CHECK(all(in_place + 1 == expected + 1).item<bool>());
      }
    }
  }
}

TEST_CASE("padding whole rows in one pass agrees with padding a margin at a time") {
  using enum PadMode;
  for (const DType dtype : {DType::uint8, DType::float16, DType::float32, DType::int64}) {
    const Variable x = randint(0, 200, {5, 6, 41, 50}).to(dtype).slice(3, 2, 47);
    const Variable by_columns = x.transpose(2, 3).contiguous().transpose(2, 3);
    for (const PadMode mode : {constant, reflect, replicate, circular}) {
      const PadOptions options{mode, mode == constant ? 7 : 0};
      for (const auto& amounts : std::vector<std::vector<std::int64_t>>{
               {1, 0}, {0, 44}, {3, 2, 40, 1}, {2, -1, -3, 2, 1, 2, 4, 3}}) {
        CHECK(all(pad(x, amounts, options) == pad(by_columns, amounts, options)).item<bool>());
      }
    }
  }
}

TEST_CASE("long float32 sums agree with float64 in every block of lines") {
  for (const std::int64_t dim : {0, 1}) {
    const Variable src = randint(0, 9, {300, 310}).to(DType::float32);
    const Variable index = randint(0, 300, src.shape());
    const Variable x = numbered({320, 330});
    const Variable wide = scatter_add(x.to(DType::float64), dim, index, src.to(DType::float64));
    CHECK(all(scatter_add(x, dim, index, src) == wide).item<bool>());
  }
}

TEST_CASE("unique counts integers of any range") {
  for (const std::int64_t scale : {std::int64_t{1}, std::int64_t{1} << 40, INT64_MAX / 50}) {
    const Variable x = randint(-50, 51, {5000}) * scale;
    std::map<std::int64_t, std::int64_t> expected;
    for (const auto value : x.to_vector<std::int64_t>()) ++expected[value];
    const auto [values, inverse, counts] = unique_all(x);
    REQUIRE(values.numel() == std::ssize(expected));
    std::int64_t i = 0;
    for (const auto& entry : expected) {
      CHECK(values[i].item<std::int64_t>() == entry.first);
      CHECK(counts[i++].item<std::int64_t>() == entry.second);
    }
    CHECK(all(values[inverse] == x).item<bool>());
  }
}

TEST_CASE("searchsorted agrees with a binary search across tasks and rows") {
  const Variable sorted = sort(randint(0, 99, {3, 200}).to(DType::float32), 1).values;
  const Variable values = randint(-1, 101, {3, 3001}).to(DType::float32);
  const Numbers bounds = numbers(sorted);
  const Numbers wanted = numbers(values);
  Numbers left;
  Numbers right;
  for (std::int64_t i = 0; i < values.numel(); ++i) {
    const auto row = bounds.begin() + i / 3001 * 200;
    const auto [first, last] = std::equal_range(row, row + 200, wanted[i]);
    left.push_back(static_cast<double>(first - row));
    right.push_back(static_cast<double>(last - row));
  }
  CHECK((numbers(searchsorted(sorted, values)) == left));
  CHECK((numbers(searchsorted(sorted, values, {.right = true})) == right));
}

TEST_CASE("infinity and NaN go to the right of a sequence that ends in them") {
  const Variable sorted = from_values<float>({1, 2, 2, INFINITY, NAN});
  const Variable values = from_values<float>({2, 3, INFINITY, NAN, -INFINITY});
  CHECK(numbers(searchsorted(sorted, values, {.right = true})) == Numbers{3, 3, 5, 5, 0});
}

TEST_CASE("order statistics agree with a stable sort on lines of every length") {
  for (const DType dtype : {DType::float32, DType::float64}) {
    for (const std::int64_t length : {7, 16, 33, 100, 128, 256, 257, 3000}) {
      const Variable x = randint(0, length / 3, {length, 2}).to(dtype);
      const Numbers line = numbers(x.select(1, 1));
      Numbers order = numbers(arange(length));
      std::ranges::sort(order, {},
                        [&](double i) { return std::pair(line[static_cast<std::size_t>(i)], i); });
      CHECK((numbers(argsort(x, 0).select(1, 1)) == order));
      CHECK(numbers(topk(x, 3, 0, {.largest = false}).indices.select(1, 1)) ==
            Numbers(order.begin(), order.begin() + 3));
      CHECK(median(x, 0).indices[1].item<double>() == order[(length - 1) / 2]);
      for (const double q : {0.0, 0.01, 0.3, 0.999, 1.0})
        CHECK(numbers(quantile(x, q, 0)) == numbers(quantile(x, full({}, q, {.dtype = dtype}), 0)));
    }
  }
}

TEST_CASE("unique orders wide rows, however late they differ") {
  for (const std::int64_t column : {0, 1, 9, 40, 69}) {
    const Variable rows = zeros({5, 70});
    rows.select(1, column) = from_values<float>({3, 1, 3, 2, 1});
    CHECK(numbers(unique(rows, {.dim = 0}).select(1, column)) == Numbers{1, 2, 3});
  }
}

TEST_CASE("indices that lie apart have the gradients of those that are neighbours") {
  const Variable rows = ints({0, -1, 0});
  const Variable columns = ints({5, 2, 5});
  const auto gradients = [&](bool apart) {
    const Variable x = numbered({9, 2, 30}).requires_grad_();
    const Variable values = numbered({3, 2}).requires_grad_();
    const Variable y = apart ? x.clone().transpose(0, 2) : x.permute({2, 0, 1}).clone();
    if (apart) {
      y[{columns, Slice(), rows}] *= values;
    } else {
      y[{columns, rows}] *= values;
    }
    y.square().sum().backward();
    return numbers(cat({flatten(x.grad()), flatten(values.grad())}));
  };
  CHECK((gradients(true) == gradients(false)));
}

TEST_CASE("refusals of the searches, segments and shapes say what is wrong") {
  const Variable x = numbered({2, 3});
  const auto sums = [&](const SegmentReduceOptions& options) {
    return segment_reduce(x, SegmentReduction::sum, options);
  };
  CHECK_REFUSED(sums({}), "either lengths or offsets");
  CHECK_REFUSED(sums({.lengths = ints({1})}), "add up to the extent 2, but give 1");
  CHECK(numbers(sums({.lengths = ints({1}), .unsafe = true})) == Numbers{0, 1, 2});
  CHECK_REFUSED(sums({.lengths = ints({2, 1}), .unsafe = true}), "but give 3");
  CHECK_REFUSED(sums({.offsets = ints({0, 2, 1})}), "decrease, but do at position 2");
  CHECK_REFUSED(sums({.offsets = ints({0, 3})}), "hold 3 at position 1");
  CHECK_REFUSED(sums({.lengths = ints({3}), .axis = 1}), "must have the extents [2]");
  CHECK_REFUSED(searchsorted(x[0], 1, {.right = true, .side = SearchSide::left}), "side is left");
  CHECK_REFUSED(searchsorted(x[0], 1, {.sorter = ints({0, 1, 3})}), "index 3 at position 2");
  CHECK_REFUSED(bincount(ints({1, -1})), "holds -1 at position 1");
  CHECK_REFUSED(bincount(ints({1}), {.weights = x[0]}), "the input's shape [1]");
  CHECK_REFUSED(histc(x / 0), "not finite");
  CHECK_REFUSED(histc(x, {.bins = 0}), "bins must be from 1");
  CHECK_REFUSED(repeat_interleave(x, ints({1, -1}), 0), "count -1 at position 1 is negative");
  CHECK_REFUSED(repeat_interleave(x, ints({1, 2}), 0, {.output_size = 4}), "add up to 3");
  CHECK_REFUSED(masked_scatter(x, x > 0, x[0]), "5 places, but the source has only 3");
  CHECK_REFUSED(unfold(x, 1, 2, 0), "step must be positive");
  CHECK_REFUSED(tile(x, {-1}), "tile: expected counts of 0 or more");
  CHECK_REFUSED(tril_indices(-1, 2), "row and col must be from 0");
}

}  // namespace
}  // namespace ember::test
