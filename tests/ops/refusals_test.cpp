#include <sstream>

#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;

TEST_CASE("a wrong shape is refused with the shapes") {
  const Variable x = zeros({2, 3});
  CHECK_REFUSED(x + zeros({4}), "add: shapes [2, 3] and [4] do not broadcast");
  CHECK_REFUSED(matmul(x, x), "matmul: shapes [2, 3] and [2, 3] cannot be multiplied");
  CHECK_REFUSED(matmul(zeros({2, 3, 3}), zeros({4, 3, 3})), "batch dimensions");
  CHECK_REFUSED(linear(x, zeros({4, 2})), "got [2, 3] and [4, 2]");
  CHECK_REFUSED(linear(x, zeros({4, 3}), zeros({3})), "needs a bias of shape [4]");
  CHECK_REFUSED(x.reshape({4, -1}), "reshape: the 6 elements of shape [2, 3]");
  CHECK_REFUSED(x.t().view({6}), "use reshape");
  CHECK_REFUSED(x.expand({2, 4}), "expand: shape [2, 3] does not broadcast to [2, 4]");
  CHECK_REFUSED(x.item<float>(), "item: expected one element");
  CHECK_REFUSED(from_values<float>({1, 2, 3}, {2, 2}), "but 3 values were given");
  CHECK_REFUSED(cross_entropy(x, ints({0})), "cross_entropy: for logits [2, 3]");
  CHECK_REFUSED(zeros({2, -3}), "zeros: shape [2, -3] has a negative extent");
  CHECK_REFUSED(x.expand({-1, 2, 3}), "expand: shape [-1, 2, 3] has a negative extent");
  CHECK_REFUSED(nn::Embedding(-1, 2), "Embedding: shape [-1, 2] has a negative extent");

  const Variable deepest = zeros(std::vector<std::int64_t>(max_rank, 1), {.dtype = DType::int64});
  CHECK_REFUSED(deepest.unsqueeze(0), "unsqueeze: a tensor has at most 12 dimensions");
  CHECK_REFUSED(stack({deepest}), "stack: a tensor has at most 12 dimensions");
  CHECK_REFUSED(embedding(deepest, x), "embedding: a tensor has at most 12 dimensions");
}

TEST_CASE("a wrong dtype is refused with the dtypes") {
  const Variable x = zeros({2, 2});
  CHECK_REFUSED(matmul(x, x.to(DType::float64)), "float32 and float64");
  CHECK_REFUSED(ints({1, 2}).mean(), "mean: expected a float dtype, but got int64");
  CHECK_REFUSED(ints({1}).requires_grad_(), "only float Variables have gradients");
  CHECK_REFUSED(embedding(x, x), "ids must be int64 or int32, but are float32");
  CHECK_REFUSED(x.span<double>(), "asked for float64 elements");
  CHECK_REFUSED(where(x, x, x), "the condition must be bool");
  CHECK_REFUSED((x > 0) - (x > 0), "sub: is not defined for bool");
  CHECK_REFUSED(ints({1}) += 0.5, "a float32 result cannot be written to a target of int64");
  CHECK_REFUSED(full({1}, 300, {.dtype = DType::uint8}), "300 is outside the range of uint8");
  CHECK_REFUSED(randint(0, 3, {1}, {.dtype = DType::boolean}), "that bool holds exactly");
  CHECK_REFUSED(randperm(2050, {.dtype = DType::float16}), "2050 numbers of float16");
  CHECK_REFUSED(nn::init::uniform_(x, -3e38, 3e38), "too wide for float32");
  CHECK_REFUSED(ints({4}) % 0, "integer division by zero");
  CHECK_REFUSED(relu(Variable()), "relu: an argument is an undefined Variable");
  CHECK_REFUSED(exp(sparse_zeros({2, 2})), "to_dense");
}

TEST_CASE("a wrong dimension or index is refused with its value") {
  const Variable x = zeros({2, 3});
  CHECK_REFUSED(x.sum(2), "sum: dimension 2 is out of range for shape [2, 3]");
  CHECK_REFUSED(x.permute({0, 0}), "appears more than once");
  CHECK_REFUSED(x.size(-3), "dimension -3 is out of range");
  CHECK_REFUSED(x[2], "select: index 2 is outside dimension 0");
  CHECK_REFUSED(x.narrow(1, 2, 2), "narrow: 2 slices from 2 on");
  CHECK_REFUSED(x.slice(0, 0, 2, 0), "step must be positive");
  CHECK_REFUSED(embedding(ints({0, 1, 0, 1007}), zeros({1000, 2})),
                "embedding: index 1007 at position 3 is outside a table of 1000 rows");
  CHECK_REFUSED(embedding_bag(ints({0, 1}), x, ints({0, 2, 1})), "offset 1 at position 2");
  CHECK_REFUSED(cross_entropy(x, ints({0, 3})), "target 3 at position 1");
  CHECK_REFUSED(arange(0, 5, 0), "arange: steps of 0");
  CHECK_REFUSED(arange(0, 5, -1), "arange: steps of -1");
  CHECK_REFUSED(arange(0, -0.5, 1), "arange: steps of 1");
}

