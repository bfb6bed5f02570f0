#pragma once

// The names that a PyTorch file may use. Any other is refused.

#include <cstdint>
#include <string_view>

namespace ember::detail {

/// What a name, or a call of it, stands for.
struct TorchName {
  enum class Role : std::uint8_t {
    plain,    ///< holds no tensor
    dict,     ///< an empty dictionary, whose items follow
    wrapper,  ///< its first argument
    typed,    ///< a call of its first argument with its third
    tensor,   ///< a view of a storage, with the storage's dtype
    untyped,  ///< the same, with the dtype as an argument
    sparse,   ///< a sparse tensor
    lacking,  ///< a tensor that no Variable can hold; `detail` says what it is
    dtype,    ///< a dtype or a class of storage; `detail` is the dtype
  };

  std::string_view name;
  Role role = Role::plain;
  std::string_view detail = {};
};

[[nodiscard]] const TorchName& torch_name(std::string_view name);

}  // namespace ember::detail
