#include "tests/io/samples.hpp"

using namespace ember;
using namespace ember::test;

namespace {

Variable with_repeats() { return sparse_coo(ints({2, 0, 2}).view({1, 3}), randn({3, 2}), {4, 2}); }

StateDict every_kind_of_sparse() {
  constexpr std::int64_t vast = 1LL << 40;
  return {{"rows", coalesce(with_repeats())},
          {"rows.dense", ones({2})},
          {"repeats", with_repeats()},
          {"sorted repeats", sparse_coo(ints({0, 0, 1, 1}).view({2, 2}), ones({2}), {2, 2})},
          {"unsorted", sparse_coo(ints({0, 0, 1, 0}).view({2, 2}), ones({2}), {2, 2})},
          {"elements", to_sparse(randn({2, 3}).to(DType::bfloat16))},
          {"zeros", sparse_zeros({2, 3, 4}, {.sparse_dim = 2, .dtype = DType::float64})},
          {"vast", sparse_coo(full({2, 1}, vast - 1, {DType::int64}), ones({1}), {vast, vast})}};
}

struct SparseMembers : nn::Module {
  Variable& graph = buffer("graph", sparse_zeros({4, 2}, {.sparse_dim = 2}));
  Variable& weight = parameter("weight", sparse_zeros({4, 2}));
  Variable& bias = parameter("bias", randn({2}));
};

}  // namespace

TEST_CASE("sparse Variables keep their split and entries in safetensors, npz and checkpoints") {
  const Folder folder;
  const std::string path = folder / "f";
  const StateDict saved = every_kind_of_sparse();
  io::save_safetensors(saved, path);
  check_identical(io::load_safetensors(path), saved);
  const io::SafetensorsFile file(path);
  CHECK(file.keys().size() == saved.size());
  CHECK(file.contains("zeros"));
  CHECK(file.load("zeros").sparse_dim() == 2);

  io::save_npz(saved, path);
  check_identical(io::load_npz(path), saved);

  io::save_checkpoint({{"all", saved}}, path);
  StateDict loaded;
  io::load_checkpoint({{"all", loaded}}, path);
  check_identical(loaded, saved);
}

TEST_CASE("a sparse Variable that is a part takes the saved pattern, and keeps its dtype") {
  const Folder folder;
  const std::string path = folder / "f";
  const Variable saved = with_repeats();
  io::save_checkpoint({{"x", saved}}, path);
  Variable undefined;
  io::load_checkpoint({{"x", undefined}}, path);
  check_identical({{"x", undefined}}, {{"x", saved}});

  Variable x =
      sparse_zeros({4, 2}, {.sparse_dim = 2, .dtype = DType::float64, .requires_grad = true});
  const Variable copy = x;
  io::load_checkpoint({{"x", x}}, path);
  check_identical({{"x", copy}}, {{"x", saved.to(DType::float64)}});
  CHECK(copy.requires_grad());

  Variable dense = ones({4, 2});
  Variable wider = sparse_zeros({4, 3});
  CHECK_REFUSED(io::load_checkpoint({{"x", dense}}, path),
                "must be dense with shape [4, 2], but is sparse");
  CHECK_REFUSED(io::load_checkpoint({{"x", wider}}, path), "must be sparse with shape [4, 3]");
  CHECK_REFUSED(io::unpack({{"x", x}}, {{"x", dense}}), "must be sparse with shape [4, 2]");
}

TEST_CASE("a module's sparse parameters and buffers are loaded, all or none") {
  const Folder folder;
  const StateDict state = {
      {"graph", with_repeats()}, {"weight", to_sparse(randn({4, 2}))}, {"bias", ones({2})}};
  SparseMembers first;
  StateDict misfit = state;
  misfit["bias"] = ones({3});
  CHECK_REFUSED(first.load_state_dict(misfit), "bias must be dense");
  CHECK(first.graph.nnz() == 0);
  first.load_state_dict(state);
  check_identical(first.state_dict(), state);

  io::save_checkpoint({{"model", first}}, folder / "f");
  SparseMembers second;
  io::load_checkpoint({{"model", second}}, folder / "f");
  check_identical(second.state_dict(), state);
  CHECK(second.weight.requires_grad());

  io::save_safetensors(state, folder / "f");
  SparseMembers third;
  io::load_model(third, folder / "f");
  check_identical(third.state_dict(), state);

  second.graph = second.weight;
  CHECK_REFUSED(second.load_state_dict(state), "graph and weight are tied");
}

TEST_CASE("the arrays of a sparse Variable are checked") {
  const Folder folder;
  const std::string path = folder / "f";
  // Only another program can write such names, so they are changed in the file.
  const auto load = [&](const StateDict& arrays) {
    io::save_safetensors(arrays, path);
    std::string bytes = contents(path);
    for (std::size_t at = 0; (at = bytes.find("x:__")) != std::string::npos;) bytes[at + 1] = '.';
    put(path, bytes);
    return io::load_safetensors(path);
  };
  const StateDict sound = {{"x:__indices__", ints({3}).view({1, 1})},
                           {"x:__values__", ones({1})},
                           {"x:__shape__", ints({4})}};
  const auto load_with = [&](const std::string& key, const Variable& array) {
    StateDict arrays = sound;
    arrays[key] = array;
    if (!array.defined()) arrays.erase(key);
    return load(arrays);
  };
  CHECK(numbers(load(sound).at("x")) == Numbers{0, 0, 0, 1});
  CHECK_REFUSED(load_with("x:__shape__", ints({3})), "index 3 of entry 0 is outside");
  CHECK_REFUSED(load_with("x:__shape__", ones({1})), "its shape must be a list of int64");
  CHECK_REFUSED(load_with("x:__values__", ones({2})), "need values of shape [1]");
  CHECK_REFUSED(load_with("x:__values__", {}), "\"x.__values__\" is missing");
  CHECK_REFUSED(load_with("x", ones({1})), "both dense and sparse");
}
