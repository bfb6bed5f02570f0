// What loading may cost, and what a refused file must leave alone.

#include <unistd.h>

#include "tests/data/files.hpp"
#include "tests/io/run.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/costs.hpp"
#include "tests/support/warnings.hpp"

namespace ember::test {
namespace {

struct TiedModel : nn::Module {
  nn::Embedding& words = child("words", nn::Embedding(1, 2));
  nn::Linear& head = child("head", nn::Linear(2, 1, {.bias = false}));
};

/// A user's own type, which does what it is told when it is loaded.
struct OnLoad {
  std::function<void()> action = [] {};
  [[nodiscard]] StateDict state_dict() const { return {}; }  // NOLINT(*-to-static)
  void load_state_dict(const StateDict& /*state*/) const { action(); }
};

TEST_CASE("tied weights refuse different values") {
  TiedModel apart;
  const StateDict state = {{"words.weight", from_values({1.F, 2.F}, {1, 2})},
                           {"head.weight", from_values({7.F, 8.F}, {1, 2})}};
  apart.load_state_dict(state);
  const Folder folder;
  io::save_checkpoint({{"model", apart}}, folder / "whole");
  io::save_checkpoint({{"words", apart.words}, {"head", apart.head}}, folder / "parts");

  TiedModel tied;
  tied.head.weight = tied.words.weight;
  const Numbers before = numbers(tied.words.weight);
  CHECK_REFUSED(tied.load_state_dict(state), "head.weight and words.weight are tied");
  CHECK_REFUSED(io::load_checkpoint({{"model", tied}}, folder / "whole"), "are tied");
  CHECK_REFUSED(io::load_checkpoint({{"words", tied.words}, {"head", tied.head}}, folder / "parts"),
                "are tied");
  CHECK(numbers(tied.words.weight) == before);

  const Warnings warnings;
  CHECK(tied.load_state_dict(state, {.strict = false}).empty());
  CHECK(warnings.only("are tied"));
  tied.load_state_dict({{"words.weight", state.at("head.weight")},
                        {"head.weight", state.at("head.weight").to(DType::float64)}});
  CHECK(numbers(tied.words.weight) == Numbers{7, 8});
}

TEST_CASE("so do weights that are tied through a view") {
  nn::Sequential model(nn::Linear(2, 2, {.bias = false}), nn::Linear(2, 2, {.bias = false}));
  model.at<nn::Linear>(1).weight = model.at<nn::Linear>(0).weight.t();
  const Variable matrix = arange(4.0).view({2, 2});
  CHECK_REFUSED(model.load_state_dict({{"0.weight", matrix}, {"1.weight", matrix}}), "are tied");
  model.load_state_dict({{"0.weight", matrix}, {"1.weight", matrix.t()}});
  CHECK(numbers(model.at<nn::Linear>(1).weight) == Numbers{0, 2, 1, 3});
}

TEST_CASE("a batch norm loads without num_batches_tracked, or with it in shape [1]") {
  nn::BatchNorm1d norm(2);
  StateDict state = nn::BatchNorm1d(2).state_dict();
  state["num_batches_tracked"] = ints({5});
  norm.load_state_dict(state);
  state.erase("num_batches_tracked");
  CHECK(norm.load_state_dict(state).empty());
  CHECK(norm.num_batches_tracked.item() == 5);
  state["num_batches_tracked"] = ints({5, 6});
  CHECK_REFUSED(norm.load_state_dict(state), "num_batches_tracked must be dense with shape []");
}

TEST_CASE("resuming takes the memory of the run and a fixed buffer") {
  constexpr std::int64_t table_bytes = 40'000 * 64 * 4;
  constexpr std::int64_t buffer_bytes = 3 << 20;
  struct Training {
    nn::Embedding table{40'000, 64, {.sparse = true}};
    Variable columns = zeros({64, 10'000}).t();
    optim::SparseAdam optimizer{table.parameters()};
    OnLoad own;
    io::Parts parts() {
      return {{"table", table}, {"optimizer", optimizer}, {"columns", columns}, {"own", own}};
    }
  };
  const Folder folder;
  Training first;
  first.columns.copy_(randn({10'000, 64}));
  first.table(ints({1, 39'999})).sum().backward();
  first.optimizer.step();
  io::save_checkpoint(first.parts(), folder / "run");

  Training second;
  const auto load = [&] { io::load_checkpoint(second.parts(), folder / "run"); };
  CHECK(peak_bytes_of(load) < 2 * table_bytes + buffer_bytes);  // the moments are new
  CHECK(peak_bytes_of(load) < buffer_bytes);
  const StateDict loaded = io::pack(second.parts());
  for (const auto& [key, value] : io::pack(first.parts()))
    CHECK(all(loaded.at(key) == value).item<bool>());
}

TEST_CASE("a refused file leaves a loader's loop running") {
  const Folder folder;
  Run run;
  OnLoad last;
  /// It loads the loader as a user's type would, at once.
  struct Wrapper {
    Run& run;
    [[nodiscard]] StateDict state_dict() const { return io::pack(run.parts()); }
    void load_state_dict(const StateDict& state) { io::unpack(run.parts(), state); }
  } wrapper{run};
  for (io::Parts parts : {run.parts(), io::Parts{{"all", wrapper}}}) {
    parts.emplace_back("last", last);
    io::save_checkpoint(parts, folder / "run");
    last.action = [] { throw Error("it does not fit"); };
    const int start = run.steps;
    run.train(start + 6, [&] {
      const StateDict before = detail::cloned(io::pack(parts));
      CHECK_REFUSED(io::load_checkpoint(parts, folder / "run"), "it does not fit");
      for (const auto& [key, value] : io::pack(parts))
        CHECK(numbers(before.at(key)) == numbers(value));
    });
    CHECK(run.steps == start + 6);
  }
}

TEST_CASE("a module that does not fit is refused before a user's type is loaded") {
  const Folder folder;
  OnLoad own{[] { FAIL("it was loaded"); }};
  io::save_checkpoint({{"own", own}, {"model", nn::Linear(2, 2)}}, folder / "run");
  nn::Linear other(2, 3);
  CHECK_REFUSED(io::load_checkpoint({{"own", own}, {"model", other}}, folder / "run"),
                "does not fit");
}

TEST_CASE("a module with a load_state_dict of its own is loaded through that") {
  struct Counting : nn::Linear {
    using Linear::Linear;
    int loads = 0;
    void load_state_dict(const StateDict& state) {
      Linear::load_state_dict(state);
      ++loads;
    }
  } layer(2, 2);
  io::unpack({{"layer", layer}}, io::pack({{"layer", nn::Linear(2, 2)}}));
  CHECK(layer.loads == 1);
}

TEST_CASE("a loader is checked against the data that the same file brings") {
  std::vector<int> samples(6);
  data::DataLoader loader(samples);
  (void)*loader.begin();
  const StateDict state = io::pack({{"samples", samples}, {"loader", loader}});
  samples.clear();
  io::unpack({{"samples", samples}, {"loader", loader}}, state);
  CHECK(loader.resumes_at() == 1);
}

TEST_CASE("a file that fails while it is streamed says that the parts have changed") {
  const Folder folder;
  nn::Linear layer(2, 2);
  OnLoad cut{[&] { CHECK(truncate((folder / "run").c_str(), 16) == 0); }};
  io::save_checkpoint({{"layer", layer}, {"cut", cut}}, folder / "run");
  CHECK_REFUSED(io::load_checkpoint({{"layer", layer}, {"cut", cut}}, folder / "run"),
                "only partly loaded");
}

}  // namespace
}  // namespace ember::test
