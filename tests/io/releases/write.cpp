// Writes a checkpoint of each run, and the weights that the run went on to reach without a break.

#include <cstdio>

#include "runs.hpp"

using namespace ember;

int main(int argc, char** argv) try {
  if (argc != 2) throw Error("usage: write FOLDER");
  const std::string folder = argv[1];
  manual_seed(1);
  test::for_each_kept_run([&](const std::string& name, auto&& run) {
    const std::string stem = folder + "/" + name;
    run.train([&] {
      if (run.step == run.saved_step) io::save_checkpoint(run.parts(), stem + ".safetensors");
    });
    io::save_safetensors(run.model.state_dict(), stem + "-final.safetensors");
  });
  // These have zip64 records however small they are, which not every zip library reads.
  const StateDict arrays = {{"x", arange(6).view({2, 3})}, {"größe", zeros({100})}};
  io::save_npz(arrays, folder + "/stored.npz");
  io::save_npz(arrays, folder + "/compressed.npz", {.compressed = true});
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
