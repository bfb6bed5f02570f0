#pragma once

// Files hold a sparse Variable "x" as the dense arrays "x.__indices__", "x.__values__" and
// "x.__shape__". The rows of the first give its split, even if nothing is stored.

#include <optional>
#include <string>

#include "framework/core/function_ref.hpp"
#include "framework/io/state_dict.hpp"

namespace ember::detail {

/// The key of the sparse Variable that this is an array of, if it is one.
[[nodiscard]] std::optional<std::string> sparse_owner(const std::string& key);

/// Replaces each sparse Variable by its arrays. Refuses other keys that are named like those.
[[nodiscard]] StateDict split_sparse(StateDict state);
/// Undoes that.
[[nodiscard]] StateDict join_sparse(StateDict arrays);
/// One sparse Variable. `load` gives an array by its key, or an undefined Variable.
[[nodiscard]] Variable join_sparse(const std::string& key,
                                   FunctionRef<Variable(const std::string&)> load);

/// The same sparse Variable, known as coalesced if it is. No file's word is taken for that.
[[nodiscard]] Variable marked_if_coalesced(const Variable& sparse);

}  // namespace ember::detail