TEST_CASE("a size that overflows or cannot be allocated is refused, and the program goes on") {
  constexpr std::int64_t huge = std::int64_t{1} << 40;
  const std::int64_t before = memory_stats().bytes_in_use;
  CHECK_REFUSED(empty({huge, huge}), "more elements than a 64-bit integer can count");
  CHECK_REFUSED(empty({huge, 1 << 22}), "more bytes than a 64-bit integer can count");
  CHECK_REFUSED(empty({huge, 1 << 12}), "empty: out of memory");
  CHECK_REFUSED(zeros({1}).expand({huge, 1}) + zeros({1 << 12}), "add: out of memory");
  CHECK_REFUSED(matmul(zeros({huge, 0}), zeros({0, 1 << 12})), "matmul: out of memory");
  CHECK_REFUSED(unbind(zeros({INT64_MAX, 0})), "unbind: out of memory");
  CHECK_REFUSED(split(zeros({INT64_MAX, 0}), 1), "split: out of memory");
  CHECK_REFUSED(zeros({1}).expand({huge, huge}), "more elements");
  CHECK_REFUSED(nn::Linear(huge, huge), "Linear: shape");
  CHECK(memory_stats().bytes_in_use == before);
  CHECK((ones({3}) * 2).sum().item<float>() == 6);
}

TEST_CASE("out is written in place, or refused and left alone") {
  const Variable table = zeros({2, 3});
  const Variable column = table.select(1, 1);
  CHECK(add(ones({2}), 2, {.out = column}).is_same(column));
  CHECK(numbers(table) == Numbers{0, 3, 0, 0, 3, 0});

  CHECK_REFUSED(add(ones({3}), 2, {.out = column}),
                "out has shape [2], but the result has shape [3]");
  CHECK_REFUSED(exp(ones({2}), {.out = ints({1, 2})}), "cannot be written to an out of int64");
  CHECK_REFUSED(exp(ones({2}, {.requires_grad = true}), {.out = column}), "an input requires one");
  CHECK_REFUSED(exp(ones({2}), {.out = zeros({1}).expand({2})}), "several elements at one address");
  CHECK(numbers(table) == Numbers{0, 3, 0, 0, 3, 0});

  const Variable line = arange(5.0);
  add(line.slice(0, 0, 4), 10, {.out = line.slice(0, 1, 5)});
  CHECK(numbers(line) == Numbers{0, 10, 11, 12, 13});
  const Variable square = from_values<float>({1, 2, 3, 4}, {2, 2});
  matmul(square, square, {.out = square});
  CHECK(numbers(square) == Numbers{7, 10, 15, 22});
}

TEST_CASE("dtypes promote as in PyTorch") {
  const auto of = [](DType dtype, const Shape& shape = {2}) {
    return ones(shape, {.dtype = dtype});
  };
  using enum DType;
  CHECK((of(uint8) + of(int32)).dtype() == int32);
  CHECK((of(int64) + of(float16)).dtype() == float16);
  CHECK((of(float16) + of(bfloat16)).dtype() == float32);
  CHECK((of(float32) + of(float64, {})).dtype() == float32);
  CHECK((of(int32) + of(float64, {})).dtype() == float64);
  CHECK((of(int32) + 1).dtype() == int32);
  CHECK((of(int32) * 0.5).dtype() == float32);
  CHECK((of(boolean) + 1).dtype() == int64);
  CHECK((of(int64) / of(int64)).dtype() == float32);
  CHECK(of(boolean).sum().dtype() == int64);
  CHECK(numbers(of(uint8) < 257) == Numbers{1, 1});
}

TEST_CASE("a Variable prints its elements, shape and dtype") {
  std::ostringstream text;
  text << from_values<float>({1, 2.5, -3, 4}, {2, 2}, {.requires_grad = true});
  CHECK(text.str() ==
        "Variable([[ 1.0000,  2.5000],\n"
        "          [-3.0000,  4.0000]], shape=[2, 2], dtype=float32, requires_grad)");
  CHECK(to_string(sparse_coo(from_values<std::int64_t>({1}, {1, 1}), ones({1, 2}), {3, 2})) ==
        "Variable(indices=[[1]],\n"
        "         values=[[1.0, 1.0]], shape=[3, 2], nnz=1, dtype=float32)");
}
