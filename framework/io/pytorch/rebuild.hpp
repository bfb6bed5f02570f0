#pragma once

// Makes the tensors that a pickle describes, as the functions in torch._utils would.

#include <cstdint>
#include <map>
#include <string_view>
#include <tuple>

#include "framework/io/detail/elements.hpp"
#include "framework/io/pytorch/pickle.hpp"

namespace ember::detail {

/// Gives all elements of the storage with that key, in one dimension.
using StorageReader = FunctionRef<Tensor(std::string_view key, const StoredType& type)>;

/// Reads each storage once, so that tensors share what they shared in PyTorch.
class TensorRebuilder {
 public:
  explicit TensorRebuilder(StorageReader read) : read_(read) {}

  /// What a call of `function` with that tuple stands for. It may throw `Unsupported`.
  [[nodiscard]] Variable rebuild(std::string_view function, const Pickled& arguments);

 private:
  struct Elements {
    Tensor tensor;
    std::string refusal;  ///< if they are unsupported, which is then found out only once
  };

  [[nodiscard]] Tensor storage(std::string_view key, const StoredType& type, bool negated);
  [[nodiscard]] Tensor view(const Pickled& arguments, bool is_untyped);
  [[nodiscard]] Variable sparse(const Pickled& arguments);
  [[nodiscard]] Variable sparse_array(const Pickled& data, std::size_t position);

  StorageReader read_;
  std::map<std::tuple<std::string_view, const StoredType*, bool>, Elements> storages_;
  std::map<const Pickled*, Variable> sparse_;
  /// Sparse tensors copy their arrays. Each storage allows some more elements to be copied.
  std::int64_t copy_budget_ = 1 << 16;
};

/// An item of a tuple. Refuses one that is missing or of another kind.
[[nodiscard]] const Pickled& argument(const Pickled& tuple, std::size_t position,
                                      Pickled::Kind kind);

}  // namespace ember::detail
