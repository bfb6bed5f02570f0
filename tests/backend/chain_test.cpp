// Chains and epilogues against the maps and reductions that they stand for, bit for bit.

#include <doctest/doctest.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <vector>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/fuser.hpp"
#include "framework/core/memory/allocator.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/settings.hpp"

namespace ember::detail {
namespace {

const Fuser& host_fuser() { return *fuser_for(Device::cpu()); }

/// A chain, and the first contents of its storages, which point at no memory between runs.
class ChainCase {
 public:
  ChainCase(const Shape& extents, std::uint64_t seed) : shape(extents), dice(seed) {
    chain.numel = shape.numel();
  }

  /// Its storage reaches beyond it, and holds a NaN if `dirty` and of floats.
  Tensor tensor(const Layout& layout, DType dtype, bool dirty = false) {
    const Tensor values = Tensor::empty({layout.offset + layout.reach() + 16}, DType::float32);
    auto state = static_cast<std::uint32_t>(dice.below(1 << 30));
    float* const data = values.data<float>();
    for (std::int64_t i = 0, count = values.numel(); i < count; ++i)
      data[i] = static_cast<float>(state = state * 1664525 + 1013904223) * 0x1p-29F - 3;
    if (dirty) data[dice.below(values.numel())] = std::numeric_limits<float>::quiet_NaN();
    contents_.push_back(converted(values, dtype));
    storages_.push_back(Storage::borrow(nullptr, values.numel() * size_of(dtype), {}, {}));
    return {storages_.back(), dtype, layout};
  }
  Tensor dense(const Shape& extents, DType dtype = DType::float32) {
    return tensor(Layout::contiguous(extents), dtype);
  }

  Chain::Input link(Map map, std::vector<Chain::Input> inputs, const Tensor& out = {}) {
    chain.links.push_back({map, DType::float32, std::move(inputs), DType::float32, out});
    return {.link = static_cast<int>(chain.links.size()) - 1};
  }

  /// Adds a sum if the chain can take it.
  bool sum(int link, DimSet dims, DType dtype = DType::float32,
           Reduce::Kind kind = Reduce::Kind::sum) {
    const Chain::Sum sum{{kind}, link, shape, dims, dense(dims.reduce(shape, true), dtype)};
    if (!host_fuser().suits_chain(sum, chain.sums)) return false;
    chain.sums.push_back(sum);
    return true;
  }

  /// Whether `fused` leaves every storage as the ordinary kernels do.
  bool agrees(FunctionRef<void()> fused) {
    const std::vector<Tensor> expected = memory_after([&] { run_unfused(); });
    return std::ranges::equal(memory_after(fused), expected, [](const Tensor& a, const Tensor& b) {
      return std::memcmp(a.bytes(), b.bytes(), a.numel() * size_of(a.dtype())) == 0;
    });
  }
  bool agrees() {
    const auto kernel = host_fuser().chain(chain);
    return agrees([&] { kernel->run(); });
  }

  Shape shape;
  test::Dice dice;
  Chain chain;

 private:
  std::vector<Tensor> memory_after(FunctionRef<void()> work) {
    std::vector<Tensor> memory;
    for (std::size_t i = 0; i < storages_.size(); ++i)
      storages_[i]->point_at(memory.emplace_back(copied(contents_[i])).bytes());
    work();
    for (const Ref<Storage>& storage : storages_) storage->point_at(nullptr);
    return memory;
  }

  void run_unfused() const {
    Backend& backend = backend_for(Device::cpu());
    std::vector<Tensor> results;
    for (const Chain::Link& link : chain.links) {
      const Tensor result =
          Tensor::empty(link.out.defined() ? link.out.shape() : shape, link.dtype);
      Tensor tensors[max_map_inputs];
      std::vector<MapInput> inputs;
      for (const Chain::Input& input : link.inputs) {
        Tensor& tensor = tensors[inputs.size()];
        tensor = input.link >= 0 ? reshaped(results[input.link], result.shape()) : input.tensor;
        inputs.push_back(tensor.defined() ? MapInput(tensor) : MapInput(input.number));
      }
      backend.map(link.map, link.compute, inputs, result);
      if (link.out.defined()) copy_into(result, link.out);
      results.push_back(result);
    }
    for (const Chain::Sum& sum : chain.sums)
      backend.reduce(sum.plan, results[sum.link], sum.dims, sum.out);
  }

