#include "tests/io/samples.hpp"

using namespace ember;
using namespace ember::test;

namespace {

StateDict on(Device device, StateDict tensors) {
  for (auto& [name, tensor] : tensors) tensor = tensor.to(device);
  return tensors;
}

}  // namespace

TEST_CASE("tensors on a GPU are saved, loaded and lent") {
  const Folder folder;
  const Device gpu = Device::cuda();
  StateDict tensors = on(gpu, every_kind_of_tensor());
  tensors["transposed"] = tensors["float32"].transpose(0, 2);
  tensors["stepped"] = tensors["int64"].slice(2, 1, 4, 2);
  const StateDict expected = on(Device::cpu(), tensors);

  io::save_safetensors(tensors, folder / "safetensors");
  io::save_npz(tensors, folder / "npz");
  StateDict lent;
  for (const auto& [name, tensor] : tensors) lent[name] = io::from_dlpack(io::to_dlpack(tensor));
  for (const StateDict& loaded : {io::load_safetensors(folder / "safetensors", {.device = gpu}),
                                  io::load_npz(folder / "npz", {.device = gpu}), lent}) {
    for (const auto& entry : loaded) CHECK(entry.second.device() == gpu);
    check_identical(on(Device::cpu(), loaded), expected);
  }
}

TEST_CASE("a checkpoint moves between a GPU and the CPU") {
  struct Trained {
    explicit Trained(Device device) : layer(3, 2, {.device = device}) {}
    io::Parts parts() { return {{"layer", layer}, {"optimizer", optimizer}}; }
    void step() {
      for (const Variable& parameter : layer.parameters()) parameter.set_grad(parameter.detach());
      optimizer.step();
    }

    nn::Linear layer;
    optim::Adam optimizer{layer.parameters()};
  };
  const Folder folder;
  Trained first(Device::cuda());
  first.step();
  io::save_checkpoint(first.parts(), folder / "f");
  Trained on_cpu(Device::cpu());
  io::load_checkpoint(on_cpu.parts(), folder / "f");
  io::save_checkpoint(on_cpu.parts(), folder / "f");
  Trained resumed(Device::cuda());
  io::load_checkpoint(resumed.parts(), folder / "f");

  first.step();
  resumed.step();
  check_identical(on(Device::cpu(), io::pack(resumed.parts())),
                  on(Device::cpu(), io::pack(first.parts())));
}
