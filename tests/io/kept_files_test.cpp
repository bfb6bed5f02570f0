// Files that stay in the repository: what earlier versions wrote, and the fuzzer's seeds.

#include "tests/fuzz/readers.hpp"
#include "tests/io/releases/runs.hpp"
#include "tests/io/samples.hpp"
#include "tests/support/warnings.hpp"

using namespace ember;
using namespace ember::test;

namespace {

constexpr const char* tests_folder = EMBER_TESTS_FOLDER;

std::string kept(const std::string& path) { return tests_folder + ("/" + path); }

}  // namespace

// Never write this file again. When the format changes, add one of the new version beside it.
TEST_CASE("a checkpoint of format version 1 opens, and its run goes on as it did") {
  Run run;
  io::load_checkpoint(run.parts(), kept("io/checkpoints/version-1.safetensors"));
  CHECK(run.steps == 6);
  CHECK(run.notes.back() == "step 6");
  CHECK(run.schedule.last_epoch() == 6);
  CHECK(run.loader.epoch() == 1);
  CHECK(run.loader.resumes_at() == 2);
  CHECK(default_generator().state().seed == 1);
  // These are from a run that took all ten steps without a break.
  run.train(10, [] {});
  const CloseOptions any_kernels{.rtol = 1e-4};
  assert_close(run.model.head.bias.detach(), from_values<float>({0.040654305F, 0.36086905F}),
               any_kernels);
  assert_close(run.model.norm.weight.detach(),
               from_values<float>({0.67133319F, 1.3803025F, 0.76593727F, 1.3175852F}), any_kernels);
}

// io/releases/write-with made these files with the release's library.
TEST_CASE("each optimizer's checkpoint of release 8f80b21 resumes to the weights that it reached") {
  manual_seed(2);  // not the writer's, so that whatever agrees has come from the file
  for_each_kept_run([](const std::string& name, auto&& run) {
    INFO(name);
    const std::string stem = kept("io/releases/8f80b21/" + name);
    io::load_checkpoint(run.parts(), stem + ".safetensors");
    CHECK(run.step == run.saved_step);
    CHECK(run.loader.epoch() == 1);
    CHECK(run.loader.resumes_at() == 2);
    run.train([] {});
    const StateDict reached = io::load_safetensors(stem + "-final.safetensors");
    CHECK(reached.size() == run.model.state_dict().size());
    for (const auto& [key, weights] : run.model.state_dict())
      CHECK_NOTHROW(assert_close(weights, reached.at(key), {.rtol = 1e-5, .atol = 1e-5}));
  });
}

TEST_CASE("the npz files of release 8f80b21 open") {
  for (const char* name : {"stored", "compressed"}) {
    check_identical(io::load_npz(kept("io/releases/8f80b21/") + name + ".npz"),
                    {{"x", arange(6).view({2, 3})}, {"größe", zeros({100})}});
  }
}

TEST_CASE("the fuzzer's seeds are read, except those named bad-*, which are refused") {
  const Warnings unheard;
  for (const auto& [name, reader] : readers()) {
    int seeds = 0;
    for (const auto& entry : std::filesystem::directory_iterator(kept("fuzz/seeds/" + name))) {
      const std::string path = entry.path();
      INFO(path);
      if (entry.path().filename().string().starts_with("bad-")) {
        CHECK_REFUSED(reader.read(path), path.c_str());
      } else {
        CHECK_NOTHROW(reader.read(path));
      }
      ++seeds;
    }
    CHECK(seeds > 0);
  }
}

TEST_CASE("files that NumPy and PyTorch wrote give their values") {
  const Numbers values = {0, 1, 2, 3, 4, 5};
  CHECK(numbers(io::load_npy(kept("fuzz/seeds/npy/big-endian-fortran.npy"))) == values);
  for (const char* name : {"stored", "compressed"})
    CHECK(numbers(io::load_npz(kept("fuzz/seeds/npz/") + name + ".npz").at("x")) == values);
  const StateDict tensors = io::load_safetensors(kept("fuzz/seeds/safetensors/dtypes.safetensors"));
  for (const char* name : {"bfloat16", "int8", "uint64"})
    CHECK(numbers(tensors.at(name)) == values);
  CHECK_REFUSED(io::load_npz(kept("fuzz/seeds/npz/bad-pickle.pt")), "load_pytorch reads");

  const StateDict saved = io::load_pytorch(kept("fuzz/seeds/pytorch/run.pt"));
  CHECK(saved.size() == 5);
  CHECK(numbers(saved.at("model.weight")) == values);
  CHECK(numbers(saved.at("views.0")) == Numbers{0, 3, 1, 4, 2, 5});
  CHECK(numbers(saved.at("views.1")) == Numbers{3, 5});
  CHECK(numbers(saved.at("float8")) == values);
  CHECK(numbers(saved.at("sparse")) == Numbers{0, 0, 0, 7});
  CHECK_REFUSED(io::load_pytorch(kept("fuzz/seeds/pytorch/bad-module.pt")),
                "torch.nn.modules.linear.Linear");
}
