#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "framework/autograd/variable.hpp"

namespace ember {

/// Variables by their dotted names, such as "head.weight".
using StateDict = std::map<std::string, Variable>;

/// The options of `load_state_dict`.
struct LoadStateOptions {
  /// If false, keys that do not fit are skipped and returned, and the rest is loaded.
  bool strict = true;
};

/// What `load_state_dict` skipped.
struct IncompatibleKeys {
  std::vector<std::string> missing_keys;     ///< the module has them, and the state does not
  std::vector<std::string> unexpected_keys;  ///< the state has them, and the module does not
  std::vector<std::string> misshapen_keys;   ///< both have them, in different shapes

  /// Whether every key matched.
  [[nodiscard]] bool empty() const {
    return missing_keys.empty() && unexpected_keys.empty() && misshapen_keys.empty();
  }
};

namespace io {

/// The options of the functions that read tensors from files.
struct LoadOptions {
  Device device = {};  ///< where the tensors go
};

}  // namespace io

namespace detail {

struct LoadPlan;
class TensorSource;
struct LoadAccess;
struct Slab;

/// Gives some elements of the tensor under a key.
using SlabReader = std::function<Tensor(const std::string& key, const Slab& slab)>;

}  // namespace detail
}  // namespace ember