  std::vector<Tensor> contents_;
  std::vector<Ref<Storage>> storages_;
};

/// Around the lengths of vectors, tiles, blocks and tasks.
Shape chain_shape(test::Dice& dice, std::int64_t most) {
  constexpr int extents[] = {1, 2, 3, 7, 15, 16, 17, 64, 65, 256, 300, 1024, 1031, 4096, 4100};
  Shape shape;
  for (int tries = dice.below(7); tries > 0; --tries) {
    const int extent = extents[dice.below(std::size(extents))];
    if (shape.numel() * extent <= most) shape.insert(dice.below(shape.size() + 1), extent);
  }
  if (!shape.empty() && dice.one_in(50)) shape[0] = 0;
  return shape;
}

class RandomChain : public ChainCase {
 public:
  RandomChain(const Shape& extents, std::uint64_t seed, int links) : ChainCase(extents, seed) {
    mixed_ = dice.one_in(2);
    for (int i = 0; i < links; ++i) add_link(i + 1 == links || dice.one_in(3));
  }

  void add_sum() {
    DimSet dims;
    for (int dim = 0; dim < shape.size(); ++dim) {
      if (dice.one_in(2)) dims.insert(dim);
    }
    const int link = dice.below(std::ssize(chain.links));
    const DType out = dice.one_in(2) ? chain.links[link].dtype : any_dtype();
    sum(link, dims, out,
        is_floating(out) && dice.one_in(3) ? Reduce::Kind::mean : Reduce::Kind::sum);
  }

 private:
  DType any_dtype() {
    using enum DType;
    constexpr DType all[] = {boolean, uint8, int32, int64, float16, bfloat16, float32, float64};
    return mixed_ ? all[dice.below(std::size(all))] : float32;
  }

  void add_link(bool is_stored) {
    struct Function {
      Map map;
      int arity;
    };
    constexpr Function functions[] = {
        {Map::identity, 1}, {Map::add, 2},  {Map::mul, 2},     {Map::lt, 2},       {Map::where, 3},
        {Map::maximum, 2},  {Map::tanh, 1}, {Map::sigmoid, 1}, {Map::add_four, 4}, {Map::lerp, 3}};
    Chain::Link link{.map = {}, .compute = any_dtype(), .inputs = {}, .dtype = any_dtype()};
    const Function function = functions[dice.below(is_floating(link.compute) ? 10 : 6)];
    link.map = function.map;
    for (int k = 0; k < function.arity; ++k) link.inputs.push_back(any_input());
    if (is_stored) link.out = any_out(link.dtype);
    chain.links.push_back(link);
  }

  Chain::Input any_input() {
    if (!chain.links.empty() && dice.one_in(2))
      return {.link = dice.below(std::ssize(chain.links))};
    if (dice.one_in(4)) return {.number = dice.one_in(2) ? Scalar(dice.below(4)) : Scalar(0.3)};
    if (!known_.empty() && dice.one_in(3)) return {known_[dice.below(std::ssize(known_))]};
    Shape source = shape;
    if (dice.one_in(2)) {
      for (std::int64_t& extent : source) extent = dice.one_in(2) ? 1 : extent;
    }
    const Layout layout = dice.one_in(2) ? Layout::contiguous(source) : dice.layout(source);
    return {known_.emplace_back(tensor(layout, any_dtype(), dice.one_in(8)).expand(shape))};
  }

  Tensor any_out(DType dtype) {
    for (const Tensor& known : known_) {
      if (known.dtype() == dtype && known.is_contiguous() && dice.one_in(3)) return known;
    }
    Layout layout = Layout::contiguous(shape);
    layout.offset = dice.below(3);
    return known_.emplace_back(tensor(layout, dtype));
  }

