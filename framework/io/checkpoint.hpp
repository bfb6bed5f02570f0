#pragma once

#include <functional>
#include <string>

#include "framework/io/parts.hpp"

namespace ember::io {

/// Saves the parts and the default generator's state into one safetensors file. After a kill or a
/// full disk at any moment, the path holds either its previous file or the new one, whole.
///
///     const io::Parts run = {{"model", model}, {"optimizer", optimizer}, {"epoch", epoch}};
///     if (resume) io::load_checkpoint(run, path);
///     ...
///     io::save_checkpoint(run, path);
void save_checkpoint(const Parts& parts, const std::string& path);

/// The options of `load_checkpoint`.
struct CheckpointOptions {
  /// Load only these parts of a file that may hold more, and leave the default generator alone.
  bool partial = false;
};

/// Restores the parts and the default generator. If anything does not fit, it throws and changes
/// nothing. Modules and optimizers are then read straight into place, so only if the disk fails at
/// that point are they left partly loaded, and the error says so.
void load_checkpoint(const Parts& parts, const std::string& path,
                     const CheckpointOptions& options = {});

}  // namespace ember::io

namespace ember::detail {

/// `save_checkpoint`. Without `read_shards`, which gives slabs of whole tensors, it refuses shards.
void write_checkpoint(const io::Parts& parts, const std::string& path,
                      const SlabReader& read_shards);

/// `load_model`, of whatever makes the plan.
void load_by_plan(const std::string& path,
                  const std::function<LoadPlan(const StateDict&, const TensorSource&)>& make_plan);

}  // namespace ember::detail

namespace ember::io {

/// `Module::load_state_dict` of a safetensors file or an index, with the same checks before
/// anything changes. Dense tensors go into place a few MB at a time, so the weights are never held
/// twice.
template <class Model>
void load_model(Model& model, const std::string& path) {
  detail::load_by_plan(path, [&](const StateDict& state, const detail::TensorSource& source) {
    return detail::LoadAccess::plan(model, state, source);
  });
}

}  // namespace ember::io
