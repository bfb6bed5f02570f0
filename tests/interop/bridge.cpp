// What Python calls, through bridge.py. Each function returns null, or the message of its failure.

#include <ember.hpp>
#include <exception>
#include <string>
#include <utility>

#include "tests/interop/autocast.hpp"
#include "tests/interop/training.hpp"

using namespace ember;

namespace {

const char* failure_of(FunctionRef<void()> work) {
  static std::string message;
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}

StateDict load(const std::string& path) {
  if (path.ends_with(".npy")) return {{"x", io::load_npy(path)}};
  if (path.ends_with(".pt")) return io::load_pytorch(path);
  return path.ends_with(".npz") ? io::load_npz(path) : io::load_safetensors(path);
}

void save(const StateDict& tensors, const std::string& path) {
  if (path.ends_with(".npy")) {
    io::save_npy(tensors.at("x"), path);
  } else if (path.ends_with(".npz")) {
    io::save_npz(tensors, path, {.compressed = path.ends_with("compressed.npz")});
  } else {
    io::save_safetensors(tensors, path, {.metadata = {{"writer", "Ember ✓"}}});
  }
}

Variable changed(const Variable& x, const std::string& how) {
  if (how == "float64") return x.to(DType::float64);
  if (how == "transposed" && x.dim() > 1) return x.transpose(0, -1);
  if (how == "stepped" && x.dim() > 0) return x.slice(-1, 1, {}, 2);
  return x;
}

}  // namespace

extern "C" {

/// Loads a file, changes each tensor, and saves them. The names choose the formats.
const char* convert_file(const char* from, const char* to, const char* how) {
  return failure_of([&] {
    StateDict tensors = load(from);
    for (auto& [name, tensor] : tensors) tensor = changed(tensor, how);
    save(tensors, to);
  });
}

/// Loads a file as `convert_file` does, and fails with its first warning.
const char* load_without_warning(const char* path) {
  WarningHandler before = set_warning_handler([](const std::string& text) { throw Error(text); });
  const char* const failure = failure_of([&] { (void)load(path); });
  set_warning_handler(std::move(before));
  return failure;
}

/// Borrows a tensor, changes it, and lends the result.
const char* convert_tensor(DLManagedTensor** tensor, const char* how) {
  return failure_of([&] { *tensor = io::to_dlpack(changed(io::from_dlpack(*tensor), how)); });
}

/// A layer after one step of Adam on gradients of 2.
const char* save_checkpoint(const char* path) {
  return failure_of([&] {
    nn::Linear layer(3, 2);
    optim::Adam optimizer(layer.parameters());
    layer(full({1, 3}, 2.0)).sum().backward();
    optimizer.step();
    io::save_checkpoint({{"model", layer}, {"optimizer", optimizer}, {"epoch", 7}}, path);
  });
}

/// Logs `1 / (step + 1)` for five steps.
const char* write_log(const char* folder) {
  return failure_of([&] {
    data::SummaryWriter writer(folder);
    for (int step = 0; step < 5; ++step) writer.add_scalar("train/loss", 1.0 / (step + 1), step);
    writer.add_scalar("größe", -2.5, 1LL << 40);
  });
}

const char* train_model(const char* name, const char* folder) {
  return failure_of([&] { train(name, folder); });
}

const char* run_mixed(const char* name, const char* folder) {
  return failure_of([&] { run_under_autocast(name, folder); });
}

}  // extern "C"
