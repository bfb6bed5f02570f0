// A training job for the script `jobs`. It resumes from the checkpoint if there is one, saves after
// each step, and at the end compares itself with one process.
// usage: distributed_job CHECKPOINT STEPS [MISHAP], where the mishap befalls rank 1 after step 3.

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <filesystem>

#include "tests/distributed/run.hpp"

using namespace ember;

namespace {

void train(const std::string& path, std::int64_t steps, const std::string& mishap) {
  distributed::ProcessGroup group({.timeout = mishap == "hang" ? 5.0 : 300.0});
  test::Run run(true, {}, &group);
  const distributed::DataParallel parallel(run.model, group);
  if (group.any(std::filesystem::exists(path)))
    distributed::load_checkpoint(run.parts, path, group);
  const std::int64_t first = run.step;
  while (run.step < steps) {
    run.loader.load_state_dict(run.loader.state_dict());  // or each call would start an epoch anew
    run.train_to(run.step + 1);
    distributed::save_checkpoint(run.parts, path, group);
    if (group.rank() != 1 || run.step != 3) continue;
    if (mishap == "throw") throw Error("a sample is damaged");
    if (mishap == "die") std::raise(SIGKILL);
    if (mishap == "hang") pause();
    if (mishap == "return") return;
  }
  test::Run alone(true, {}, nullptr);
  alone.train_to(steps);
  if (!(test::distance(run.weights(), alone.weights()) < 1e-10)) throw Error("the weights differ");
  if (group.rank() == 0) std::printf("from step %d, as one process\n", static_cast<int>(first));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    train(argv[1], std::stoi(argv[2]), argc > 3 ? argv[3] : "");
  } catch (const Error& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
