#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "framework/nn/module.hpp"

namespace ember::nn {

/// The options of `LoRA`.
struct LoRAOptions {
  std::int64_t r = 8;  ///< the rank
  double alpha = 8;    ///< an adapter's result is multiplied by `alpha / r`
  double dropout = 0;  ///< of an adapter's input, while its layer is training
  bool freeze = true;  ///< freeze all of the model
};

/// Low-rank adapters on a model's `Linear` and `QuantizedLinear` layers. While it lives, each of
/// those layers gives `layer(x) + lora_B(lora_A(x)) * alpha / r`, where `lora_B` starts at zero.
///
///     nn::LoRA lora(model, {"query", "value"}, {.r = 4});
///     optim::AdamW optimizer(lora.parameters());
///     ...
///     lora.merge();
///
/// It is a module of its own, to train, save and move. Its keys are the layers' paths, followed by
/// ".lora_A.weight" and ".lora_B.weight".
class LoRA : public Module {
 public:
  /// A target is a layer's dotted name, or its last parts. Throws if one names nothing, or another
  /// kind of module.
  [[nodiscard]] LoRA(Module& model, const std::vector<std::string>& targets,
                     const LoRAOptions& options = {});

  /// Gives each layer a new weight with its adapter added, and takes the adapters off. Refuses a
  /// quantized weight.
  void merge();

 private:
  class Adapter;

  /// Shared with them, so that it outlasts a move.
  std::shared_ptr<std::vector<Adapter*>> adapters_;
};

}  // namespace ember::nn