  bool mixed_ = false;
  std::vector<Tensor> known_;
};

TEST_CASE("random chains have the bits of their maps and sums" * doctest::test_suite("threads")) {
  const test::RestoreSettings restore;
  const std::vector<SimdTarget> targets = supported_simd_targets();
  std::size_t sums = 0;
  for (int seed = 0; seed < 1500; ++seed) {
    CAPTURE(seed);
    test::Dice dice(seed);
    set_num_threads(1 + seed / 500);
    set_simd_target(targets[seed % targets.size()]);
    const bool is_long = dice.one_in(50);
    RandomChain random(chain_shape(dice, !is_long && dice.one_in(8) ? 300000 : 6000), seed,
                       1 + dice.below(is_long ? 400 : 8));
    for (int tries = dice.below(4); tries > 0; --tries) random.add_sum();
    sums += random.chain.sums.size();
    CHECK(random.agrees());
  }
  CHECK(sums > 1000);
}

TEST_CASE("an epilogue takes its elements in any runs" * doctest::test_suite("threads")) {
  for (int seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    test::Dice dice(seed);
    RandomChain random(chain_shape(dice, 20000), seed, 1 + dice.below(5));
    const auto epilogue = host_fuser().epilogue(random.chain);
    const std::int64_t pitch = 1 + dice.below(3000);
    const std::int64_t rows = random.chain.numel / pitch;
    CHECK(random.agrees([&] {
      epilogue->apply(rows * pitch, random.chain.numel % pitch);
      parallel_for(pitch, 1 + dice.below(pitch), [&](std::int64_t begin, std::int64_t end) {
        epilogue->apply(begin, end - begin, rows, pitch);
      });
    }));
  }
}

TEST_CASE("a chain takes a loss and the gradients of biases together") {
  for (const Shape& shape : {Shape{1024, 1024}, Shape{1000, 768}, Shape{70, 3072}, Shape{32, 10}}) {
    CAPTURE(shape);
    ChainCase c(shape, 0);
    const int product =
        c.link(Map::mul, {{c.dense(shape)}, {c.dense({shape[1]}).expand(shape)}}).link;
    CHECK(c.sum(product, DimSet::all(2)));
    CHECK(c.sum(product, DimSet::only(0)));
    CHECK(c.sum(c.link(Map::tanh, {{.link = product}}, c.dense(shape)).link, DimSet::only(0)));
    CHECK(c.agrees());
  }
}

TEST_CASE("a chain sums rows and channels, but not lines that it would have to hold") {
  ChainCase c({40, 24, 196}, 0);
  const int square = c.link(Map::square, {{c.dense(c.shape)}}).link;
  CHECK(c.sum(square, DimSet::only(2)));
  CHECK(c.sum(square, DimSet("sum", {0, 2}, c.shape)));
  CHECK_FALSE(c.sum(square, DimSet::only(1)));
  CHECK_FALSE(c.sum(square, DimSet::all(3), DType::float32, Reduce::Kind::variance));
  CHECK(c.agrees());
}

TEST_CASE("the links of a chain may differ in shape") {
  ChainCase c({6, 350}, 0);
  const Chain::Input first = c.link(Map::tanh, {{c.dense({350}).expand({6, 350})}});
  c.link(Map::add, {first, {c.dense({21, 1}).expand({21, 100})}}, c.dense({21, 100}));
  CHECK(c.agrees());
}

TEST_CASE("a chain's results may be large enough to bypass the cache") {
  ChainCase c({4100, 1027}, 0);
  const Chain::Input sum =
      c.link(Map::add, {{c.dense(c.shape)}, {c.dense({1027}).expand(c.shape)}});
  c.link(Map::relu, {sum}, c.dense(c.shape));
  CHECK(c.agrees());
}

TEST_CASE("a chain without large sums allocates nothing") {
  ChainCase c({64, 32}, 0);
  Chain::Input x{c.dense(c.shape)};
  for (int i = 0; i < 300; ++i) x = c.link(Map::add, {x, {.number = i}});
  REQUIRE(c.sum(x.link, DimSet::only(0)));
  const auto kernel = host_fuser().chain(c.chain);
  CHECK(c.agrees([&] {
    const std::int64_t before = bytes_allocated_by_thread();
    kernel->run();
    CHECK(bytes_allocated_by_thread() == before);
  }));
}

TEST_CASE("a chain leaves large transposed inputs to the tiles of a map") {
  const Tensor matrix = Tensor::empty({256, 256}, DType::float32);
  CHECK(host_fuser().suits_chain(matrix, matrix.shape()));
  CHECK(host_fuser().suits_chain(matrix.narrow(0, 0, 1), matrix.shape()));
  CHECK(host_fuser().suits_chain(matrix.narrow(1, 0, 1), matrix.shape()));
  CHECK_FALSE(host_fuser().suits_chain(matrix.transpose(0, 1), matrix.shape()));
}

}  // namespace
}  // namespace ember::detail
