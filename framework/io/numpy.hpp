#pragma once

// NumPy's files. Like every save, these replace the path all at once.

#include <string>

#include "framework/io/state_dict.hpp"

namespace ember::io {

/// Saves a dense Variable from any device, as `numpy.save` does. The path is used as it is given.
void save_npy(const Variable& tensor, const std::string& path);
/// Reads either byte order. An array in Fortran order keeps its strides.
[[nodiscard]] Variable load_npy(const std::string& path, const LoadOptions& options = {});

/// The options of `save_npz`.
struct NpzOptions {
  bool compressed = false;  ///< as `numpy.savez_compressed`
};

/// Saves named Variables, as `numpy.savez` does. A sparse one becomes three arrays.
void save_npz(const StateDict& tensors, const std::string& path, const NpzOptions& options = {});
/// All the arrays of a file, compressed or not. Those of a kind that Ember lacks, such as strings,
/// are left out with a warning.
[[nodiscard]] StateDict load_npz(const std::string& path, const LoadOptions& options = {});

}  // namespace ember::io
