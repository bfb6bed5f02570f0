#pragma once

#include <string>

#include "bert.hpp"

namespace example {

/// A network as transformers' `AutoModel` reads it from a folder. A task's head is left out.
class PretrainedBert {
 public:
  /// It is in float32, and not training.
  [[nodiscard]] static PretrainedBert load(const std::string& folder);
  /// Writes config.json and the weights. The folder is made if it is not there.
  void save(const std::string& folder) const;

  Bert network;

 private:
  PretrainedBert(Bert loaded, std::string config, ember::StateDict pooler);

  std::string config_;
  ember::StateDict pooler_;  ///< unused here, but transformers would make up one that is missing
};

}  // namespace example
