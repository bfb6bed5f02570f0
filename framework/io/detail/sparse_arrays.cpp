#include "framework/io/detail/sparse_arrays.hpp"

#include <set>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/io/detail/file.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/sparse.hpp"

namespace ember::detail {
namespace {

constexpr const char* indices_suffix = ".__indices__";
constexpr const char* values_suffix = ".__values__";
constexpr const char* shape_suffix = ".__shape__";

}  // namespace

std::optional<std::string> sparse_owner(const std::string& key) {
  for (const std::string_view suffix : {indices_suffix, values_suffix, shape_suffix}) {
    if (key.ends_with(suffix)) return key.substr(0, key.size() - suffix.size());
  }
  return {};
}

StateDict split_sparse(StateDict state) {
  StateDict arrays;
  std::erase_if(state, [&](const auto& entry) {
    const auto& [key, variable] = entry;
    if (sparse_owner(key))
      fail("the name {} is reserved for an array of a sparse Variable", in_quotes(key));
    if (!variable.defined() || !variable.is_sparse()) return false;
    const auto [pattern, values] = value_of(variable).sparse();
    arrays[key + indices_suffix] = Variable(pattern->indices);
    arrays[key + values_suffix] = Variable(values);
    arrays[key + shape_suffix] =
        from_values(std::vector(pattern->shape.begin(), pattern->shape.end()));
    return true;
  });
  state.merge(arrays);
  return state;
}

StateDict join_sparse(StateDict arrays) {
  std::set<std::string> owners;
  for (const auto& entry : arrays) {
    if (const auto owner = sparse_owner(entry.first)) owners.insert(*owner);
  }
  const auto take = [&](const std::string& key) {
    const auto node = arrays.extract(key);
    return node ? node.mapped() : Variable();
  };
  for (const std::string& key : owners) {
    concerning(in_quotes(key), [&] {
      if (arrays.contains(key)) fail("it is both dense and sparse");
      arrays.emplace(key, join_sparse(key, take));
    });
  }
  return arrays;
}

Variable join_sparse(const std::string& key, FunctionRef<Variable(const std::string&)> load) {
  const auto array = [&](const char* suffix) {
    Variable found = load(key + suffix);
    if (!found.defined()) fail("it is sparse, but {} is missing", in_quotes(key + suffix));
    return found;
  };
  const Variable shape = array(shape_suffix);
  if (shape.dtype() != DType::int64 || shape.dim() != 1) {
    fail("its shape must be a list of int64, but is {} of shape {}", shape.dtype(), shape.shape());
  }
  const Variable indices = array(indices_suffix);
  return marked_if_coalesced(
      sparse_coo(indices, array(values_suffix), shape.to_vector<std::int64_t>()));
}

Variable marked_if_coalesced(const Variable& sparse) {
  const auto [pattern, values] = value_of(sparse).sparse();
  const Tensor host = on_device(pattern->indices, Device::cpu());
  const std::int64_t* const first = host.data<const std::int64_t>();
  const std::int64_t nnz = pattern->nnz();
  for (std::int64_t entry = 1; entry < nnz; ++entry) {
    std::int64_t at = entry;
    while (first[at] == first[at - 1] && at + nnz < host.numel()) at += nnz;
    if (first[at] <= first[at - 1]) return sparse;
  }
  return Variable(SparseTensor{make_ref<Pattern>(pattern->shape, pattern->indices, true), values});
}

}  // namespace ember::detail
