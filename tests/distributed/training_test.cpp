#include "tests/data/files.hpp"
#include "tests/distributed/run.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/costs.hpp"

using namespace ember;
using namespace ember::test;

TEST_CASE("ranks end with the parameters of one process on the combined batches") {
  distributed::ProcessGroup group;
  for (const bool sparse : {false, true}) {
    Run alone(sparse, device_for(group), nullptr);
    const Variable start = alone.weights();
    alone.train_to(12);
    CHECK(distance(alone.weights(), start) > 1e-2);
    for (const double bucket_cap_mb : {25.0, 1e-3}) {
      Run run(sparse, device_for(group), &group);
      const distributed::DataParallel parallel(run.model, group, {.bucket_cap_mb = bucket_cap_mb});
      run.train_to(12);
      CHECK(run.model.table.weight.grad().is_sparse() == sparse);
      CHECK(distance(run.weights(), alone.weights()) < 1e-10);
      CHECK(is_same_everywhere(run.weights(), group));
    }
  }
}

TEST_CASE("only rank 0 needs to see a checkpoint, and each rank gets its own generator back") {
  distributed::ProcessGroup group;
  const Folder own;
  for (const int spread : {0, 1}) {
    std::string text = group.rank() == 0 ? "first" : "other";
    manual_seed(7 + spread * group.rank());
    distributed::save_checkpoint({{"text", text}}, own / "run", group);
    CHECK(std::filesystem::exists(own / "run") == (group.rank() == 0));
    const Numbers next = numbers(rand({3}));
    text.clear();
    distributed::load_checkpoint({{"text", text}}, own / "run", group);
    CHECK(text == "first");
    CHECK(numbers(rand({3})) == next);
  }
  manual_seed(0);
  distributed::save_checkpoint({}, own / "run", group);
  manual_seed(group.rank());
  distributed::load_checkpoint({}, own / "run", group);
  CHECK(unique(cat(group.all_gather(rand({1})))).numel() == group.size());
}

TEST_CASE("when rank 0 cannot save or load, every rank throws") {
  distributed::ProcessGroup group;
  const Folder own;
  int epoch = 3;
  CHECK_REFUSED(distributed::save_checkpoint({{"epoch", epoch}}, own / "absent/run", group),
                "absent/run");
  CHECK_REFUSED(distributed::load_checkpoint({{"epoch", epoch}}, own / "absent", group), "absent");
  CHECK(epoch == 3);
}

TEST_CASE("no rank holds a second copy of a large model while it resumes") {
  distributed::ProcessGroup group;
  const Folder own;
  manual_seed(group.rank());
  nn::Embedding table(40'000, 64);
  optim::Adam optimizer(table.parameters());
  table(ints({group.rank()})).sum().backward();
  optimizer.step();
  const io::Parts parts = {{"table", table}, {"optimizer", optimizer}};
  const auto fingerprint = [&] {
    const Variable moments = optimizer.state_dict().at("state.0.exp_avg");
    return ((table.weight.detach() + moments).sum(1) * arange(40'000)).sum();
  };
  const double saved = group.broadcast(fingerprint()).item();
  distributed::save_checkpoint(parts, own / "run", group);
  optimizer.step();
  CHECK(peak_bytes_of([&] { distributed::load_checkpoint(parts, own / "run", group); }) < 5 << 20);
  CHECK(fingerprint().item() == saved);
}
